//! One file of a tree as it was last read, and how to tell what has happened to it since.

use std::fs::File;
use std::sync::Arc;

use ckptsync_tree::{Content, Sample, Stamp};

use crate::formats::starts_with_text;

/// Parts of the names of logs that are not text.
const BINARY_LOGS: [&str; 2] = ["tfevents", ".wandb"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileType {
    /// Any prefix of it is a state that it once had.
    Log,
    Database,
    Other,
}

#[derive(Clone, Debug)]
pub(super) struct HeldFile {
    pub content: Arc<Content>,
    pub file_type: FileType,
    pub mode: u32,
    /// The stamps of the file and of its journals when it was read.
    pub stamp: Stamp,
    pub journals: Vec<Stamp>,
    /// Only a log has one.
    pub sample: Option<Sample>,
    /// Whether it had only been appended to since it was read before.
    pub has_grown: bool,
    /// It may change without getting another stamp, so the next capture reads it again.
    pub needs_recheck: bool,
}

impl HeldFile {
    pub fn is_current(&self, stamp: &Stamp, journals: &[Stamp]) -> bool {
        self.stamp == *stamp && self.journals == journals
    }

    /// Whether this is a log, and `file` is that log with more lines.
    pub fn is_prefix_of(&self, file: &File, stamp: &Stamp) -> bool {
        let is_same_file = (stamp.device, stamp.inode) == (self.stamp.device, self.stamp.inode);
        is_same_file
            && stamp.size > self.stamp.size
            && self.sample.is_some_and(|it| it.matches(file))
    }
}

/// Whether the name or the first bytes of a file show that it may be a log.
pub(super) fn looks_like_log(name: &str, file: &File, size: u64) -> bool {
    BINARY_LOGS.iter().any(|part| name.contains(part)) || starts_with_text(file, size)
}
