//! A checkpoint in DIR, as other crates see it.

use ckptsync_core::Key;

use crate::recognise::position;
use crate::verdict::Verdict;

/// A checkpoint or a companion in DIR, as it is now.
#[derive(Clone, Debug)]
pub struct LocalCheckpoint {
    /// The path to resume from.
    pub name: Key,
    /// The folder, or the files, that it consists of.
    pub members: Vec<Key>,
    /// The folder of its trial, which is the root if it is in none.
    pub trial: Key,
    /// The number in its name.
    pub step: Option<u64>,
    /// The framework that wrote it, judging by its names.
    pub framework: &'static str,
    /// Whether it has a fixed name, and so is committed along with the numbered checkpoints, if
    /// there are any.
    pub is_companion: bool,
    /// Whether its name says that it is the most recent, as `last.ckpt` does.
    pub says_latest: bool,
    /// The size of its files.
    pub bytes: u64,
    /// When the newest of its files was written, in nanoseconds since 1970.
    pub mtime_ns: i64,
    /// Whether it is finished, and why.
    pub verdict: Verdict,
}

impl LocalCheckpoint {
    /// Whether it comes after the checkpoint `name`. `None` if their numbers cannot be compared.
    pub fn is_further_than(&self, name: &Key, step: Option<u64>) -> Option<bool> {
        position::is_further((&self.name, self.step?), (name, step?))
    }
}
