//! The preemption of a Compute Engine VM, and the host maintenance that stops one.

use std::time::SystemTime;

use async_trait::async_trait;
use ckptsync_core::Result;

use crate::preempt::http::Service;
use crate::preempt::notice::{Metadata, Notice};

pub(super) struct Gcp(Service);

impl Gcp {
    pub fn new(service: Service) -> Self {
        Self(service)
    }

    async fn get(&self, name: &str) -> Result<String> {
        let (path, flavor) = (
            format!("/computeMetadata/v1/instance/{name}"),
            ("Metadata-Flavor", "Google"),
        );
        self.0.ask("GET", &path, &[flavor]).await?.text()
    }
}

#[async_trait]
impl Metadata for Gcp {
    async fn notices(&mut self) -> Result<Vec<Notice>> {
        // The service gives no deadline. A preempted VM may be stopped at any moment.
        let (kind, deadline) = if self.get("preempted").await? == "TRUE" {
            ("preempted", Some(SystemTime::UNIX_EPOCH))
        } else if self.get("maintenance-event").await? == "TERMINATE_ON_HOST_MAINTENANCE" {
            ("maintenance", None)
        } else {
            return Ok(Vec::new());
        };
        let (source, kind) = ("gcp", kind.to_owned());
        Ok(vec![Notice {
            source,
            kind,
            deadline,
        }])
    }
}
