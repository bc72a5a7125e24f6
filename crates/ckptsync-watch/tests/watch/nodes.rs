//! One node of several, which writes only some files of each checkpoint.

use ckptsync_core::Key;
use ckptsync_tree::{Stamp, walk};
use ckptsync_watch::{HeldCheckpoint, Rules, Stored, TrainerState, is_shared_by_nodes};

use crate::watched_dir::{NOTHING, WatchedDir};

/// A node to which `newest` has been restored, with its `own` files and those `of_others`.
fn restored(rules: Rules, newest: &str, own: &[&str], of_others: &[&str]) -> WatchedDir {
    let mut dir = WatchedDir::new();
    own.iter().chain(of_others).for_each(|path| dir.save(path));
    let mut files = walk(&dir.path(""), &Key::root(), |_| false).entries;
    for file in &mut files {
        file.stamp = Stamp {
            size: file.stamp.size,
            mtime_ns: file.stamp.mtime_ns,
            ..Stamp::default()
        };
    }
    let theirs = files
        .iter()
        .filter(|file| of_others.contains(&file.path.as_str()));
    let stored = Stored {
        newest: Key::new(newest).ok(),
        other_nodes: theirs.cloned().collect(),
        files,
        ..Stored::default()
    };
    dir.restart(rules, &stored);
    assert_eq!(dir.wait(), NOTHING);
    assert!(dir.watcher.unfinished().is_empty() && dir.watcher.can_resume());
    dir
}

fn part() -> Rules {
    Rules::default().as_part()
}

#[test]
fn node_0_does_not_expect_the_restored_shards_of_others_in_its_next_checkpoint() {
    let own = ["step_1/__0_0.distcp", "step_1/.metadata"];
    let mut dir = restored(Rules::default(), "step_1", &own, &["step_1/__1_0.distcp"]);
    dir.save_unreported("step_2/", &["__0_0.distcp"]);
    dir.save("step_2/.metadata");
    assert_eq!(dir.poll(), ["step_2"]);
}

#[test]
fn a_part_neither_waits_for_nor_includes_what_was_restored_from_node_0() {
    let of_others = [
        "step_1/__0_0.distcp",
        "step_1/.metadata",
        "latest",
        "best/a.pt",
        "last.pt",
    ];
    let mut dir = restored(part(), "step_1", &["step_1/__1_0.distcp"], &of_others);
    dir.save("step_2/__1_0.distcp");
    assert_eq!(dir.wait(), ["step_2"]);
}

#[test]
fn the_first_own_files_under_a_restored_name_are_a_new_save() {
    let of_others = [
        "state/__0_0.distcp",
        "state/__1_0.distcp",
        "state/.metadata",
    ];
    let mut dir = restored(part(), "state", &[], &of_others);
    dir.save("state/__1_0.distcp");
    assert_eq!(dir.wait(), ["state"]);
    assert_eq!(dir.held_files(), ["state/__1_0.distcp"]);
}

#[test]
fn a_part_needs_no_marker_pointer_or_other_shard_until_it_has_had_the_marker() {
    for (rules, file) in [
        (part(), "step_N/__1_0.distcp"),
        (
            part(),
            "global_stepN/zero_pp_rank_1_mp_rank_00_optim_states.pt",
        ),
        (part(), "checkpoint-N/model-00002-of-00002.safetensors"),
        (part().with_marker("DONE").unwrap(), "step_N/shard.pt"),
    ] {
        let mut dir = WatchedDir::with(rules);
        for step in ["1", "2"] {
            dir.save(&file.replace('N', step));
            assert_eq!(dir.wait().len(), 1, "{file}");
        }
    }
    let mut dir = WatchedDir::with(part());
    dir.save("step_1/__1_0.distcp");
    dir.save("step_1/.metadata");
    assert_eq!(dir.poll(), ["step_1"]);
    dir.save_unreported("step_2/", &["__1_0.distcp"]);
}

#[test]
fn a_part_of_full_size_is_finished_although_its_trainer_was_killed() {
    let mut dir = WatchedDir::with(part());
    dir.write("step_1/__1_0.distcp", [1; 1000]);
    assert_eq!(dir.poll_as(TrainerState::Stopped), NOTHING);
    assert_eq!(dir.wait(), ["step_1"]);
    dir.write("step_2/__1_0.distcp", [2; 500]);
    assert_eq!(dir.poll_as(TrainerState::Stopped), NOTHING);
    dir.write("step_2/__1_0.distcp", [2; 1000]);
    assert_eq!(dir.poll_as(TrainerState::Stopped), ["step_2"]);
}

#[test]
fn node_0s_marker_counts_for_a_part_but_not_for_one_that_lacks_a_shard_after_a_kill() {
    let mut dir = WatchedDir::with(part());
    dir.write("step_1/__2_0.distcp", [1; 1000]);
    dir.write("step_1/__3_0.distcp", [1; 1000]);
    assert_eq!(dir.poll_as(TrainerState::Stopped), NOTHING);
    dir.watcher.set_finished_on_node_0(vec![1, 2]);
    assert_eq!(dir.poll_as(TrainerState::Stopped), ["step_1"]);
    dir.write("step_2/__1_0.distcp", [2; 2000]);
    assert_eq!(dir.poll_as(TrainerState::Stopped), NOTHING);
    // The job has been restarted with fewer ranks on each node.
    assert_eq!(dir.wait(), ["step_2"]);
}

#[test]
fn node_0_assumes_that_other_nodes_have_its_missing_shards_only_on_strong_evidence() {
    let mut dir = WatchedDir::with(Rules::default().among_nodes());
    dir.save("step_1/model-00001-of-00002.safetensors");
    assert_eq!(dir.wait(), NOTHING);
    dir.save("step_2/model-00001-of-00002.safetensors");
    assert_eq!(dir.wait(), ["step_1", "step_2"]);

    let mut dir = WatchedDir::with(Rules::default().among_nodes());
    dir.save("step_1/model-00001-of-00002.safetensors");
    dir.write("step_1/model.safetensors.index.json", "{}");
    assert_eq!(dir.wait(), ["step_1"]);
}

#[test]
fn a_joined_checkpoint_keeps_its_files_after_its_parts_are_dropped() {
    let mut dir = WatchedDir::new();
    for path in ["step_1.pt", "last.pt"] {
        dir.save(path);
        assert_eq!(dir.poll().len(), 1);
    }
    let parts: Vec<_> = dir.checkpoints.iter().collect();
    dir.checkpoints = vec![HeldCheckpoint::join(&dir.path("../holds"), &parts).unwrap()];
    assert_eq!(
        (dir.last().name.as_str(), dir.last().step),
        ("step_1.pt", Some(1))
    );
    for path in ["step_1.pt", "last.pt"] {
        assert_eq!(dir.held(path), crate::samples::torch(path));
    }
}

#[test]
fn every_node_needs_markers_pointers_and_small_files_but_no_shard() {
    for (path, size, is_shared) in [
        ("step_1/.metadata", 1 << 30, true),
        ("latest_train_state.pt", 1 << 30, true),
        ("step_1/scheduler.pt", 1 << 20, true),
        ("step_1/__0_0.distcp", 2 << 20, false),
        ("step_1/tokenizer.json", 16 << 20, true),
        ("step_1/shard.dat", 17 << 20, false),
    ] {
        assert_eq!(
            is_shared_by_nodes(&Key::new(path).unwrap(), size),
            is_shared,
            "{path}"
        );
    }
}
