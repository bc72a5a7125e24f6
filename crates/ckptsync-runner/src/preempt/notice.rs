//! A warning that the machine will be lost.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use ckptsync_core::Result;

/// One cloud's metadata service.
#[async_trait]
pub(super) trait Metadata: Send {
    /// The notices that stand for this machine now.
    async fn notices(&mut self) -> Result<Vec<Notice>>;
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Notice {
    /// `aws`, `gcp`, `azure` or `slurm`.
    pub source: &'static str,
    /// The source's own word for what will happen.
    pub kind: String,
    /// When it will happen, if that is known.
    pub deadline: Option<SystemTime>,
}

impl Notice {
    pub fn time_left(&self) -> Option<Duration> {
        let left = self.deadline?.duration_since(SystemTime::now());
        Some(left.unwrap_or_default())
    }
}
