use std::num::{NonZeroU64, NonZeroUsize};

use ckptsync_store::Metrics;
use ckptsync_store::retention::{Candidate, Policy, plan};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const NAN: f64 = f64::NAN;

#[derive(Clone, Debug, Default)]
struct Saved {
    name: String,
    step: Option<u64>,
    metrics: Metrics,
    best: Option<String>,
    damaged: bool,
}

fn saved(step: u64, loss: f64) -> Saved {
    Saved {
        name: format!("step-{step}"),
        step: Some(step),
        metrics: [("loss".to_owned(), loss)].into(),
        ..Saved::default()
    }
}

fn policy(keep: usize, best: &str) -> Policy {
    Policy {
        keep: NonZeroUsize::new(keep),
        best: best.parse().ok(),
        keep_every: None,
    }
}

fn kept(policy: &Policy, all: &[Saved]) -> Vec<usize> {
    let candidates = all.iter().map(|saved| Candidate {
        id: None,
        lineage: ckptsync_store::Lineage::NONE,
        name: &saved.name,
        step: saved.step,
        metrics: &saved.metrics,
        best: saved.best.as_deref(),
        damaged: saved.damaged,
    });
    let reasons = plan(policy, &candidates.collect::<Vec<_>>());
    (0..all.len())
        .filter(|&index| reasons[index].is_some())
        .collect()
}

#[test]
fn the_best_and_the_newest_stay() {
    for (keep, best, losses, expected) in [
        (0, "loss", vec![1.0, 2.0, 3.0], vec![0, 1, 2]),
        (2, "", vec![9.0, 1.0, 2.0, 3.0], vec![2, 3]),
        (2, "loss", vec![0.0, 1.0, 2.0], vec![1, 2]),
        (2, "loss", vec![3.0, 2.0, 1.0, 0.0], vec![0, 1, 3]),
        (2, "min-loss", vec![NAN, NAN, 0.5, 0.4, 0.9], vec![2, 3, 4]),
        (2, "loss", vec![0.0, NAN, NAN], vec![0, 2]),
        (1, "loss", vec![f64::NEG_INFINITY, NAN, NAN], vec![0, 2]),
        (2, "loss", vec![1.0, 1.0, 1.0, 1.0], vec![2, 3]),
        (1, "loss", vec![0.0, -0.0], vec![1]),
        (2, "accuracy", vec![0.1, 0.2, 0.3, 0.4], vec![2, 3]),
    ] {
        let all: Vec<Saved> = (0..)
            .zip(&losses)
            .map(|(step, &loss)| saved(step, loss))
            .collect();
        assert_eq!(
            kept(&policy(keep, best), &all),
            expected,
            "{best} of {losses:?}"
        );
    }
}

#[test]
fn milestones_the_furthest_and_the_named_best_stay_too() {
    let steps = |steps: &[u64]| {
        steps
            .iter()
            .map(|&step| saved(step, 0.0))
            .collect::<Vec<_>>()
    };
    let every = Policy {
        keep_every: NonZeroU64::new(100),
        ..policy(1, "")
    };
    assert_eq!(kept(&every, &steps(&[50, 100, 150, 200, 250])), [1, 3, 4]);
    assert_eq!(kept(&policy(1, ""), &steps(&[600, 700, 10, 20])), [1, 3]);

    let mut all = steps(&[1, 2, 3]);
    all[2].best = Some("step-1".to_owned());
    assert_eq!(kept(&policy(1, ""), &all), [0, 2]);
}

fn history() -> impl Strategy<Value = Vec<Saved>> {
    let loss = prop::sample::select(vec![NAN, 0.0, 1.0, 2.0, 3.0, f64::INFINITY]);
    let one = (
        0..8u64,
        loss,
        prop::option::of(0..8u64),
        prop::bool::weighted(0.2),
    );
    let build = |(step, loss, best, damaged): (_, _, Option<u64>, _)| Saved {
        best: best.map(|step| format!("step-{step}")),
        damaged,
        ..saved(step, loss)
    };
    prop::collection::vec(one.prop_map(build), 0..12)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn enough_intact_checkpoints_are_kept_and_no_removed_one_ranks_above_them(all in history(), keep in 1..4usize, best in "|loss|min-loss") {
        let policy = policy(keep, &best);
        let whole: Vec<usize> = (0..all.len()).filter(|&index| !all[index].damaged).collect();
        let mut stay = kept(&policy, &all);
        stay.retain(|index| whole.contains(index));

        prop_assert_eq!(stay.last(), whole.last());
        // Besides the best: the newest, its named best and the furthest.
        prop_assert!((keep.min(whole.len())..=keep + 3).contains(&stay.len()));
        let merit = |index: usize| {
            let loss = Some(all[index].metrics["loss"]).filter(|loss| !loss.is_nan() && !best.is_empty());
            (loss.map(|loss| if best == "loss" { loss } else { -loss }), index)
        };
        for &gone in whole.iter().filter(|index| !stay.contains(index)) {
            prop_assert!(stay.iter().filter(|&&index| merit(index) > merit(gone)).count() >= keep);
        }
    }

    #[test]
    fn a_second_prune_removes_nothing(all in history(), keep in 1..4usize, best in "|loss|min-loss") {
        let policy = policy(keep, &best);
        let rest: Vec<Saved> = kept(&policy, &all).into_iter().map(|index| all[index].clone()).collect();
        prop_assert_eq!(kept(&policy, &rest).len(), rest.len());
    }
}
