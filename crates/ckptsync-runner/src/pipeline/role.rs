//! What differs between the nodes of a job.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use ckptsync_core::{Error, ErrorKind, Key, Result};

use crate::detect::Detector;
use crate::outcome::{LastStored, Outcome};

/// One node's running tasks. They stop when this is dropped.
#[async_trait]
pub(crate) trait Role: Send + Sync {
    /// There is none on a node whose DIR is watched by node 0.
    fn detector(&self) -> Option<&Detector>;

    /// The checkpoint in DIR that a trainer should resume from.
    async fn resume_point(&self) -> Result<Option<Key>>;

    /// The file by which the trainer tells of a checkpoint that it has committed by itself.
    fn commit_marker(&self) -> Option<PathBuf> {
        None
    }

    /// Waits for other nodes' trainers that write to this DIR, and returns whether all succeeded.
    async fn wait_for_other_trainers(&self) -> bool {
        true
    }

    /// This node's trainer has ended. `is_orderly` means that it succeeded or was asked to stop.
    fn trainer_ended(&self, _is_orderly: bool) {}

    /// Takes DIR back to the last whole checkpoint, after the trainer has failed.
    async fn prepare_restart(&mut self) -> Result<()> {
        let message = "one node of several cannot be restarted by itself";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Looks at DIR a last time and stores what is left. This may be cancelled when time runs out.
    async fn flush(&self) -> Result<Outcome>;

    /// The outcome after a flush that failed or was cancelled.
    fn outcome_so_far(&self) -> Outcome {
        Outcome::Lost
    }

    /// Does what is left once the outcome is known. Nothing is lost if this is cancelled.
    async fn close(&self, _outcome: Outcome) {}

    /// Whether this node is still the store's writer, and the store is up.
    fn can_write(&self) -> bool {
        false
    }

    /// How long the last checkpoint took to store. Only the leader knows this.
    fn upload_time(&self) -> Option<Duration> {
        None
    }

    /// Only the leader knows this.
    fn last_stored(&self) -> Option<LastStored> {
        None
    }
}
