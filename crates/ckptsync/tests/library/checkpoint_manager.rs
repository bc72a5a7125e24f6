use std::cell::Cell;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use ckptsync::{CheckpointManager, ErrorKind, ManagedCheckpoint, Retention};
use tempfile::tempdir;

use crate::log::logged_by;

const NAN: f64 = f64::NAN;

fn keeping<T>(count: usize, score: &str) -> CheckpointManager<T> {
    CheckpointManager::new(Retention::keep(count).unwrap().best(score.parse().unwrap()))
}

fn add_path(manager: &mut CheckpointManager, path: impl AsRef<Path>, score: f64) {
    let checkpoint = ManagedCheckpoint::on_disk(path.as_ref());
    manager.add(checkpoint.with_metric("score", score)).unwrap();
}

/// Adds a checkpoint in memory for each score. Returns the indices of the best ones, worst first,
/// and the indices of any others that are kept.
fn in_memory(count: usize, score: &str, scores: &[f64]) -> (Vec<usize>, Vec<usize>) {
    let mut manager = keeping(count, score);
    for (index, &score) in scores.iter().enumerate() {
        let checkpoint = ManagedCheckpoint::in_memory(index);
        manager.add(checkpoint.with_metric("score", score)).unwrap();
    }
    let index = |checkpoint: &ManagedCheckpoint<usize>| *checkpoint.value().unwrap();
    assert_eq!(manager.newest().map(index), Some(scores.len() - 1));
    let best: Vec<_> = manager.best_checkpoints().into_iter().map(index).collect();
    let kept = manager.checkpoints().iter().map(index);
    let others = kept.filter(|index| !best.contains(index)).collect();
    (best, others)
}

/// Like [`in_memory`], but also checks that the same checkpoints survive when they are folders on
/// disk.
fn outcome(count: usize, scores: &[f64]) -> (Vec<usize>, Vec<usize>) {
    let (best, others) = in_memory(count, "score", scores);
    let (dir, mut manager) = (tempdir().unwrap(), keeping(count, "score"));
    let path = |index: usize| dir.path().join(index.to_string());
    for (index, &score) in scores.iter().enumerate() {
        fs::create_dir_all(path(index).join("shards")).unwrap();
        add_path(&mut manager, path(index), score);
    }
    for index in 0..scores.len() {
        assert_eq!(
            path(index).exists(),
            best.contains(&index) || others.contains(&index)
        );
    }
    (best, others)
}

fn for_each_order(scores: &mut [f64], from: usize, check: &impl Fn(&[f64])) {
    if from == scores.len() {
        check(scores);
    }
    for next in from..scores.len() {
        scores.swap(from, next);
        for_each_order(scores, from + 1, check);
        scores.swap(from, next);
    }
}

fn last_unless_among(best: &[usize], last: usize) -> Vec<usize> {
    [last]
        .into_iter()
        .filter(|last| !best.contains(last))
        .collect()
}

#[test]
fn with_rising_scores_the_last_two_are_kept() {
    assert_eq!(outcome(2, &[0., 1., 2.]), (vec![1, 2], vec![]));
}

#[test]
fn with_falling_scores_the_first_two_and_the_newest_are_kept() {
    assert_eq!(outcome(2, &[3., 2., 1., 0.]), (vec![1, 0], vec![3]));
}

#[test]
fn the_best_four_of_eight_are_kept_in_any_order() {
    let orders = Cell::new(0);
    for_each_order(&mut [0., 1., 2., 3., 4., 5., 6., 7.], 0, &|scores| {
        // Checking all 40,320 orders takes seconds, so check an evenly spaced sample.
        if orders.replace(orders.get() + 1) % 37 != 0 {
            return;
        }
        let (best, others) = in_memory(4, "score", scores);
        assert!(
            best.iter().map(|&index| scores[index]).eq([4., 5., 6., 7.]),
            "{scores:?}"
        );
        assert_eq!(others, last_unless_among(&best, 7));
    });
    assert_eq!(
        outcome(4, &[5., 0., 7., 2., 4., 1., 6., 3.]),
        (vec![4, 0, 6, 2], vec![7])
    );
}

#[test]
fn nan_ranks_last_in_every_order() {
    for_each_order(&mut [NAN, NAN, 0.], 0, &|scores| {
        let (best, others) = outcome(2, scores);
        assert!(best.len() == 2 && scores[best[0]].is_nan() && scores[best[1]] == 0.);
        assert_eq!(others, last_unless_among(&best, 2));
    });
}

#[test]
fn with_equal_scores_the_last_two_are_kept() {
    assert_eq!(outcome(2, &[1.; 4]), (vec![2, 3], vec![]));
}

#[test]
fn a_path_that_is_added_again_is_not_deleted_for_its_old_score_however_it_is_spelled() {
    for again in ["B", "./B/", "B/../B"] {
        let (dir, mut manager) = (tempdir().unwrap(), keeping(1, "score"));
        for (name, score) in [("A", 5.), ("B", 10.), ("C", 0.), (again, 20.)] {
            fs::create_dir_all(dir.path().join(name)).unwrap();
            add_path(&mut manager, dir.path().join(name), score);
        }
        let [best] = manager.checkpoints() else {
            panic!("{manager:?}")
        };
        assert!(best.path().unwrap().ends_with("B") && best.metrics()["score"] == 20.);
        let exists = ["A", "B", "C"].map(|name| dir.path().join(name).exists());
        assert_eq!(exists, [false, true, false]);
    }
}

#[test]
fn with_min_the_lower_score_wins() {
    assert_eq!(
        in_memory(2, "min-score", &[1., NAN, 0., 2.]),
        (vec![0, 2], vec![3])
    );
}

#[test]
fn a_checkpoint_without_the_score_ranks_last() {
    let mut manager = keeping(2, "score");
    let scored = ManagedCheckpoint::in_memory("scored").with_metric("score", f64::NEG_INFINITY);
    manager.add(scored).unwrap();
    manager
        .add(ManagedCheckpoint::in_memory("unscored"))
        .unwrap();
    assert_eq!(manager.best_checkpoints()[0].value(), Some(&"unscored"));
}

#[test]
fn no_count_keeps_all_and_zero_is_refused() {
    let mut manager = CheckpointManager::new(Retention::all());
    (0..20).for_each(|n| manager.add(ManagedCheckpoint::in_memory(n)).unwrap());
    assert_eq!(manager.best_checkpoints().len(), 20);
    assert_eq!(Retention::keep(0).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn a_checkpoint_in_memory_is_dropped_when_it_is_no_longer_kept() {
    let (weights, mut manager) = (Arc::new(()), keeping(2, "score"));
    (0..5).for_each(|_| {
        manager
            .add(ManagedCheckpoint::in_memory(weights.clone()))
            .unwrap()
    });
    assert_eq!(Arc::strong_count(&weights), 3);
}

#[test]
fn a_single_file_is_deleted_alone_and_only_once() {
    let (dir, mut manager) = (tempdir().unwrap(), keeping(1, "score"));
    let [notes, a, b, c] = ["notes", "a", "b", "c"].map(|name| dir.path().join(name));
    [&notes, &a, &b, &c]
        .iter()
        .for_each(|path| fs::write(path, "").unwrap());
    add_path(&mut manager, &a, 1.);
    add_path(&mut manager, &b, 2.);
    assert!(!a.exists() && notes.exists());
    fs::write(&a, "another's file").unwrap();
    add_path(&mut manager, &c, 3.);
    assert!(a.exists() && !b.exists());
}

#[test]
fn a_path_is_not_deleted_while_a_kept_checkpoint_is_inside_it_or_links_to_it() {
    let (dir, mut manager) = (tempdir().unwrap(), keeping(1, "score"));
    let [outer, inner, link, last] =
        ["o", "o/inner", "link", "last"].map(|name| dir.path().join(name));
    [&inner, &last]
        .iter()
        .for_each(|path| fs::create_dir_all(path).unwrap());
    symlink(&inner, &link).unwrap();
    for (path, score) in [(&outer, 1.), (&inner, 2.), (&link, 3.)] {
        add_path(&mut manager, path, score);
        assert!(inner.exists());
    }
    add_path(&mut manager, &last, 4.);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[test]
fn a_path_that_does_not_exist_displaces_nothing() {
    let (dir, mut manager) = (tempdir().unwrap(), keeping(1, "score"));
    let real = dir.path().join("real");
    fs::create_dir(&real).unwrap();
    add_path(&mut manager, &real, 1.);
    for path in [dir.path().join("typo"), real.join(".."), "".into()] {
        let checkpoint = ManagedCheckpoint::on_disk(path).with_metric("score", 2.);
        assert!(manager.add(checkpoint).is_err());
    }
    assert!(real.exists() && manager.checkpoints().len() == 1);
}

#[test]
fn a_checkpoint_without_the_score_causes_a_warning_that_lists_its_metrics() {
    let (dir, mut manager) = (tempdir().unwrap(), keeping(1, "min-loss"));
    let path = dir.path().join("step-7");
    fs::write(&path, "").unwrap();
    let lines = logged_by(|| {
        for checkpoint in [
            ManagedCheckpoint::in_memory(()).with_metric("loss", 1.),
            ManagedCheckpoint::on_disk(&path).with_metric("eval_loss", 2.),
            ManagedCheckpoint::in_memory(()).with_metric("loss", NAN),
        ] {
            manager.add(checkpoint).unwrap();
        }
    });
    let [missing, nan] = &lines[..] else {
        panic!("{lines:?}")
    };
    for part in ["WARN", "step-7 has no value for loss", "eval_loss"] {
        assert!(missing.contains(part), "{missing}");
    }
    assert!(nan.contains("in memory") && nan.contains("NaN"), "{nan}");
}

#[test]
fn a_checkpoint_in_memory_does_not_replace_the_last_on_disk() {
    let (dir, mut manager) = (tempdir().unwrap(), keeping(1, "score"));
    let [a, b] = ["a", "b"].map(|name| dir.path().join(name));
    fs::write(&a, "").unwrap();
    add_path(&mut manager, &a, 1.);
    let better = ManagedCheckpoint::in_memory(()).with_metric("score", 2.);
    manager.add(better).unwrap();
    assert!(a.exists());
    assert_eq!(manager.best_checkpoints()[0].value(), Some(&()));
    fs::write(&b, "").unwrap();
    add_path(&mut manager, &b, 0.);
    assert!(!a.exists() && b.exists());
}

#[test]
fn a_checkpoint_that_was_deleted_externally_does_not_count_as_kept() {
    let (dir, mut manager) = (tempdir().unwrap(), keeping(1, "score"));
    let [a, b, c] = ["a", "b", "c"].map(|name| dir.path().join(name));
    [&a, &b, &c]
        .iter()
        .for_each(|path| fs::write(path, "").unwrap());
    add_path(&mut manager, &a, 9.);
    add_path(&mut manager, &b, 5.);
    fs::remove_file(&a).unwrap();
    add_path(&mut manager, &c, 1.);
    assert!(b.exists());
    assert!(manager.best_checkpoints()[0].path().unwrap().ends_with("b"));
}
