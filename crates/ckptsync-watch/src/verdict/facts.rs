//! The observations from which a verdict is made.

use super::reasons::WaitReason;
use crate::formats::Integrity;
use crate::recognise::Finish;

/// What is known of the process that writes the checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrainerState {
    /// It is running, as far as we know.
    Running,
    /// It exited with 0 without having been asked to stop.
    Succeeded,
    /// It was asked to stop and did so, either after a last save or in the middle of one.
    Terminated {
        /// Whether it exited with 0.
        is_clean: bool,
    },
    /// It failed or was killed, perhaps in the middle of a save.
    Stopped,
    /// It ended before ckptsync first saw the folder, so we do not know how.
    Unwatched,
}

/// What is known about one file of a checkpoint.
pub(crate) struct FileFacts<'a> {
    /// Its path within the checkpoint.
    pub path: &'a str,
    pub mtime_ns: i64,
    pub integrity: Integrity,
    /// Whether it was renamed over another file of the same size.
    pub is_replaced: bool,
    /// Whether the previous save under this name wrote it, and the current save has not rewritten
    /// it.
    pub is_stale: bool,
}

/// What is known about a folder with a fixed name, such as `final/`.
pub(crate) struct FixedName {
    /// Which of `last`, `latest`, `best` and `final` is in the name.
    pub word: Option<&'static str>,
    /// The masked names of the newest numbered checkpoint's files, if there is one.
    pub newest_checkpoint: Option<Vec<String>>,
}

/// What is known about one checkpoint, its neighbours in its series, and the trainer.
pub(crate) struct Facts<'a> {
    pub files: Vec<FileFacts<'a>>,
    pub is_folder: bool,
    /// Set if it is a folder without a step.
    pub fixed_name: Option<FixedName>,
    /// Whether it is only this node's part of a checkpoint, whose marker is on another node.
    pub is_part: bool,
    /// Whether this is node 0 of several, so that other nodes may have some of the shards.
    pub is_among_nodes: bool,
    /// Whether node 0 has the marker or pointer that this part will never have.
    pub is_marked_on_node_0: bool,
    pub finish: Finish<'a>,
    pub in_progress: &'a [String],
    /// Whether a file beside it showed that it was being written, and has been deleted since.
    pub was_marked_unfinished: bool,
    /// The name of the framework's pointer, and whether it has reached this checkpoint.
    pub pointer: (&'a str, bool),
    /// Whether we expect the marker or pointer only because of names that other scripts use too.
    pub is_finish_presumed: bool,
    /// The names of the previous checkpoint's files, with their numbers masked, if there is a
    /// previous checkpoint.
    pub expected: Option<&'a [String]>,
    /// The file that the previous save under the same name wrote last, if there was such a save.
    pub last_written: Option<&'a str>,
    /// Its size, and the size of the previous checkpoint.
    pub bytes: (u64, Option<u64>),
    /// Whether the same subset of its files has been rewritten twice.
    pub is_repeated: bool,
    pub has_successor: bool,
    /// The masked names of the next checkpoint's files, if that one is quiet and a third has begun.
    pub quiet_successor: Option<Vec<String>>,
    /// Whether nothing has changed for `--settle`.
    pub is_quiet: bool,
    /// A reason to wait even if its files look complete, because it is a first save and the trainer
    /// may add to it.
    pub first_save_wait: Option<WaitReason>,
    /// Whether a row says that a first save may get more files after it looks complete.
    pub may_get_more: bool,
    pub trainer: TrainerState,
}
