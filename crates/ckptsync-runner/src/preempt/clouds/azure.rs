//! Azure's scheduled events. They are only read: approving one would start it early, for every VM
//! that it names.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use ckptsync_core::Result;
use serde::Deserialize;

use crate::preempt::http::Service;
use crate::preempt::notice::{Metadata, Notice};

const NAME: &str = "/metadata/instance/compute/name?api-version=2021-02-01&format=text";
const EVENTS: &str = "/metadata/scheduledevents?api-version=2020-07-01";
const HEADERS: &[(&str, &str)] = &[("Metadata", "true")];
/// The first request for events turns the service on, which can take two minutes.
const FIRST_TIMEOUT: Duration = Duration::from_secs(150);

pub(super) struct Azure {
    service: Service,
    usual_timeout: Duration,
    name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Schedule {
    events: Vec<Event>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    event_type: String,
    resources: Vec<String>,
    /// It is empty once the event has started.
    #[serde(default)]
    not_before: String,
}

impl Azure {
    pub fn new(mut service: Service) -> Self {
        Self {
            usual_timeout: std::mem::replace(&mut service.timeout, FIRST_TIMEOUT),
            service,
            name: None,
        }
    }
}

#[async_trait]
impl Metadata for Azure {
    async fn notices(&mut self) -> Result<Vec<Notice>> {
        let name = match &mut self.name {
            Some(name) => name,
            unknown => unknown.insert(self.service.ask("GET", NAME, HEADERS).await?.text()?),
        };
        let Schedule { events } = self.service.ask("GET", EVENTS, HEADERS).await?.json()?;
        self.service.timeout = self.usual_timeout;
        // The events of neighbouring VMs are listed too, and a freeze is only a pause.
        let is_ours = |event: &Event| {
            event.event_type != "Freeze"
                && event
                    .resources
                    .iter()
                    .any(|it| it.eq_ignore_ascii_case(name))
        };
        let notice = |event: Event| {
            let time = jiff::fmt::rfc2822::parse(&event.not_before);
            Notice {
                source: "azure",
                kind: event.event_type.to_lowercase(),
                deadline: Some(time.map_or(SystemTime::UNIX_EPOCH, |it| it.timestamp().into())),
            }
        };
        Ok(events.into_iter().filter(is_ours).map(notice).collect())
    }
}
