//! The messages that the nodes exchange, and how they are written and read.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use serde::{Deserialize, Serialize};

use super::keys::Attempt;
use crate::id::Version;
use crate::manifest::{StoredEntry, TreeRef};
use crate::merge::{Offered, Senders};
use crate::packed::Name;
use crate::{CheckpointId, Store, envelope};

/// Node 0's request for the other nodes to join. Node 0 later adds its decision to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Call {
    pub(super) attempt: Attempt,
    pub(super) count: u32,
    /// Lets a node find out whether it shares node 0's DIR.
    pub(super) dir_token: u64,
    pub(super) decision: Option<Decision>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Decision {
    Admitted {
        /// The nonces of the admitted nodes, in order from rank 1.
        nonces: Vec<u64>,
        silence: Duration,
    },
    Refused(Failure),
}

/// The body of a hello, which is read only to name a machine in an error.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Host {
    pub(super) host: String,
}

/// Node 0's current state and open question. Each write replaces the previous one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Board {
    /// Increases with each write. It shows that node 0 is alive, and lets a reader ignore a write
    /// that arrived out of order.
    pub(super) beat: u64,
    pub(super) phase: Phase,
    /// The checkpoint that the trainers start from.
    pub(super) resume: Option<Key>,
    pub(super) round: Option<Round>,
    /// The checkpoints that node 0 may yet ask for.
    pub(super) waiting: Vec<CheckpointLabel>,
    /// The most recent outcomes, oldest first.
    pub(super) outcomes: VecDeque<Outcome>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    #[default]
    Starting,
    Running,
    NotStarted(Failure),
    Ended {
        is_stored: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Round {
    pub(super) number: u64,
    /// The nodes that must answer. `None` means all that have a DIR of their own.
    pub(super) ranks: Option<BTreeSet<u32>>,
    pub(super) question: Question,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Question {
    /// Restore `version`, and `best` with it. `version` is `None` if the store is empty.
    Restore {
        version: Option<Version>,
        best: Option<Version>,
    },
    /// List your entries of this checkpoint. For a revision, list only the new ones.
    Offer {
        ticket: Ticket,
        subject: CheckpointLabel,
    },
    /// Hash the files that you offered and that are among `paths`.
    Hash {
        ticket: Ticket,
        paths: BTreeSet<Key>,
    },
    /// Send what you offered.
    Send { ticket: Ticket, senders: Senders },
    /// Node 0 is about to exit. Answer once you have reported all your late files.
    Close,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Reply {
    pub(super) answer: Answer,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Answer {
    /// Done, or nothing to offer.
    Nothing,
    Offer {
        entries: Vec<Offered>,
        is_rewritable: bool,
        /// Present if the node will send a tree, with the indexes that it builds on.
        tree_bases: Option<Vec<Name>>,
    },
    Hashes(Vec<(Key, String)>),
    Sent {
        entries: Vec<StoredEntry>,
        tree: Option<TreeRef>,
    },
    Failed(Failure),
}

/// The body of a heartbeat and of a note of late files.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Heartbeat {
    pub(super) beat: u64,
}

/// The body of the note that a node has left.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LeaveNote {
    /// Set if later checkpoints cannot be complete without this node.
    pub(super) failure: Option<Failure>,
}

/// Names a checkpoint to the other nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointLabel {
    /// Its path in node 0's DIR.
    pub name: Key,
    /// The step, which is the number in that name.
    pub step: Option<u64>,
}

/// One attempt at a commit or a revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket(pub(super) Version);

impl Ticket {
    /// The checkpoint that it makes or revises.
    pub fn id(self) -> CheckpointId {
        self.0.id
    }

    /// Whether it is for files that came late.
    pub fn is_revision(self) -> bool {
        self.0.revision.is_some()
    }
}

/// What became of a [`Ticket`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// The attempt.
    pub ticket: Ticket,
    /// The checkpoint that the attempt was for.
    pub subject: CheckpointLabel,
    /// The checkpoint that it names as its best.
    pub best: Option<Key>,
    /// Whether the attempt was committed. If it was not, it never will be.
    pub is_committed: bool,
}

/// An [`Error`] in a form that can be sent to another node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Failure {
    kind: String,
    message: String,
    hint: Option<String>,
}

/// The kinds that another node acts on. Any other arrives as [`ErrorKind::Other`].
const KINDS: [(&str, ErrorKind); 3] = [
    ("damaged", ErrorKind::Damaged),
    ("not_found", ErrorKind::NotFound),
    ("source_changed", ErrorKind::SourceChanged),
];

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        let kind = KINDS.iter().find(|(_, kind)| *kind == error.kind());
        Self {
            kind: kind.map_or("other", |(name, _)| name).to_owned(),
            message: error.to_string(),
            hint: error.hint().map(str::to_owned),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = KINDS.iter().find(|(name, _)| *name == failure.kind);
        let kind = kind.map_or(ErrorKind::Other, |(_, kind)| *kind);
        let error = Self::new(kind, failure.message);
        match failure.hint {
            Some(hint) => error.with_hint(hint),
            None => error,
        }
    }
}

impl Store {
    pub(super) async fn write_message(
        &self,
        key: &Key,
        body: &(impl Serialize + Sync),
    ) -> Result<()> {
        self.remote()
            .write_record(key, envelope::seal(body, &[])?)
            .await
    }

    pub(super) async fn keys_in(&self, folder: &Key) -> Result<Vec<Key>> {
        let objects = self.remote().list_records(folder).await?;
        Ok(objects.into_iter().map(|object| object.key).collect())
    }
}
