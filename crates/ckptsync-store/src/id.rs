//! The names of checkpoints and of their revisions.

use std::fmt;
use std::str::FromStr;

use ckptsync_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

/// Numbers in names stay far below `u64::MAX`, so incrementing one cannot overflow.
const MAX_DIGITS: usize = 18;

/// Names a checkpoint, and orders it: the newest has the highest id, whatever its step or time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CheckpointId {
    pub(crate) epoch: u64,
    pub(crate) sequence: u64,
    pub(crate) suffix: u32,
}

/// Names one manifest, and the folder of the files that it added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Version {
    pub(crate) id: CheckpointId,
    /// `None` for the checkpoint as it was first committed.
    pub(crate) revision: Option<Revision>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Revision {
    /// The epoch of the writer that made the revision, which may be later than the checkpoint's.
    pub(crate) epoch: u64,
    pub(crate) number: u64,
}

impl CheckpointId {
    /// Sorts before every other id.
    pub(crate) const LOWEST: Self = Self {
        epoch: 0,
        sequence: 0,
        suffix: 0,
    };
}

impl Version {
    pub(crate) fn first(id: CheckpointId) -> Self {
        Self { id, revision: None }
    }

    /// Names a tree from before the first checkpoint. No checkpoint has sequence 0.
    pub(crate) fn for_early_tree(epoch: u64, rank: u32, number: u64) -> Self {
        Self {
            id: CheckpointId {
                epoch,
                sequence: 0,
                suffix: rank,
            },
            revision: Some(Revision { epoch, number }),
        }
    }

    /// The node's rank, if this comes from [`Self::for_early_tree`].
    pub(crate) fn early_tree_rank(&self) -> Option<u32> {
        (self.id.sequence == 0 && self.revision.is_some()).then_some(self.id.suffix)
    }

    /// The epoch in which this was written.
    pub(crate) fn epoch(&self) -> u64 {
        self.revision
            .map_or(self.id.epoch, |revision| revision.epoch)
    }
}

/// Parses a number that is padded with zeros to `width`. Any other spelling is refused.
pub(crate) fn padded(text: &str, width: usize) -> Option<u64> {
    let number: u64 = text.parse().ok().filter(|_| text.len() <= MAX_DIGITS)?;
    (format!("{number:0width$}") == text).then_some(number)
}

/// Reads eight hexadecimal digits in lower case.
pub(crate) fn random_part(text: &str) -> Option<u32> {
    let number = u32::from_str_radix(text, 16).ok()?;
    (format!("{number:08x}") == text).then_some(number)
}

impl fmt::Display for CheckpointId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{:06}-{:010}-{:08x}",
            self.epoch, self.sequence, self.suffix
        )
    }
}

impl FromStr for CheckpointId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.splitn(3, '-');
        let mut parse = || {
            Some(Self {
                epoch: padded(parts.next()?, 6)?,
                sequence: padded(parts.next()?, 10)?,
                suffix: random_part(parts.next()?)?,
            })
        };
        parse().ok_or_else(|| malformed(text))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.revision {
            None => self.id.fmt(formatter),
            Some(Revision { epoch, number }) => {
                write!(formatter, "{}.{epoch:06}-{number:06}", self.id)
            }
        }
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((id, revision)) = text.split_once('.') else {
            return text.parse().map(Self::first);
        };
        let revision = revision.split_once('-').and_then(|(epoch, number)| {
            Some(Revision {
                epoch: padded(epoch, 6)?,
                number: padded(number, 6)?,
            })
        });
        Ok(Self {
            id: id.parse()?,
            revision: Some(revision.ok_or_else(|| malformed(text))?),
        })
    }
}

fn malformed(text: &str) -> Error {
    let message =
        format!("{text:?} is not a checkpoint id; an id looks like 000001-0000001000-9f3a1c2e");
    Error::new(ErrorKind::Invalid, message)
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl TryFrom<String> for Version {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_by_epoch_then_sequence_then_suffix_then_revision() {
        let texts = [
            "000000-0000000009-ffffffff",
            "000001-0000001000-0000000a",
            "000001-0000001000-0000000a.000001-000002",
            "000001-0000001000-0000000a.000002-000001",
            "000001-0000001000-0000000b",
            "000001-0000001001-00000000",
            "999999-0000001000-00000000",
            "1000000-0000001000-00000000",
        ];
        let versions = texts.map(|text| text.parse::<Version>().unwrap());
        assert!(versions.is_sorted_by(|a, b| a < b));
        assert_eq!(versions.map(|version| version.to_string()), texts);
    }

    #[test]
    fn a_version_has_one_spelling() {
        for text in [
            "",
            "1-1000-0000000a",
            "0000001-0000001000-0000000a",
            "+00001-0000001000-0000000a",
            "000001-0000001000-0000000A",
            "000001-0000001000-0000000a.",
            "000001-18446744073709551615-0000000a",
        ] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }
}
