//! Keeps the store's `files/` as a copy to browse of the files in DIR that are not checkpoints, so that
//! a tool such as TensorBoard can read the logs from the bucket.

mod copies;
mod task;

pub(crate) use task::{Mirror, MirrorHandle};
