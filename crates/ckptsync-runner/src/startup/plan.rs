//! What becomes of the checkpoints that are in DIR at the start. Pure functions.

use ckptsync_core::Key;
use ckptsync_watch::{Evidence, LocalCheckpoint, Verdict, WaitReason};

/// A checkpoint that others are measured against.
#[derive(Clone, Debug)]
pub(super) struct Mark {
    pub name: Key,
    pub step: Option<u64>,
    pub mtime_ns: i64,
}

/// How the store's newest checkpoint stands to this disk.
#[derive(Clone, Debug)]
pub(super) enum History {
    Empty,
    Ours(Mark),
    Foreign,
}

/// Why `local` is no checkpoint to resume from, if it is not.
///
/// Quiet is no evidence for what was written after `doubt_after_ns`: the run that was watching
/// then would have seen it finish, had the trainer lived.
pub(super) fn flaw(local: &LocalCheckpoint, doubt_after_ns: i64) -> Option<WaitReason> {
    match &local.verdict {
        // Scripts make folders such as `best/` beforehand.
        Verdict::Waiting(WaitReason::Empty) if local.is_companion => None,
        Verdict::Waiting(obstacle) => Some(obstacle.clone()),
        Verdict::Finished(Evidence::Quiet) if local.mtime_ns > doubt_after_ns => {
            Some(WaitReason::NoEvidence)
        }
        Verdict::Finished(_) => None,
    }
}

/// Whether `local`, if it is whole, carries the store's history on and so is to be uploaded.
pub(super) fn is_ahead(local: &LocalCheckpoint, history: &History) -> bool {
    if !matches!(&local.verdict, Verdict::Finished(evidence) if *evidence != Evidence::Stored) {
        return false;
    }
    match history {
        History::Empty => true,
        History::Foreign => false,
        History::Ours(newest) if local.is_companion || local.name == newest.name => true,
        History::Ours(newest) => match local.is_further_than(&newest.name, newest.step) {
            Some(is_further) => is_further && local.mtime_ns >= newest.mtime_ns,
            None => local.mtime_ns > newest.mtime_ns,
        },
    }
}

/// Whether DIR is further on than the store and lacks nothing, so that a restore would undo work.
pub(super) fn leads_the_store(
    locals: &[LocalCheckpoint],
    history: &History,
    doubt_after_ns: i64,
) -> bool {
    let History::Ours(newest) = history else {
        return false;
    };
    let (whole, partial): (Vec<_>, Vec<_>) = locals
        .iter()
        .partition(|local| flaw(local, doubt_after_ns).is_none());
    let has_checkpoint = whole.iter().any(|local| {
        local.name == newest.name || (!local.is_companion && is_ahead(local, history))
    });
    has_checkpoint
        && whole.iter().any(|local| is_ahead(local, history))
        && !partial.iter().any(|local| local.is_companion)
}

/// Whether a framework might resume from `local` when it should from `resumed`. They go by the
/// highest number, by the latest mtime, or by a name such as `last.ckpt`.
pub(super) fn outranks(local: &LocalCheckpoint, resumed: &Mark, history: &History) -> bool {
    let is_stranger =
        matches!(history, History::Foreign) && local.verdict != Verdict::Finished(Evidence::Stored);
    if local.is_companion {
        return is_stranger && local.says_latest;
    }
    let is_further = local.is_further_than(&resumed.name, resumed.step) == Some(true);
    is_further || (is_stranger && local.mtime_ns > resumed.mtime_ns)
}
