//! What to upload next, what to skip when the trainer is faster than the network, and what to give up
//! first when the disk is full. These are pure functions over candidates, oldest first.

use std::cmp::Ordering;
use std::num::NonZeroUsize;

use ckptsync_store::Metrics;
use ckptsync_store::retention::{Candidate, KeepReason, Policy, plan};

/// How much it matters that a waiting checkpoint is uploaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Priority {
    /// A restart would resume from it: it is the newest of its series, or one that that needs.
    Newest,
    /// Retention keeps it for its score or step, so it is held even after the trainer deletes it.
    Required,
    /// It is still in DIR, so holding it is free. It is uploaded when nothing else waits.
    Optional,
    Skipped,
}

/// The priority of each candidate. `in_dir` tells whether the one at an index is still in DIR.
pub(super) fn priorities(
    policy: &Policy,
    candidates: &[Candidate],
    in_dir: impl Fn(usize) -> bool,
) -> Vec<Priority> {
    let reasons = keep_reasons(policy, candidates).into_iter().enumerate();
    let priorities = reasons.map(|(index, reason)| match reason {
        Some(KeepReason::Newest) => Priority::Newest,
        reason if is_long_term(reason) => Priority::Required,
        None if policy.keep.is_some() => Priority::Skipped,
        _ if in_dir(index) => Priority::Optional,
        _ => Priority::Skipped,
    });
    priorities.collect()
}

/// Which of `ready` is uploaded next. With `required_first` a required checkpoint goes before the
/// newest. Otherwise its turn would never come while the trainer is faster than the network.
pub(super) fn next(ready: &[(usize, Priority)], required_first: bool) -> Option<(usize, Priority)> {
    let order = match required_first {
        true => [Priority::Required, Priority::Newest, Priority::Optional],
        false => [Priority::Newest, Priority::Required, Priority::Optional],
    };
    // The newest of several series go in the order in which they finished, so that the store passes
    // only through states that DIR has had.
    let first_with = |wanted| {
        let mut alike = ready.iter().copied().filter(|(_, it)| *it == wanted);
        match wanted {
            Priority::Newest => alike.next(),
            _ => alike.next_back(),
        }
    };
    order.into_iter().find_map(first_with)
}

/// The indices of the candidates, the least valuable first. Among equals the older comes first.
pub(super) fn release_order(policy: &Policy, candidates: &[Candidate]) -> Vec<usize> {
    let reasons = keep_reasons(policy, candidates);
    let value = |index: usize| match reasons[index] {
        Some(KeepReason::Newest) => 5,
        Some(KeepReason::NamedBest | KeepReason::Needed) => 4,
        Some(KeepReason::Best) => 3,
        Some(KeepReason::Furthest) => 2,
        Some(KeepReason::Milestone) => 1,
        _ => 0,
    };
    let by_score = |a: usize, b: usize| match (&policy.best, reasons[a]) {
        (Some(score), Some(KeepReason::Best)) => {
            score.compare(candidates[a].metrics, candidates[b].metrics)
        }
        _ => Ordering::Equal,
    };
    let mut order: Vec<_> = (0..candidates.len()).collect();
    order.sort_by(|&a, &b| value(a).cmp(&value(b)).then_with(|| by_score(a, b)));
    order
}

/// Whether retention keeps the candidate at `index` for its score or step, and so would still keep
/// it after the next checkpoint.
pub(super) fn is_kept_long_term(policy: &Policy, candidates: &[Candidate], index: usize) -> bool {
    let no_metrics = Metrics::new();
    let series =
        |it: &Candidate| it.lineage.series.first() == candidates[index].lineage.series.first();
    let successor = candidates
        .iter()
        .rfind(|it| series(it))
        .map(|newest| Candidate {
            id: None,
            step: None,
            metrics: &no_metrics,
            ..*newest
        });
    let candidates: Vec<_> = candidates.iter().copied().chain(successor).collect();
    is_long_term(keep_reasons(policy, &candidates)[index])
}

fn is_long_term(reason: Option<KeepReason>) -> bool {
    use KeepReason::{Best, Furthest, Milestone, NamedBest, Needed};
    matches!(
        reason,
        Some(Best | NamedBest | Milestone | Furthest | Needed)
    )
}

/// A policy that keeps everything gives no reasons, so this asks what it would keep if it had to choose.
fn keep_reasons(policy: &Policy, candidates: &[Candidate]) -> Vec<Option<KeepReason>> {
    let keeping = |count| {
        let keep = Some(count);
        plan(
            &Policy {
                keep,
                ..policy.clone()
            },
            candidates,
        )
    };
    // Being recent would hide that a checkpoint is also a milestone, which is the stronger reason.
    let reasons = keeping(policy.keep.unwrap_or(NonZeroUsize::MIN)).into_iter();
    let strongest = |(reason, lasting): (_, Option<_>)| match reason {
        Some(KeepReason::Recent) => lasting.or(reason),
        _ => reason,
    };
    reasons
        .zip(keeping(NonZeroUsize::MIN))
        .map(strongest)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::Priority::{Newest, Optional, Required, Skipped};
    use super::*;

    fn priorities_of(policy: &Policy, losses: &[f64], in_dir: &[usize]) -> Vec<Priority> {
        with_candidates(losses, |all| {
            priorities(policy, all, |index| in_dir.contains(&index))
        })
    }

    fn with_candidates<T>(losses: &[f64], ask: impl FnOnce(&[Candidate]) -> T) -> T {
        let metrics: Vec<_> = losses
            .iter()
            .map(|loss| Metrics::from([("loss".into(), *loss)]))
            .collect();
        let candidates = metrics.iter().zip(1..).map(|(metrics, step)| Candidate {
            id: None,
            lineage: ckptsync_store::Lineage::NONE,
            name: "",
            step: Some(step),
            metrics,
            best: None,
            damaged: false,
        });
        ask(&candidates.collect::<Vec<_>>())
    }

    #[test]
    fn without_a_limit_only_what_the_trainer_deleted_is_skipped() {
        let priorities = priorities_of(&Policy::default(), &[0.0; 4], &[1]);
        assert_eq!(priorities, [Skipped, Optional, Skipped, Newest]);
    }

    #[test]
    fn what_retention_would_remove_is_not_sent() {
        let policy = Policy {
            keep: NonZeroUsize::new(2),
            ..Policy::default()
        };
        assert_eq!(
            priorities_of(&policy, &[0.0; 3], &[0, 1, 2]),
            [Skipped, Optional, Newest]
        );
    }

    #[test]
    fn the_best_and_milestones_are_held_after_the_trainer_deletes_them() {
        let policy = Policy {
            keep: None,
            best: "min-loss".parse().ok(),
            keep_every: 3.try_into().ok(),
        };
        let priorities = priorities_of(&policy, &[0.1, 0.5, 0.5, 0.5], &[]);
        assert_eq!(priorities, [Required, Skipped, Required, Newest]);
    }

    #[test]
    fn the_newest_goes_first_unless_it_is_the_turn_of_a_required_one() {
        let ready = [(0, Required), (1, Optional), (2, Optional), (3, Newest)];
        assert_eq!(next(&ready, false), Some((3, Newest)));
        assert_eq!(next(&ready, true), Some((0, Required)));
        assert_eq!(next(&ready[1..3], true), Some((2, Optional)));
    }

    #[test]
    fn the_superseded_are_given_up_first_then_milestones_then_the_best_from_the_worst() {
        let policy = Policy {
            keep: NonZeroUsize::new(2),
            best: "min-loss".parse().ok(),
            keep_every: 2.try_into().ok(),
        };
        let losses = [0.1, 0.9, 0.2, 0.9, 0.9, 0.9];
        let order = with_candidates(&losses, |all| release_order(&policy, all));
        assert_eq!(order, [4, 1, 3, 2, 0, 5]);
    }

    #[test]
    fn the_newest_outlasts_its_successor_only_as_a_milestone_or_the_best() {
        let policy = Policy {
            keep: NonZeroUsize::new(1),
            best: "min-loss".parse().ok(),
            keep_every: 3.try_into().ok(),
        };
        let outlasts = |losses: &[f64]| {
            with_candidates(losses, |all| is_kept_long_term(&policy, all, all.len() - 1))
        };
        assert!(!outlasts(&[0.1, 0.5]));
        assert!(outlasts(&[0.5, 0.1]) && outlasts(&[0.1, 0.5, 0.5]));
    }
}
