//! Saves one file or folder as a checkpoint.

use std::path::PathBuf;

use ckptsync_core::Result;
use ckptsync_store::{Checkpoint, Draft, Metrics, Store};
use ckptsync_sync::blocking;
use ckptsync_watch::describe;

use super::pending::Pending;
use crate::cancellation::Cancellation;

/// A [`Store::save`](crate::Store::save) that begins when it is awaited.
///
/// The step and the metrics are read from the checkpoint's name and from files such as
/// `trainer_state.json` and `metrics.json`. Values that are set here override them.
#[derive(Debug)]
#[must_use = "nothing is saved until this is awaited"]
pub struct Save {
    store: Store,
    cancellation: Cancellation,
    path: PathBuf,
    step: Option<u64>,
    metrics: Metrics,
}

impl Save {
    pub(super) fn new(store: Store, cancellation: Cancellation, path: PathBuf) -> Self {
        Self {
            store,
            cancellation,
            path,
            step: None,
            metrics: Metrics::new(),
        }
    }

    /// Sets the training step.
    pub fn step(mut self, step: u64) -> Self {
        self.step = Some(step);
        self
    }

    /// Sets one metric. It may be NaN.
    pub fn metric(mut self, name: impl Into<String>, value: f64) -> Self {
        self.metrics.insert(name.into(), value);
        self
    }
}

impl IntoFuture for Save {
    type Output = Result<Checkpoint>;
    type IntoFuture = Pending<Checkpoint>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            store,
            cancellation,
            path,
            step,
            metrics,
        } = self;
        let metric = store.score().map(|it| it.metric().to_owned());
        let read_draft = move || {
            let mut draft = Draft::of_path(&path)?;
            (draft.step, draft.metrics) =
                describe(&draft.root.join(&draft.name), metric.as_deref());
            draft.step = step.or(draft.step);
            draft.metrics.extend(metrics);
            Ok(draft)
        };
        Box::pin(async move {
            let save = async { store.save(&blocking(read_draft).await?).await };
            cancellation.guard(save).await
        })
    }
}
