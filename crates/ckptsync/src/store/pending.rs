//! The future that a save or a restore turns into when it is awaited.

use std::pin::Pin;

use ckptsync_core::Result;

pub(super) type Pending<T> = Pin<Box<dyn Future<Output = Result<T>> + Send>>;
