//! Decides what becomes of the checkpoints that are in DIR at the start. These are pure functions.

use ckptsync_core::Key;
use ckptsync_store::Checkpoint;
use ckptsync_watch::{Evidence, Lineage, LocalCheckpoint, Verdict, WaitReason};

/// How far training had come at a stored checkpoint. Local checkpoints are compared with this.
#[derive(Clone, Debug)]
pub(super) struct Position {
    pub name: Key,
    pub step: Option<u64>,
    pub mtime_ns: i64,
}

/// Which disk wrote the store's newest checkpoint.
#[derive(Clone, Debug)]
pub(super) enum History {
    /// The store has no checkpoint.
    Empty,
    ThisDisk(Position),
    OtherDisk,
}

impl Position {
    pub fn of(checkpoint: &Checkpoint, mtime_ns: i64) -> Self {
        Self {
            name: checkpoint.name.clone(),
            step: checkpoint.step,
            mtime_ns,
        }
    }
}

/// Whether `local` is finished and continues the store's history, and so is to be uploaded.
pub(super) fn is_ahead(local: &LocalCheckpoint, history: &History) -> bool {
    if !matches!(&local.verdict, Verdict::Finished(evidence) if *evidence != Evidence::Stored) {
        return false;
    }
    match history {
        History::Empty => true,
        History::OtherDisk => false,
        History::ThisDisk(newest) if local.is_companion || local.name == newest.name => true,
        History::ThisDisk(newest) => match local.is_further_than(&newest.name, newest.step) {
            Some(is_further) => is_further && local.mtime_ns >= newest.mtime_ns,
            None => local.mtime_ns > newest.mtime_ns,
        },
    }
}

/// Whether DIR is further on than the store and lacks nothing, so that a restore would undo work.
pub(super) fn is_dir_ahead(
    locals: &[LocalCheckpoint],
    history: &History,
    history_of: impl Fn(&LocalCheckpoint) -> History,
    unfinished_after_ns: i64,
) -> bool {
    let is_ahead = |local: &LocalCheckpoint| is_ahead(local, &history_of(local));
    let History::ThisDisk(newest) = history else {
        return false;
    };
    let (whole, partial): (Vec<_>, Vec<_>) = locals
        .iter()
        .partition(|local| why_unfinished(local, unfinished_after_ns).is_none());
    let has_checkpoint = whole
        .iter()
        .any(|local| local.name == newest.name || (!local.is_companion && is_ahead(local)));
    has_checkpoint
        && whole.iter().any(|local| is_ahead(local))
        && !partial
            .iter()
            .any(|local| local.is_companion || is_inferred(local))
}

/// Whether `local` was found by what changed. It may have overwritten files of the save before it.
pub(super) fn is_inferred(local: &LocalCheckpoint) -> bool {
    local.framework == Lineage::INFERRED
}

/// Why `local` must leave DIR before a trainer resumes from `resumed`, if it must.
pub(super) fn reason_to_set_aside(
    local: &LocalCheckpoint,
    resumed: Option<&Position>,
    history: &History,
    unfinished_after_ns: i64,
) -> Option<String> {
    why_unfinished(local, unfinished_after_ns).or_else(|| {
        let resumed =
            resumed.filter(|it| !is_ahead(local, history) && outranks(local, it, history));
        Some(format!("conflicts with the stored {}", resumed?.name))
    })
}

/// [`reason_to_set_aside`] for one node's part. DIR has held such parts since `multi_node_since_ns`.
pub(super) fn reason_to_set_aside_part(
    local: &LocalCheckpoint,
    resumed: Option<&Position>,
    multi_node_since_ns: Option<i64>,
) -> Option<String> {
    let is_part = multi_node_since_ns.is_some_and(|since| local.mtime_ns >= since);
    let is_uncommitted = match resumed {
        None => is_part || is_resumable(local),
        Some(resumed) => {
            (is_part && local.step.is_none()) || outranks(local, resumed, &History::OtherDisk)
        }
    };
    why_unfinished(local, i64::MAX)
        .or_else(|| is_uncommitted.then(|| "was not committed by all nodes".to_owned()))
}

/// Whether a trainer might resume from `local`, as it does from `last.ckpt` but not from `best.pt`.
pub(super) fn is_resumable(local: &LocalCheckpoint) -> bool {
    !local.is_companion || local.says_latest
}

pub(super) fn why_unfinished(local: &LocalCheckpoint, unfinished_after_ns: i64) -> Option<String> {
    let reason = match &local.verdict {
        // Scripts create folders such as `best/` long before they save into them.
        Verdict::Waiting(WaitReason::Empty) if local.is_companion => return None,
        Verdict::Waiting(reason) => reason,
        // It has only stopped changing. An earlier run was watching when it was written, and would
        // have seen it finish if the trainer had lived.
        Verdict::Finished(Evidence::Quiet) if local.mtime_ns > unfinished_after_ns => {
            &WaitReason::NoEvidence
        }
        Verdict::Finished(_) => return None,
    };
    Some(format!("is not finished ({reason})"))
}

/// Whether a framework might pick `local` when it should resume from `resumed`. Frameworks go by
/// the highest number, by the latest mtime, or by a name such as `last.ckpt`.
fn outranks(local: &LocalCheckpoint, resumed: &Position, history: &History) -> bool {
    let is_unrelated = matches!(history, History::OtherDisk)
        && local.verdict != Verdict::Finished(Evidence::Stored);
    if local.is_companion {
        return is_unrelated && local.says_latest;
    }
    let is_further = local.is_further_than(&resumed.name, resumed.step) == Some(true);
    is_further || (is_unrelated && local.mtime_ns > resumed.mtime_ns)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_ahead_of(locals: &[LocalCheckpoint], history: &History, after_ns: i64) -> bool {
        is_dir_ahead(locals, history, |_| history.clone(), after_ns)
    }

    const NEVER: i64 = i64::MAX;

    /// `checkpoint-STEP`, finished at the time `step`.
    fn local(step: u64) -> LocalCheckpoint {
        LocalCheckpoint {
            trial: Key::root(),
            name: Key::new(format!("checkpoint-{step}")).unwrap(),
            members: Vec::new(),
            step: Some(step),
            framework: "",
            is_companion: false,
            says_latest: false,
            bytes: 1,
            mtime_ns: step as i64,
            verdict: Verdict::Finished(Evidence::Pointer),
        }
    }

    fn with(verdict: Verdict, local: LocalCheckpoint) -> LocalCheckpoint {
        LocalCheckpoint { verdict, ..local }
    }

    fn companion(name: &str, says_latest: bool) -> LocalCheckpoint {
        LocalCheckpoint {
            name: Key::new(name).unwrap(),
            step: None,
            is_companion: true,
            says_latest,
            ..local(30)
        }
    }

    fn at(step: u64) -> Position {
        let LocalCheckpoint {
            name,
            step,
            mtime_ns,
            ..
        } = local(step);
        Position {
            name,
            step,
            mtime_ns,
        }
    }

    #[test]
    fn a_later_checkpoint_is_uploaded_only_if_this_disk_wrote_the_stores_newest() {
        assert!(is_ahead(&local(30), &History::Empty));
        assert!(is_ahead(&local(30), &History::ThisDisk(at(20))));
        assert!(!is_ahead(&local(30), &History::OtherDisk));
        assert!(!is_ahead(&local(10), &History::ThisDisk(at(20))));
    }

    #[test]
    fn a_higher_step_from_before_the_stores_newest_is_set_aside() {
        let abandoned = LocalCheckpoint {
            mtime_ns: 5,
            ..local(30)
        };
        let history = History::ThisDisk(at(20));
        assert_eq!(
            reason_to_set_aside(&abandoned, Some(&at(20)), &history, NEVER).unwrap(),
            "conflicts with the stored checkpoint-20"
        );
        assert_eq!(
            reason_to_set_aside(&local(30), Some(&at(20)), &history, NEVER),
            None
        );
    }

    #[test]
    fn another_disks_store_displaces_only_what_a_framework_would_pick() {
        let reason = |local| reason_to_set_aside(&local, Some(&at(20)), &History::OtherDisk, NEVER);
        assert!(reason(local(30)).is_some() && reason(companion("last.ckpt", true)).is_some());
        assert!(reason(local(10)).is_none() && reason(companion("best.pt", false)).is_none());
    }

    #[test]
    fn a_quiet_checkpoint_is_unfinished_if_an_earlier_run_did_not_see_it_finish() {
        let quiet = with(Verdict::Finished(Evidence::Quiet), local(30));
        let reason = |after| reason_to_set_aside(&quiet, None, &History::Empty, after);
        assert!(reason(29).unwrap().starts_with("is not finished"));
        assert_eq!(reason(30), None);
    }

    #[test]
    fn the_restore_is_skipped_only_if_dir_is_ahead_and_its_companions_are_whole() {
        let history = History::ThisDisk(at(20));
        let stored = with(Verdict::Finished(Evidence::Stored), local(20));
        let torn = with(
            Verdict::Waiting(WaitReason::NoEvidence),
            companion("last.ckpt", true),
        );
        assert!(is_ahead_of(&[local(30)], &history, NEVER));
        assert!(!is_ahead_of(&[stored], &history, NEVER));
        assert!(!is_ahead_of(&[local(30), torn], &history, NEVER));
    }

    #[test]
    fn a_part_that_the_nodes_did_not_commit_together_is_set_aside() {
        let reason = |local, since| reason_to_set_aside_part(&local, Some(&at(20)), since);
        assert_eq!(
            reason(local(30), None).unwrap(),
            "was not committed by all nodes"
        );
        assert_eq!(reason(local(10), Some(0)), None);
        assert!(reason(companion("best.pt", false), Some(0)).is_some());
        assert_eq!(reason(companion("best.pt", false), None), None);
    }
}
