//! What to upload next, and what to skip when the link is slower than the trainer. Pure functions.

use std::num::NonZeroUsize;

use ckptsync_store::retention::{Candidate, KeepReason, Policy, plan};

/// What becomes of a checkpoint that waits for its upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// It is what a restart would resume from.
    Newest,
    /// Retention keeps it for its score or step, so it is held even after the trainer deletes it.
    Pinned,
    /// It is still in DIR, so holding it is free. It goes when nothing else waits.
    Follows,
    Skipped,
}

/// The fate of each candidate, oldest first. `in_dir` tells whether the one at an index is there.
pub(crate) fn fates(
    policy: &Policy,
    candidates: &[Candidate],
    in_dir: impl Fn(usize) -> bool,
) -> Vec<Fate> {
    // A policy that keeps all gives no other reason, so ask what it would keep if it had to choose.
    let choosy = Policy {
        keep: policy.keep.or(Some(NonZeroUsize::MIN)),
        ..policy.clone()
    };
    let reasons = plan(&choosy, candidates).into_iter().enumerate();
    let fates = reasons.map(|(index, reason)| match reason {
        Some(KeepReason::Newest) => Fate::Newest,
        Some(
            KeepReason::Best | KeepReason::NamedBest | KeepReason::Milestone | KeepReason::Furthest,
        ) => Fate::Pinned,
        None if policy.keep.is_some() => Fate::Skipped,
        _ if in_dir(index) => Fate::Follows,
        _ => Fate::Skipped,
    });
    fates.collect()
}

/// Which of `ready`, oldest first, goes next. With `pinned_first` a pinned one goes before the
/// newest, which it otherwise never would while the trainer is faster than the link.
pub(crate) fn next(ready: &[(usize, Fate)], pinned_first: bool) -> Option<(usize, Fate)> {
    let order = match pinned_first {
        true => [Fate::Pinned, Fate::Newest, Fate::Follows],
        false => [Fate::Newest, Fate::Pinned, Fate::Follows],
    };
    let newest_with = |wanted| ready.iter().rfind(|(_, fate)| *fate == wanted).copied();
    order.into_iter().find_map(newest_with)
}

#[cfg(test)]
mod tests {
    use ckptsync_store::Metrics;

    use super::Fate::{Follows, Newest, Pinned, Skipped};
    use super::*;

    fn fates_of(policy: &Policy, losses: &[f64], in_dir: &[usize]) -> Vec<Fate> {
        let metrics: Vec<_> = losses
            .iter()
            .map(|loss| Metrics::from([("loss".into(), *loss)]))
            .collect();
        let candidates = metrics.iter().zip(1..).map(|(metrics, step)| Candidate {
            name: "",
            step: Some(step),
            metrics,
            best: None,
            damaged: false,
        });
        fates(policy, &candidates.collect::<Vec<_>>(), |index| {
            in_dir.contains(&index)
        })
    }

    #[test]
    fn without_a_limit_only_what_the_trainer_deleted_is_skipped() {
        let fates = fates_of(&Policy::default(), &[0.0; 4], &[1]);
        assert_eq!(fates, [Skipped, Follows, Skipped, Newest]);
    }

    #[test]
    fn what_retention_would_remove_is_not_sent() {
        let policy = Policy {
            keep: NonZeroUsize::new(2),
            ..Policy::default()
        };
        assert_eq!(
            fates_of(&policy, &[0.0; 3], &[0, 1, 2]),
            [Skipped, Follows, Newest]
        );
    }

    #[test]
    fn the_best_and_milestones_are_held_after_the_trainer_deletes_them() {
        let policy = Policy {
            keep: None,
            best: "min-loss".parse().ok(),
            keep_every: 3.try_into().ok(),
        };
        let fates = fates_of(&policy, &[0.1, 0.5, 0.5, 0.5], &[]);
        assert_eq!(fates, [Pinned, Skipped, Pinned, Newest]);
    }

    #[test]
    fn the_newest_goes_first_unless_it_is_the_turn_of_a_pinned_one() {
        let ready = [(0, Pinned), (1, Follows), (2, Follows), (3, Newest)];
        assert_eq!(next(&ready, false), Some((3, Newest)));
        assert_eq!(next(&ready, true), Some((0, Pinned)));
        assert_eq!(next(&ready[1..3], true), Some((2, Follows)));
    }
}
