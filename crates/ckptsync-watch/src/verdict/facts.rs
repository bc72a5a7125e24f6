//! The observations from which a verdict is made.

use super::reasons::WaitReason;
use crate::formats::Integrity;
use crate::recognise::frameworks::Finish;

/// What is known of the process that writes the checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrainerState {
    /// It lives, for all we know.
    Running,
    /// It exited with 0, unasked.
    Succeeded,
    /// It was asked to stop and did so, either after a last save or in the middle of one.
    Terminated {
        /// Whether it exited with 0.
        is_clean: bool,
    },
    /// It failed or was killed, perhaps in the middle of a save.
    Stopped,
    /// It ended before ckptsync first saw the folder, and nobody knows how.
    Unwatched,
}

pub(crate) struct FileFacts<'a> {
    /// Within the checkpoint.
    pub path: &'a str,
    pub mtime_ns: i64,
    pub integrity: Integrity,
    /// Whether it was renamed over another of its size.
    pub is_replaced: bool,
    /// Whether it is left from the last save under this name, which had written it.
    pub is_stale: bool,
}

pub(crate) struct Facts<'a> {
    pub files: Vec<FileFacts<'a>>,
    pub is_folder: bool,
    /// Whether it is one node's shards, for which another node has the marker.
    pub is_part: bool,
    /// Whether it is node 0's, and other nodes may hold some of its shards.
    pub is_among_nodes: bool,
    /// Whether node 0 has the marker or pointer that this part will never have.
    pub is_marked_on_node_0: bool,
    pub finish: Finish<'a>,
    pub in_progress: &'a [&'a str],
    /// The name of the framework's pointer, and whether it has reached this checkpoint.
    pub pointer: (&'a str, bool),
    /// Whether the marker or pointer is only presumed from names that other scripts use too.
    pub is_finish_presumed: bool,
    /// The [shapes](crate::recognise::names::shape) of the files of the checkpoint before, if there is one.
    pub expected: Option<&'a [String]>,
    /// If this name was saved before: the file that was then written last.
    pub last_written: Option<&'a str>,
    /// Its size, and that of the checkpoint before.
    pub bytes: (u64, Option<u64>),
    /// Whether the same part of its files has been rewritten twice.
    pub is_repeated: bool,
    pub has_successor: bool,
    /// The shapes of the successor's files, if it is quiet and has a successor of its own.
    pub quiet_successor: Option<Vec<String>>,
    /// Whether nothing has changed for `--settle`.
    pub is_quiet: bool,
    /// What speaks against it while the trainer may go on, however whole its files look.
    pub first_save_wait: Option<WaitReason>,
    pub trainer: TrainerState,
}
