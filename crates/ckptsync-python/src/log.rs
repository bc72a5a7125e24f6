//! Passes the library's messages on to Python's `logging`.
//!
//! Our own threads never take the GIL, since that could hang or crash an interpreter that is exiting.
//! They queue each message, and whichever Python thread is waiting for us logs it.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::{Dispatch, Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Messages beyond this many are dropped while nobody waits.
const MOST_QUEUED: usize = 1000;

/// Each message has its level as `logging` numbers it.
#[derive(Clone, Default)]
pub(crate) struct Messages(Arc<Mutex<Vec<(u8, String)>>>);

impl Messages {
    pub(crate) fn dispatch(&self) -> Dispatch {
        let ours = Targets::new().with_target("ckptsync", Level::DEBUG);
        Dispatch::new(tracing_subscriber::registry().with(self.clone()).with(ours))
    }

    pub(crate) fn log(&self, py: Python<'_>) -> PyResult<()> {
        let queued = self.0.lock().map(|mut it| std::mem::take(&mut *it));
        for message in queued.unwrap_or_default() {
            let logger = py
                .import("logging")?
                .call_method1("getLogger", ("ckptsync",))?;
            logger.call_method1("log", message)?;
        }
        Ok(())
    }
}

impl<S: Subscriber> Layer<S> for Messages {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                let _ = write!(text, "{value:?}");
            }
        });
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        if let Some(mut queue) = self.0.lock().ok().filter(|it| it.len() < MOST_QUEUED) {
            queue.push((level, text));
        }
    }
}
