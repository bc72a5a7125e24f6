//! Saves that only look finished, and names that only look like one checkpoint.

use std::time::Duration;

use ckptsync_watch::{Rules, TrainerState};

use crate::watched_dir::{NOTHING, WatchedDir};

fn after_saving(names: &[&str]) -> WatchedDir {
    let mut dir = WatchedDir::new();
    names.iter().for_each(|name| dir.save(name));
    assert_eq!(dir.wait().len(), 1, "{names:?}");
    dir
}

#[test]
#[cfg(target_os = "linux")]
fn the_settle_time_starts_only_when_a_file_is_closed() {
    let mut dir = WatchedDir::new();
    dir.write("checkpoint_20.pkl", "half");
    let mut options = std::fs::File::options();
    let open = options.append(true).open(dir.path("checkpoint_20.pkl"));
    assert_eq!(dir.wait(), NOTHING);
    drop(open.unwrap());
    assert_eq!(dir.poll(), NOTHING);
    assert_eq!(dir.wait(), ["checkpoint_20.pkl"]);
}

#[test]
fn saves_that_share_a_step_but_differ_in_a_counter_are_checkpoints_of_their_own() {
    for names in [
        [
            "epoch_1_step_100.pt",
            "epoch_1_step_200.pt",
            "epoch_2_step_100.pt",
        ],
        [
            "ckpt_epoch1_batch5.pt",
            "ckpt_epoch1_batch10.pt",
            "ckpt_epoch1_batch15.pt",
        ],
        [
            "ckpt_20261225_0010.pt",
            "ckpt_20261225_0020.pt",
            "ckpt_20261225_1200.pt",
        ],
        ["ckpt_1_100.pt", "ckpt_1_200.pt", "ckpt_2_100.pt"],
    ] {
        let (mut in_turn, mut at_once) = (WatchedDir::new(), WatchedDir::new());
        for name in names {
            in_turn.save(name);
            assert_eq!(in_turn.poll(), [name]);
            at_once.save(name);
        }
        assert_eq!(at_once.poll(), names);
    }
}

#[test]
fn ranks_shards_and_different_names_with_one_step_stay_together() {
    for names in [
        ["model_40_0.pt", "model_40_1.pt"],
        ["model_40_rank100.pt", "model_40_rank101.pt"],
        ["step_4-00001-of-00002.pt", "step_4-00002-of-00002.pt"],
        ["model_epoch1_step100.pt", "optim_step100.pt"],
        ["model_20261225_100001.pt", "optim_20261225_100002.pt"],
    ] {
        assert_eq!(after_saving(&names).held_files(), names);
    }
}

#[test]
fn a_fixed_name_that_has_had_the_marker_needs_it_again() {
    for folder in ["", "best/"] {
        let mut dir = WatchedDir::with(Rules::default().with_marker("DONE").unwrap());
        let (weights, marker) = (format!("{folder}weights.bin"), format!("{folder}DONE"));
        dir.write(&weights, "first");
        dir.wait();
        let optimizer = format!("{folder}optimizer.bin");
        dir.write(&optimizer, "first");
        dir.write(&marker, "");
        assert_eq!(dir.poll().len(), 1);
        dir.write(&weights, "sec");
        assert_eq!(dir.wait(), NOTHING);
        dir.remove(&marker);
        assert_eq!(dir.wait(), NOTHING);
        dir.write(&weights, "second");
        dir.write(&optimizer, "second");
        dir.write(&marker, "");
        assert_eq!(dir.poll().len(), 1);
        assert_eq!(dir.held(&weights), b"second");
    }
}

#[test]
fn after_a_requested_exit_only_a_save_with_all_its_files_and_bytes_is_finished() {
    for is_clean in [true, false] {
        let trainer = TrainerState::Terminated { is_clean };
        let mut dir = WatchedDir::new();
        dir.write("step_1/model.pkl", [1; 1000]);
        dir.write("step_1/optimizer.pkl", [1; 1000]);
        assert_eq!(dir.wait(), ["step_1"]);
        dir.write("step_2/model.pkl", [2; 1000]);
        assert_eq!(dir.poll_as(trainer), NOTHING);
        dir.write("step_2/optimizer.pkl", [2; 500]);
        assert_eq!(dir.poll_as(trainer), NOTHING);
        dir.write("step_2/optimizer.pkl", [2; 1000]);
        assert_eq!(dir.poll_as(trainer), ["step_2"]);
    }
}

#[test]
fn a_save_with_missing_weights_is_finished_only_if_the_next_lacks_them_too() {
    let mut dir = after_saving(&["step_1/model.pt", "step_1/optimizer.pt"]);
    dir.save_unreported("step_2/", &["model.pt"]);
    dir.save("step_3/model.pt");
    assert_eq!(dir.poll(), NOTHING);
    dir.save("step_3/optimizer.pt");
    assert_eq!(dir.wait(), ["step_3"]);
    dir.save_unreported("", &["step_4/model.pt", "step_5/model.pt"]);
    dir.save("step_6/model.pt");
    assert_eq!(dir.wait(), ["step_4", "step_5", "step_6"]);
}

#[test]
fn a_pause_between_two_fixed_names_does_not_mix_two_saves() {
    for second in ["optimizer.pt", "state.json"] {
        let mut dir = after_saving(&["model.pt", second]);
        dir.save_unreported("", &["model.pt"]);
        dir.save(second);
        assert_eq!(dir.poll(), ["model.pt"]);
        assert_eq!(dir.held_files(), ["model.pt", second]);
    }
}

#[test]
fn a_file_that_never_changes_blocks_only_the_first_rewrite_of_an_unknown_format() {
    let mut dir = WatchedDir::new();
    dir.save("pretrained.pt");
    dir.write("model.pkl", "1");
    assert_eq!(dir.wait(), ["model.pkl"]);
    dir.write("model.pkl", "2");
    assert_eq!(dir.wait(), NOTHING);
    dir.write("model.pkl", "3");
    assert_eq!(dir.wait(), ["model.pkl"]);
}

#[test]
fn a_best_copy_of_an_earlier_checkpoint_goes_with_the_newest() {
    for (newest, copy, name) in [
        ("step_30/a.pt", "best-step_10/a.pt", "step_30"),
        ("model_30.pt", "best_model_10.pt", "model_30.pt"),
    ] {
        let mut dir = after_saving(&[newest]);
        dir.save(copy);
        assert_eq!(dir.wait(), [format!("{name} gets {copy}")]);
    }
}

#[test]
fn a_file_that_is_renamed_over_one_of_the_same_size_is_finished_at_once() {
    let mut dir = WatchedDir::new();
    for (bytes, is_reported) in [("111", false), ("222", true), ("3", false)] {
        dir.write("weights.tmp", bytes);
        dir.rename("weights.tmp", "weights.bin");
        dir.now += Duration::from_secs(1);
        assert_eq!(dir.poll() == ["weights.bin"], is_reported, "{bytes}");
    }
}

#[test]
fn a_single_folder_that_only_uses_a_frameworks_name_is_finished_by_a_clean_exit() {
    let mut dir = WatchedDir::new();
    dir.save_unreported("checkpoint-100/", &["config.json", "model.safetensors"]);
    assert_eq!(
        dir.poll_as(TrainerState::Terminated { is_clean: true }),
        NOTHING
    );
    assert_eq!(dir.poll_as(TrainerState::Succeeded), ["checkpoint-100"]);
}

#[test]
fn a_numbered_model_folder_is_a_checkpoint_unless_it_holds_checkpoints() {
    assert_eq!(
        after_saving(&["model_1/state"]).last().name.as_str(),
        "model_1"
    );
    let mut dir = WatchedDir::new();
    for name in ["model_1/step_10", "model_1/step_20"] {
        dir.save(&format!("{name}/model.pt"));
        assert_eq!(dir.wait(), [name]);
    }
}

#[test]
fn the_first_save_of_a_fixed_name_waits_for_the_marker() {
    for (weights, marker) in [
        ("weights.bin", "DONE"),
        ("last.ckpt", "DONE"),
        ("best/a.pt", "best/DONE"),
    ] {
        let mut dir = WatchedDir::with(Rules::default().with_marker("DONE").unwrap());
        dir.save_unreported("", &[weights]);
        assert_eq!(
            dir.poll_as(TrainerState::Terminated { is_clean: true }),
            NOTHING
        );
        dir.write(marker, "");
        assert_eq!(dir.poll().len(), 1, "{weights}");
        assert!(dir.held_files().contains(&marker));
    }
}

#[test]
fn an_export_needs_no_marker_once_another_save_has_it_or_the_trainer_succeeds() {
    let mut dir = WatchedDir::with(Rules::default().with_marker("DONE").unwrap());
    dir.save_unreported("", &["best/a.pt", "pretrained.pt", "step_1/a.pt"]);
    dir.write("step_1/DONE", "");
    assert_eq!(dir.poll(), ["step_1 + best/a.pt pretrained.pt"]);
    dir.save_unreported("", &["final/a.pt"]);
    assert_eq!(
        dir.poll_as(TrainerState::Succeeded),
        ["step_1 gets final/a.pt"]
    );
}

#[test]
fn a_numbered_folder_of_pictures_is_not_resumed_from_beside_a_fixed_name() {
    let mut dir = after_saving(&["last.pt"]);
    dir.save_unreported("grids/", &["step_1/a.png", "step_2/a.png"]);
}
