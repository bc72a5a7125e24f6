//! What the nodes say to one another, and how it is written and read.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use serde::{Deserialize, Serialize};

use super::keys::Attempt;
use crate::id::Version;
use crate::manifest::StoredEntry;
use crate::merge::{Offered, Senders};
use crate::{CheckpointId, Store, envelope};

/// Node 0 asks who is there, and later says what came of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Call {
    pub(super) attempt: Attempt,
    pub(super) count: u32,
    /// By this a node can tell whether its DIR is node 0's.
    pub(super) dir_token: u64,
    pub(super) decision: Option<Decision>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Decision {
    Admitted {
        /// Those of the nodes from 1 on.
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

/// All that node 0 has to say just now. It is overwritten.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Board {
    /// Grows with each write, so it shows life, and a write that landed late.
    pub(super) beat: u64,
    pub(super) phase: Phase,
    /// The checkpoint that the trainers start from.
    pub(super) resume: Option<Key>,
    pub(super) round: Option<Round>,
    /// The checkpoints that node 0 may yet ask for.
    pub(super) waiting: Vec<CheckpointLabel>,
    /// The last few, oldest first.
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
    /// `None` for all that have a DIR of their own.
    pub(super) ranks: Option<BTreeSet<u32>>,
    pub(super) question: Question,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Question {
    /// Restore this, which is `None` for an empty store, and its best.
    Restore {
        version: Option<Version>,
        best: Option<Version>,
    },
    /// What do you have of this checkpoint? For a revision: what more?
    Offer {
        ticket: Ticket,
        subject: CheckpointLabel,
    },
    /// Hash those of these files that you offered.
    Hash {
        ticket: Ticket,
        paths: BTreeSet<Key>,
    },
    /// Send what you offered.
    Send { ticket: Ticket, senders: Senders },
    /// Node 0 is about to end: have you said all?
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
    },
    Hashes(Vec<(Key, String)>),
    Sent(Vec<StoredEntry>),
    Failed(Failure),
}

/// The body of a pulse and of a note of late files.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Heartbeat {
    pub(super) beat: u64,
}

/// The body of the note that a node has left.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LeaveNote {
    /// Why no checkpoint is whole without it, if so.
    pub(super) failure: Option<Failure>,
}

/// Names a checkpoint to the other nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointLabel {
    /// Its path in node 0's DIR.
    pub name: Key,
    /// The number in that name.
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
    /// What it was for.
    pub subject: CheckpointLabel,
    /// The checkpoint that it names as its best.
    pub best: Option<Key>,
    /// If not, it never will be.
    pub is_committed: bool,
}

/// An [`Error`] on its way to another node.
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
