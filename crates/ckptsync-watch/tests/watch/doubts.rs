//! Saves that only look finished, and names that only look like one checkpoint.

use std::time::Duration;

use ckptsync_watch::{Rules, TrainerState};

use crate::desk::{Desk, NOTHING};

fn after_saving(names: &[&str]) -> Desk {
    let mut desk = Desk::new();
    names.iter().for_each(|name| desk.save(name));
    assert_eq!(desk.wait().len(), 1, "{names:?}");
    desk
}

#[test]
#[cfg(target_os = "linux")]
fn time_spent_open_is_not_quiet() {
    let mut desk = Desk::new();
    desk.write("checkpoint_20.pkl", "half");
    let mut options = std::fs::File::options();
    let open = options.append(true).open(desk.path("checkpoint_20.pkl"));
    assert_eq!(desk.wait(), NOTHING);
    drop(open.unwrap());
    assert_eq!(desk.poll(), NOTHING);
    assert_eq!(desk.wait(), ["checkpoint_20.pkl"]);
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
        let (mut in_turn, mut at_once) = (Desk::new(), Desk::new());
        for name in names {
            in_turn.save(name);
            assert_eq!(in_turn.poll(), [name]);
            at_once.save(name);
        }
        assert_eq!(at_once.poll(), names);
    }
}

#[test]
fn ranks_shards_and_unlike_names_with_one_step_stay_together() {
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
        let mut desk = Desk::with(Rules::default().with_marker("DONE").unwrap());
        let (weights, marker) = (format!("{folder}weights.bin"), format!("{folder}DONE"));
        desk.write(&weights, "first");
        desk.wait();
        let optimizer = format!("{folder}optimizer.bin");
        desk.write(&optimizer, "first");
        desk.write(&marker, "");
        assert_eq!(desk.poll().len(), 1);
        desk.write(&weights, "sec");
        assert_eq!(desk.wait(), NOTHING);
        desk.remove(&marker);
        assert_eq!(desk.wait(), NOTHING);
        desk.write(&weights, "second");
        desk.write(&optimizer, "second");
        desk.write(&marker, "");
        assert_eq!(desk.poll().len(), 1);
        assert_eq!(desk.held(&weights), b"second");
    }
}

#[test]
fn an_exit_on_request_vouches_only_for_a_save_that_lacks_nothing() {
    for is_clean in [true, false] {
        let trainer = TrainerState::Terminated { is_clean };
        let mut desk = Desk::new();
        desk.write("step_1/model.pkl", [1; 1000]);
        desk.write("step_1/optimizer.pkl", [1; 1000]);
        assert_eq!(desk.wait(), ["step_1"]);
        desk.write("step_2/model.pkl", [2; 1000]);
        assert_eq!(desk.poll_as(trainer), NOTHING);
        desk.write("step_2/optimizer.pkl", [2; 500]);
        assert_eq!(desk.poll_as(trainer), NOTHING);
        desk.write("step_2/optimizer.pkl", [2; 1000]);
        assert_eq!(desk.poll_as(trainer), ["step_2"]);
    }
}

#[test]
fn a_successor_excuses_lacking_weights_only_if_it_settles_without_them_too() {
    let mut desk = after_saving(&["step_1/model.pt", "step_1/optimizer.pt"]);
    desk.save_unreported("step_2/", &["model.pt"]);
    desk.save("step_3/model.pt");
    assert_eq!(desk.poll(), NOTHING);
    desk.save("step_3/optimizer.pt");
    assert_eq!(desk.wait(), ["step_3"]);
    desk.save_unreported("", &["step_4/model.pt", "step_5/model.pt"]);
    desk.save("step_6/model.pt");
    assert_eq!(desk.wait(), ["step_4", "step_5", "step_6"]);
}

#[test]
fn a_pause_between_two_fixed_names_does_not_mix_two_saves() {
    for second in ["optimizer.pt", "state.json"] {
        let mut desk = after_saving(&["model.pt", second]);
        desk.save_unreported("", &["model.pt"]);
        desk.save(second);
        assert_eq!(desk.poll(), ["model.pt"]);
        assert_eq!(desk.held_files(), ["model.pt", second]);
    }
}

#[test]
fn a_constant_file_holds_back_only_the_first_rewrite_of_an_unknown_format() {
    let mut desk = Desk::new();
    desk.save("pretrained.pt");
    desk.write("model.pkl", "1");
    assert_eq!(desk.wait(), ["model.pkl"]);
    desk.write("model.pkl", "2");
    assert_eq!(desk.wait(), NOTHING);
    desk.write("model.pkl", "3");
    assert_eq!(desk.wait(), ["model.pkl"]);
}

#[test]
fn a_best_copy_of_an_earlier_checkpoint_goes_with_the_newest() {
    for (newest, copy, name) in [
        ("step_30/a.pt", "best-step_10/a.pt", "step_30"),
        ("model_30.pt", "best_model_10.pt", "model_30.pt"),
    ] {
        let mut desk = after_saving(&[newest]);
        desk.save(copy);
        assert_eq!(desk.wait(), [format!("{name} gets {copy}")]);
    }
}

#[test]
fn a_file_that_is_renamed_over_its_like_needs_no_quiet() {
    let mut desk = Desk::new();
    for (bytes, is_reported) in [("111", false), ("222", true), ("3", false)] {
        desk.write("weights.tmp", bytes);
        desk.rename("weights.tmp", "weights.bin");
        desk.now += Duration::from_secs(1);
        assert_eq!(desk.poll() == ["weights.bin"], is_reported, "{bytes}");
    }
}

#[test]
fn a_lone_folder_that_borrows_a_frameworks_name_is_finished_by_a_clean_exit() {
    let mut desk = Desk::new();
    desk.save_unreported("checkpoint-100/", &["config.json", "model.safetensors"]);
    assert_eq!(
        desk.poll_as(TrainerState::Terminated { is_clean: true }),
        NOTHING
    );
    assert_eq!(desk.poll_as(TrainerState::Succeeded), ["checkpoint-100"]);
}

#[test]
fn a_numbered_models_folder_is_a_checkpoint_unless_it_holds_some() {
    assert_eq!(
        after_saving(&["model_1/state"]).last().name.as_str(),
        "model_1"
    );
    let mut desk = Desk::new();
    for name in ["model_1/step_10", "model_1/step_20"] {
        desk.save(&format!("{name}/model.pt"));
        assert_eq!(desk.wait(), [name]);
    }
}

#[test]
fn the_marker_holds_back_the_first_save_of_a_fixed_name() {
    for (weights, marker) in [
        ("weights.bin", "DONE"),
        ("last.ckpt", "DONE"),
        ("best/a.pt", "best/DONE"),
    ] {
        let mut desk = Desk::with(Rules::default().with_marker("DONE").unwrap());
        desk.save_unreported("", &[weights]);
        assert_eq!(
            desk.poll_as(TrainerState::Terminated { is_clean: true }),
            NOTHING
        );
        desk.write(marker, "");
        assert_eq!(desk.poll().len(), 1, "{weights}");
        assert!(desk.held_files().contains(&marker));
    }
}

#[test]
fn an_export_does_without_the_marker_once_another_save_has_it_or_the_trainer_succeeds() {
    let mut desk = Desk::with(Rules::default().with_marker("DONE").unwrap());
    desk.save_unreported("", &["best/a.pt", "pretrained.pt", "step_1/a.pt"]);
    desk.write("step_1/DONE", "");
    assert_eq!(desk.poll(), ["step_1 + best/a.pt pretrained.pt"]);
    desk.save_unreported("", &["final/a.pt"]);
    assert_eq!(
        desk.poll_as(TrainerState::Succeeded),
        ["step_1 gets final/a.pt"]
    );
}

#[test]
fn a_numbered_folder_of_pictures_is_not_resumed_from_beside_a_fixed_name() {
    let mut desk = after_saving(&["last.pt"]);
    desk.save_unreported("grids/", &["step_1/a.png", "step_2/a.png"]);
}
