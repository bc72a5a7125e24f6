//! Checkpoints that no known framework wrote, the user's rules, and polls that do not check every
//! file.

use std::time::Duration;

use ckptsync_tree::Globs;
use ckptsync_watch::{Rules, TrainerState, other_files};

use crate::watched_dir::{NOTHING, WatchedDir};

fn mirrored(dir: &WatchedDir, rules: &Rules) -> Vec<String> {
    let files = other_files(&dir.path(""), rules).complete().unwrap();
    files.iter().map(|file| file.path.to_string()).collect()
}

#[test]
fn siblings_with_one_number_are_one_checkpoint() {
    let mut dir = WatchedDir::new();
    dir.save("optim_40.pt");
    dir.save("model_40.pt");
    dir.write("meta_40.json", r#"{"loss": 0.5}"#);
    assert_eq!(dir.poll(), ["model_40.pt"]);
    assert_eq!(
        dir.held_files(),
        ["meta_40.json", "model_40.pt", "optim_40.pt"]
    );
    assert_eq!(dir.last().scores.metrics["loss"], 0.5);
    dir.save_unreported("", &["model_50.pt", "optim_50.pt"]);
    dir.save("meta_50.json");
    assert_eq!(dir.poll(), ["model_50.pt"]);
}

#[test]
fn checkpoints_with_one_mtime_are_reported_in_the_order_of_their_steps() {
    let mut dir = WatchedDir::new();
    let names = [400, 600, 800, 1000].map(|step| format!("step_{step}.pt"));
    for name in names.iter().rev() {
        dir.save(name);
        ckptsync_tree::set_mtime(&dir.path(name), 1).unwrap();
    }
    assert_eq!(dir.poll(), names);
}

#[test]
fn quiet_is_evidence_only_while_the_trainer_runs() {
    let mut dir = WatchedDir::new();
    dir.save("step_1/state");
    assert_eq!(dir.poll(), NOTHING);
    dir.now += Duration::from_secs(5);
    assert_eq!(dir.poll_as(TrainerState::Stopped), NOTHING);
    assert_eq!(dir.poll(), ["step_1"]);
}

#[test]
fn metrics_that_come_or_change_later_revise_their_own_checkpoint() {
    let mut dir = WatchedDir::new();
    dir.save_hf(1);
    dir.save_hf(2);
    assert_eq!(dir.poll(), ["checkpoint-1", "checkpoint-2"]);
    for accuracy in [0.5, 0.75] {
        dir.write(
            "checkpoint-1/metrics.json",
            format!(r#"{{"accuracy": {accuracy}}}"#),
        );
        assert_eq!(dir.poll(), ["checkpoint-1 gets checkpoint-1/metrics.json"]);
        assert_eq!(dir.last().scores.metrics["accuracy"], accuracy);
    }
    dir.save_hf(3);
    assert_eq!(
        dir.poll(),
        ["checkpoint-3"],
        "it does not need the file that was added late"
    );
}

#[test]
fn an_empty_json_file_delays_a_marked_checkpoint_but_does_not_block_it() {
    let mut dir = WatchedDir::new();
    dir.write("checkpoint-1/notes.json", "");
    dir.save_hf(1);
    assert_eq!(dir.poll(), NOTHING);
    assert_eq!(dir.wait(), ["checkpoint-1"]);
}

#[test]
fn numbered_results_never_take_the_place_of_a_checkpoint() {
    let mut dir = WatchedDir::new();
    dir.save_hf(1);
    assert_eq!(dir.poll(), ["checkpoint-1"]);
    dir.save_unreported(
        "",
        &[
            "samples/step_1/a.png",
            "eval_epoch_1/scores.json",
            "grids/step_1/a.png",
        ],
    );
    assert_eq!(
        mirrored(&dir, &Rules::default()),
        ["eval_epoch_1/scores.json", "samples/step_1/a.png"]
    );
    dir.save("results/step_2/model.pt");
    assert_eq!(dir.wait(), ["results/step_2"]);
}

#[test]
fn a_pattern_and_a_marker_cover_any_layout() {
    let rules = Rules::default().with_patterns(&["snap*"]).unwrap();
    let mut dir = WatchedDir::with(rules.with_marker("DONE").unwrap());
    dir.save_unreported("deep/snap7/", &["a.dat", "b.pt"]);
    dir.save_unreported("deep/snap8/", &["a.dat"]);
    assert_eq!(dir.poll_as(TrainerState::Succeeded), NOTHING);
    dir.write("deep/snap7/DONE", "");
    assert_eq!(dir.poll(), ["deep/snap7"]);
    assert_eq!(dir.last().step, Some(7));
}

#[test]
fn a_malformed_pattern_or_marker_is_refused() {
    for glob in ["a[", "", "/absolute/*"] {
        let error = Rules::default().with_patterns(&[glob]).unwrap_err();
        assert!(error.to_string().contains("--pattern"), "{error}");
    }
    assert!(Rules::default().with_marker("../DONE").is_err());
}

#[test]
fn the_other_files_hold_no_checkpoint_pointer_or_staging_name() {
    let rules = Rules::default().with_excludes(Globs::new("--exclude", &["wandb"]).unwrap());
    let dir = WatchedDir::with(rules.clone());
    dir.save_hf(1);
    for path in [
        "runs/a/events",
        "train.log",
        "last.pt",
        "latest",
        "tmp-checkpoint-2/x",
        "wandb/x",
        "a.tmp",
    ] {
        dir.save(path);
    }
    assert_eq!(mirrored(&dir, &rules), ["runs/a/events", "train.log"]);
}

/// Calls `Watcher::poll` until something is reported. Returns the number of calls, and the report.
fn polls_until_reported(dir: &mut WatchedDir) -> (usize, Vec<String>) {
    for polls in 1..100 {
        dir.now += Duration::from_millis(100);
        let events = dir.watcher.poll(TrainerState::Running, dir.now);
        let lines: Vec<_> = events
            .into_iter()
            .filter_map(|event| dir.record(event))
            .collect();
        if !lines.is_empty() {
            return (polls, lines);
        }
    }
    panic!("nothing was reported");
}

#[test]
fn among_many_old_checkpoints_a_new_one_is_found_at_once_and_a_late_file_eventually() {
    let mut dir = WatchedDir::new();
    for step in 100..300 {
        dir.save_hf(step);
        dir.save(&format!("runs/{step}x/events"));
    }
    assert_eq!(dir.poll().len(), 200);
    dir.now += Duration::from_secs(60);
    assert!(dir.watcher.poll(TrainerState::Running, dir.now).is_empty());

    dir.save_hf(300);
    assert_eq!(
        polls_until_reported(&mut dir),
        (1, vec!["checkpoint-300".into()])
    );
    dir.save("checkpoint-290/ema.pt");
    let (polls, lines) = polls_until_reported(&mut dir);
    assert_eq!(lines, ["checkpoint-290 gets checkpoint-290/ema.pt"]);
    assert!(
        polls > 1,
        "not every old checkpoint is looked at in every poll"
    );
}

#[test]
fn a_file_that_only_the_best_steps_have_is_not_waited_for() {
    let mut dir = WatchedDir::new();
    dir.save("model_1.pt");
    dir.save("best_model_1.pt");
    assert_eq!(dir.poll(), ["model_1.pt + best_model_1.pt"]);
    dir.save("model_2_nan.pt");
    assert_eq!(dir.poll(), ["model_2_nan.pt + best_model_1.pt"]);
}

#[test]
fn a_folder_called_best_or_last_is_a_companion_unless_it_keeps_numbered_checkpoints() {
    let mut dir = WatchedDir::new();
    dir.save("best/epoch=1-step=5.ckpt");
    dir.save("runs/latest/events");
    assert_eq!(dir.wait(), ["best/epoch=1-step=5.ckpt"]);
    dir.save("last/model.pt");
    dir.save("last/state");
    assert_eq!(
        dir.wait(),
        ["best/epoch=1-step=5.ckpt gets last/model.pt last/state"]
    );
}
