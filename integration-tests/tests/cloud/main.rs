//! `s3://` against MinIO and `gs://` against fake-gcs-server.

mod commands;
mod corruption;
mod gcs;
mod names;
mod s3;
mod servers;
