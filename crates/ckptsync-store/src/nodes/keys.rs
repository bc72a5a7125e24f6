//! The keys of the messages that the nodes exchange. Each attempt deletes the messages of earlier
//! ones.

use std::fmt;

use ckptsync_core::Key;
use serde::{Deserialize, Serialize};

use crate::CheckpointId;
use crate::id::{padded, random_part};

/// One start of all nodes. The messages of one attempt are never read in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Attempt {
    pub(super) epoch: u64,
    pub(super) nonce: u32,
}

impl fmt::Display for Attempt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:06}-{:08x}", self.epoch, self.nonce)
    }
}

fn key(below: impl fmt::Display) -> Key {
    Key::new(format!("writers/nodes/{below}")).expect("these names are letters, digits and dashes")
}

pub(super) fn call() -> Key {
    key("call.json")
}

pub(super) fn all() -> Key {
    call().parent().unwrap_or_default()
}

/// Whether a node has written `key`.
pub(crate) fn is_message(key: &Key) -> bool {
    *key == call() || Attempt::of(key).is_some()
}

/// The fields of a name such as `3_8_true.json`.
fn name_fields(key: &Key) -> Option<impl Iterator<Item = &str>> {
    Some(key.name().strip_suffix(".json")?.split('_'))
}

impl Attempt {
    /// The attempt that `key` belongs to, if it is one of ours.
    pub(super) fn of(key: &Key) -> Option<Self> {
        let below = key
            .strip_prefix(&all())
            .filter(|_| name_fields(key).is_some())?;
        let (epoch, nonce) = below.as_str().split_once('/')?.0.split_once('-')?;
        Some(Self {
            epoch: padded(epoch, 6)?,
            nonce: random_part(nonce)?,
        })
    }

    pub(super) fn board(self) -> Key {
        key(format_args!("{self}/board.json"))
    }

    pub(super) fn hellos(self) -> Key {
        key(format_args!("{self}/hellos"))
    }

    pub(super) fn hello(self, hello: Hello) -> Key {
        let Hello {
            rank,
            count,
            nonce,
            shares_dir,
        } = hello;
        key(format_args!(
            "{self}/hellos/{rank}_{count}_{nonce}_{shares_dir}.json"
        ))
    }

    pub(super) fn answers(self, round: u64) -> Key {
        key(format_args!("{self}/round-{round}"))
    }

    pub(super) fn answer(self, round: u64, rank: u32) -> Key {
        key(format_args!("{self}/round-{round}/{rank}.json"))
    }

    pub(super) fn heartbeat(self, rank: u32) -> Key {
        key(format_args!("{self}/pulses/{rank}.json"))
    }

    pub(super) fn notes(self) -> Key {
        key(format_args!("{self}/notes"))
    }

    pub(super) fn note(self, rank: u32, note: Note) -> Key {
        match note {
            Note::Late(id, number) => key(format_args!("{self}/notes/{rank}_{id}_{number}.json")),
            Note::Left => key(format_args!("{self}/notes/{rank}.json")),
        }
    }
}

/// The rank that an answer or a note is from.
pub(super) fn sender(key: &Key) -> Option<u32> {
    name_fields(key)?.next()?.parse().ok()
}

/// A node's reply to a call. The key holds all its fields, so that one listing reads all replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hello {
    pub(super) rank: u32,
    pub(super) count: u32,
    pub(super) nonce: u64,
    pub(super) shares_dir: bool,
}

impl Hello {
    pub(super) fn parse(key: &Key) -> Option<Self> {
        let mut name_fields = name_fields(key)?;
        Some(Self {
            rank: name_fields.next()?.parse().ok()?,
            count: name_fields.next()?.parse().ok()?,
            nonce: name_fields.next()?.parse().ok()?,
            shares_dir: name_fields.next()?.parse().ok()?,
        })
    }
}

/// A message that a node sends without being asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Note {
    /// The node has more files for this checkpoint. The number gives each note its own key, so that
    /// deleting an old note cannot delete a new one.
    Late(CheckpointId, u32),
    Left,
}

impl Note {
    pub(super) fn parse(key: &Key) -> Option<Self> {
        let mut name_fields = name_fields(key)?.skip(1);
        match name_fields.next() {
            None => Some(Self::Left),
            Some(id) => Some(Self::Late(
                id.parse().ok()?,
                name_fields.next()?.parse().ok()?,
            )),
        }
    }
}
