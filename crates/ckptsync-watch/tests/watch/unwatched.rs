//! Checkpoints under temporary names, and in places that are not watched.

use std::fs;

use ckptsync_tree::Globs;
use ckptsync_watch::{Rules, TrainerState};

use crate::watched_dir::{NOTHING, WatchedDir};

fn missed(dir: &mut WatchedDir, trainer: TrainerState) -> Option<String> {
    dir.poll_as(trainer);
    let missed = dir.watcher.unwatched_paths(trainer).search()?;
    Some(missed.path.to_string_lossy().into_owned())
}

fn with_link(rules: Rules, name: &str) -> WatchedDir {
    let dir = WatchedDir::with(rules);
    fs::create_dir(dir.path("../big")).unwrap();
    dir.link(name, "../big");
    dir
}

#[test]
fn a_run_in_a_folder_with_a_temporary_name_is_stored() {
    let mut dir = WatchedDir::new();
    dir.save("tmp_trainer/checkpoint-5/model.safetensors");
    dir.save("tmp_trainer/checkpoint-5/trainer_state.json");
    assert_eq!(dir.poll(), ["tmp_trainer/checkpoint-5"]);

    let mut dir = WatchedDir::new();
    dir.save("tmp_run/step_1.pt");
    assert_eq!(dir.poll(), NOTHING);
    assert_eq!(dir.wait(), ["tmp_run/step_1.pt"]);
    dir.save("tmp_run/step_2.pt");
    assert_eq!(dir.poll(), ["tmp_run/step_2.pt"]);
}

#[test]
fn a_save_that_is_staged_in_a_temporary_folder_counts_once_it_is_renamed() {
    let mut dir = WatchedDir::new();
    dir.save("tmp_dir/model.pt");
    assert_eq!(dir.poll(), NOTHING);
    for name in ["step_1", "step_2"] {
        dir.save("tmp_dir/optimizer.pt");
        dir.rename("tmp_dir", name);
        assert_eq!(dir.wait(), [name]);
        dir.save_unreported("tmp_dir/", &["model.pt"]);
    }
}

#[test]
fn a_save_behind_a_link_is_reported_as_missed_even_beside_other_checkpoints() {
    for (link, file, expected) in [
        ("saves", "saves/deep/step_2.pt", "saves/deep/step_2.pt"),
        ("saves", "saves/step_2/model.pt", "saves/step_2"),
        ("step_2", "step_2/model.pt", "step_2/model.pt"),
        ("latest", "latest/model.pt", "latest/model.pt"),
    ] {
        let mut dir = with_link(Rules::default(), link);
        dir.save("step_1.pt");
        assert_eq!(missed(&mut dir, TrainerState::Running), None);
        dir.save(file);
        assert_eq!(missed(&mut dir, TrainerState::Running).unwrap(), expected);
    }
    let mut dir = WatchedDir::new();
    dir.link("last.pt", "../elsewhere.pt");
    dir.save("last.pt");
    assert_eq!(missed(&mut dir, TrainerState::Running).unwrap(), "last.pt");
}

#[test]
fn nothing_is_reported_for_links_to_data_links_to_dir_or_excluded_links() {
    let rules = Rules::default().with_excludes(Globs::new("--exclude", &["teacher"]).unwrap());
    let mut dir = with_link(rules, "data");
    fs::create_dir(dir.path("../teacher")).unwrap();
    for (link, target) in [
        ("teacher", "../teacher"),
        ("up", ".."),
        ("alias", "real"),
        ("loop", "loop"),
    ] {
        dir.link(link, target);
    }
    for file in [
        "data/step_1/a.png",
        "data/train.bin",
        "teacher/step_1.pt",
        "real/step_1.pt",
    ] {
        dir.save(file);
    }
    assert_eq!(missed(&mut dir, TrainerState::Succeeded), None);
}

#[test]
fn a_staging_name_is_reported_as_missed_only_if_it_is_the_trainers_last_save() {
    for file in [
        "tmp-checkpoint-2/model.safetensors",
        "tmp_ckpt/step_2.pt",
        "tmp_model.pt",
    ] {
        let mut dir = WatchedDir::new();
        dir.save(file);
        assert_eq!(missed(&mut dir, TrainerState::Running), None);
        assert_eq!(missed(&mut dir, TrainerState::Succeeded).unwrap(), file);
    }
    let mut dir = WatchedDir::new();
    dir.save("tmp-checkpoint-2/model.safetensors");
    dir.save_hf(3);
    dir.save("tmp_model.pt");
    assert_eq!(missed(&mut dir, TrainerState::Succeeded), None);
}

#[test]
fn a_name_that_cannot_be_stored_is_reported_as_missed() {
    let mut dir = WatchedDir::new();
    dir.save("a\tb/step_1.pt");
    assert_eq!(
        missed(&mut dir, TrainerState::Running).unwrap(),
        "a\tb/step_1.pt"
    );
}
