//! The verdict on a checkpoint, and the reason for it in words that the user sees.

use std::fmt;

/// Whether a checkpoint has finished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It can be stored.
    Finished(Evidence),
    /// It cannot be stored, at least not yet.
    Waiting(WaitReason),
}

/// Why a checkpoint is considered finished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// It holds this file, which is written last.
    Marker(String),
    /// The file that marked it as unfinished has been deleted.
    MarkerRemoved,
    /// The framework's pointer names it, or a later one.
    Pointer,
    /// It is one node's part, and node 0 has the marker or pointer.
    MarkedOnNode0,
    /// The framework renames it into place.
    Renamed,
    /// It is not a folder, and its weights are structurally whole.
    WholeFiles,
    /// It has the same files as the previous checkpoint, and all are structurally whole.
    SameFiles,
    /// It has a fixed name, the trainer has failed, and its files show that the save had ended.
    WholeExport,
    /// The trainer has gone on to another save.
    Successor,
    /// The trainer exited with 0.
    CleanExit,
    /// The trainer stopped when asked to, and the checkpoint has everything that the previous one
    /// had.
    LastSave,
    /// Nothing has changed for a while. This is a guess.
    Quiet,
    /// The store already holds it.
    Stored,
}

/// Why a checkpoint is not considered finished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// It has no files.
    Empty,
    /// It cannot be read, for this reason.
    Unreadable(String),
    /// A process has this file open for writing.
    Open(String),
    /// This file has this fault in its structure.
    Torn(String, &'static str),
    /// This file shows that the save is under way.
    InProgress(String),
    /// This file beside it shows that the save is under way.
    MarkedUnfinished(String),
    /// This marker is missing.
    NoMarker(String),
    /// This file is left over from the previous save.
    Stale(String),
    /// This pointer does not name it.
    NotNamed(String),
    /// A file with this name is missing. Each `#` in the name stands for a number.
    Lacks(String),
    /// It is in a folder with a name such as `tmp_run`, which may yet be renamed.
    Temporary,
    /// Some of its files were deleted, and none was written.
    BeingDeleted,
    /// Nothing is wrong with it, but nothing shows that the save has ended.
    NoEvidence,
}

impl Evidence {
    /// The word that a manifest records.
    pub(crate) fn word(&self) -> &'static str {
        match self {
            Self::Marker(_) | Self::MarkerRemoved | Self::MarkedOnNode0 => "marker",
            Self::Pointer => "pointer",
            Self::Renamed => "rename",
            Self::WholeFiles | Self::SameFiles | Self::WholeExport | Self::Stored => "files",
            Self::Successor => "successor",
            Self::CleanExit | Self::LastSave => "exit",
            Self::Quiet => "quiet",
        }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Marker(marker) => return write!(formatter, "it has its {marker}"),
            Self::MarkerRemoved => "it is no longer marked as unfinished",
            Self::Pointer => "the framework's pointer has reached it",
            Self::MarkedOnNode0 => "node 0 has its marker",
            Self::Renamed => "it was renamed into place",
            Self::WholeFiles => "it is closed and whole",
            Self::SameFiles => "it has the files of the one before, all whole",
            Self::WholeExport => "it has all the files of a saved model",
            Self::Successor => "a later save follows it",
            Self::CleanExit => "the command exited with 0",
            Self::LastSave => "the command left it whole when it was asked to stop",
            Self::Quiet => "it has stopped changing (a guess)",
            Self::Stored => "the store holds it",
        })
    }
}

impl fmt::Display for WaitReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => write!(formatter, "it holds no file"),
            Self::Unreadable(reason) => write!(formatter, "{reason}"),
            Self::Open(file) => write!(formatter, "{file} is open for writing"),
            Self::Torn(file, fault) => write!(formatter, "{file} {fault}"),
            Self::InProgress(file) => write!(formatter, "it still holds {file}"),
            Self::MarkedUnfinished(file) => write!(formatter, "{file} is still there"),
            Self::NoMarker(marker) => write!(formatter, "it has no {marker}"),
            Self::Stale(file) => write!(formatter, "{file} is from an earlier save"),
            Self::NotNamed(pointer) => write!(formatter, "the file {pointer} does not name it"),
            Self::Lacks(masked) => write!(formatter, "it lacks {}", masked.replace('#', "N")),
            Self::Temporary => write!(formatter, "its folder has a temporary name"),
            Self::BeingDeleted => write!(formatter, "some of its files were deleted"),
            Self::NoEvidence => write!(formatter, "nothing shows that its save ended"),
        }
    }
}
