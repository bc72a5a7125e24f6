//! `s3://` against MinIO and `gs://` against fake-gcs-server.

mod commands;
mod corruption;
mod gcs;
mod s3;
mod servers;
