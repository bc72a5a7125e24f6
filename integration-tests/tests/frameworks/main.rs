//! Real training frameworks, killed with their machine and resumed from MinIO. The scripts know
//! nothing of ckptsync.

mod deltas;
mod hugging_face;
mod preemption;
mod pytorch;
mod readme;
mod resume_test;
