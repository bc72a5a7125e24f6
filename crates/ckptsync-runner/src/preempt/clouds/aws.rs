//! The interruption notice and the rebalance recommendation of an EC2 Spot Instance.

use async_trait::async_trait;
use ckptsync_core::{Error, ErrorKind, Result};
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;

use crate::preempt::http::{Answer, Service};
use crate::preempt::notice::{Metadata, Notice};

pub(super) struct Aws {
    service: Service,
    /// `None` until one has been asked for, and `Some(None)` if the service has given none.
    token: Option<Option<String>>,
}

#[derive(Deserialize)]
struct InstanceAction {
    action: String,
    time: Timestamp,
}

impl Aws {
    pub fn new(service: Service) -> Self {
        Self {
            service,
            token: None,
        }
    }

    /// `None` if there is nothing at `path`, which is the usual case.
    async fn get(&mut self, path: &str) -> Result<Option<Answer>> {
        // The token may have expired.
        for _ in 0..2 {
            if self.token.is_none() {
                let lifetime = [("X-aws-ec2-metadata-token-ttl-seconds", "21600")];
                let token = self
                    .service
                    .ask("PUT", "/latest/api/token", &lifetime)
                    .await;
                self.token = Some(token.and_then(Answer::text).ok());
            }
            let token = self.token.iter().flatten();
            let headers = Vec::from_iter(token.map(|it| ("X-aws-ec2-metadata-token", it.as_str())));
            let answer = self.service.ask("GET", path, &headers).await?;
            match answer.status {
                StatusCode::UNAUTHORIZED => self.token = None,
                StatusCode::NOT_FOUND => return Ok(None),
                _ => return Ok(Some(answer)),
            }
        }
        let error = Error::new(
            ErrorKind::Denied,
            "its metadata service gives no valid token",
        );
        Err(error.with_hint("in a container, raise the instance's metadata hop limit to 2"))
    }
}

#[async_trait]
impl Metadata for Aws {
    async fn notices(&mut self) -> Result<Vec<Notice>> {
        let notice = |kind, deadline| Notice {
            source: "aws",
            kind,
            deadline,
        };
        if let Some(answer) = self.get("/latest/meta-data/spot/instance-action").await? {
            let InstanceAction { action, time } = answer.json()?;
            return Ok(vec![notice(action, Some(time.into()))]);
        }
        let advice = self.get("/latest/meta-data/events/recommendations/rebalance");
        let advice = advice.await?.map(Answer::text).transpose()?;
        Ok(Vec::from_iter(
            advice.map(|_| notice("rebalance".to_owned(), None)),
        ))
    }
}
