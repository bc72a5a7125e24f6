//! Fixed names and pointers.

use std::fs;

use ckptsync_watch::{Event, TrainerState};

use crate::samples::torch;
use crate::watched_dir::{NOTHING, WatchedDir};

#[test]
fn a_checkpoint_gets_the_last_whole_version_of_a_half_written_companion() {
    let mut dir = WatchedDir::new();
    dir.save("step=1.ckpt");
    dir.write("last.ckpt", torch("1"));
    assert_eq!(dir.poll(), ["step=1.ckpt + last.ckpt"]);
    dir.save("step=2.ckpt");
    dir.write("last.ckpt", &torch("2")[..40]);
    assert_eq!(dir.poll(), ["step=2.ckpt + last.ckpt"]);
    assert_eq!(dir.held("last.ckpt"), torch("1"));
    dir.write("last.ckpt", torch("2"));
    assert_eq!(dir.poll(), ["step=2.ckpt gets last.ckpt"]);
    assert_eq!(dir.held("last.ckpt"), torch("2"));
}

#[test]
fn a_rewrite_whose_mtime_is_put_back_is_noticed() {
    let mut dir = WatchedDir::new();
    dir.write("last.ckpt", torch("1"));
    assert_eq!(dir.poll(), ["last.ckpt"]);
    let look = || ckptsync_tree::Stamp::of(&fs::metadata(dir.path("last.ckpt")).unwrap());
    let before = look();
    while look().ctime_ns == before.ctime_ns {
        dir.write("last.ckpt", torch("2"));
        ckptsync_tree::set_mtime(&dir.path("last.ckpt"), before.mtime_ns).unwrap();
    }
    assert_eq!(dir.poll(), ["last.ckpt"]);
    assert_eq!(dir.held("last.ckpt"), torch("2"));
}

#[test]
fn a_committed_link_names_its_own_checkpoint_wherever_the_trainer_has_pointed_it() {
    let mut dir = WatchedDir::new();
    dir.save("step=1.ckpt");
    dir.link("last.ckpt", dir.path("step=1.ckpt").to_str().unwrap());
    assert_eq!(dir.poll(), ["step=1.ckpt + last.ckpt"]);
    dir.remove("step=1.ckpt");
    assert_eq!(dir.held("last.ckpt"), torch("step=1.ckpt"));
    dir.save("step=2.ckpt");
    assert_eq!(dir.poll(), ["step=2.ckpt + last.ckpt"]);
    assert_eq!(dir.held("last.ckpt"), torch("step=2.ckpt"));
    dir.link("last.ckpt", "step=3.ckpt");
    assert_eq!(dir.wait(), NOTHING);
}

#[test]
fn a_pointer_that_moved_on_between_two_polls_names_each_checkpoint_in_its_commit() {
    let mut dir = WatchedDir::new();
    dir.save("global_step200/mp_rank_00_model_states.pt");
    dir.save("global_step300/mp_rank_00_model_states.pt");
    dir.write("latest", "global_step300\n");
    assert_eq!(
        dir.poll(),
        ["global_step200 + latest", "global_step300 + latest"]
    );
    let first = fs::read(dir.checkpoints[0].root().join("latest")).unwrap();
    assert_eq!(first, b"global_step200\n");
}

#[test]
fn a_best_link_marks_its_target_as_the_best_checkpoint() {
    let mut dir = WatchedDir::new();
    dir.save("model_1.pt");
    dir.link("best.pt", "model_1.pt");
    assert_eq!(dir.poll(), ["model_1.pt + best.pt"]);
    dir.save("model_2.pt");
    assert_eq!(dir.poll(), ["model_2.pt + best.pt"]);
    assert_eq!(
        dir.last().scores.best.as_ref().unwrap().as_str(),
        "model_1.pt"
    );
}

#[test]
fn the_final_model_revises_the_newest_checkpoint_once_all_its_shards_are_there() {
    let mut dir = WatchedDir::new();
    dir.save_hf(9);
    assert_eq!(dir.poll(), ["checkpoint-9"]);
    dir.save_unreported(
        "",
        &[
            "train.log",
            "config.json",
            "model-00001-of-00002.safetensors",
        ],
    );
    dir.save("model-00002-of-00002.safetensors");
    let expected = "checkpoint-9 gets config.json model-00001-of-00002.safetensors model-00002-of-00002.safetensors";
    assert_eq!(dir.poll(), [expected]);
    dir.save("tokenizer.json");
    assert_eq!(dir.poll(), ["checkpoint-9 gets tokenizer.json"]);
}

#[test]
fn two_fixed_names_of_one_save_are_never_taken_from_different_saves() {
    let mut dir = WatchedDir::new();
    dir.save("model.pt");
    dir.save("optimizer.pt");
    assert_eq!(dir.poll(), ["model.pt"]);
    dir.save("model.pt");
    assert_eq!(dir.poll(), NOTHING);
    assert_eq!(dir.poll_as(TrainerState::Stopped), NOTHING);
    dir.save("optimizer.pt");
    dir.save("model.pt");
    assert_eq!(dir.poll(), NOTHING, "the next save has begun");
    dir.save("optimizer.pt");
    assert_eq!(dir.poll(), ["model.pt"]);
}

#[test]
fn a_file_that_is_never_rewritten_does_not_block_one_that_always_is() {
    let mut dir = WatchedDir::new();
    dir.save("pretrained.pt");
    dir.save("model.pt");
    assert_eq!(dir.poll(), ["model.pt"]);
    dir.save("model.pt");
    assert_eq!(dir.poll(), NOTHING);
    for _ in 0..2 {
        dir.save("model.pt");
        assert_eq!(dir.poll(), ["model.pt"]);
    }
}

#[test]
fn among_fixed_names_the_last_is_the_checkpoint_and_the_best_its_companion() {
    let mut dir = WatchedDir::new();
    dir.save("weights/last.pt");
    dir.save("weights/best.pt");
    assert_eq!(dir.poll(), ["weights/last.pt + weights/best.pt"]);
    dir.save("weights/best.pt");
    assert_eq!(dir.poll(), ["weights/last.pt gets weights/best.pt"]);
}

#[test]
fn a_companion_that_is_replaced_under_another_name_leaves_the_commit() {
    let mut dir = WatchedDir::new();
    dir.save("step_1.pt");
    dir.save("best_0.8.pt");
    assert_eq!(dir.poll(), ["step_1.pt + best_0.8.pt"]);
    dir.remove("best_0.8.pt");
    dir.save("best_0.9.pt");
    assert_eq!(dir.poll(), ["step_1.pt gets best_0.9.pt"]);
    assert_eq!(dir.last().dropped[0].as_str(), "best_0.8.pt");

    let revision = dir.checkpoints.pop().unwrap();
    dir.checkpoints[0].apply_revision(&revision).unwrap();
    drop(revision);
    assert_eq!(dir.last().companions.len(), 1);
    assert_eq!(dir.held("best_0.9.pt"), torch("best_0.9.pt"));
}

#[test]
fn the_companions_of_a_checkpoint_that_is_not_stored_revise_the_previous_one() {
    let mut dir = WatchedDir::new();
    dir.save("step_1.pt");
    assert_eq!(dir.poll(), ["step_1.pt"]);
    dir.save("step_2.pt");
    dir.save("final.pt");
    let events = dir.watcher.poll_all(TrainerState::Running, dir.now);
    let [Event::Finished(serial, _)] = &events[..] else {
        panic!("{events:?}");
    };
    dir.watcher.mark_not_stored(*serial);
    assert_eq!(dir.poll(), ["step_1.pt gets final.pt"]);
}

#[test]
fn a_revision_that_cannot_be_held_is_retried_until_it_can() {
    let mut dir = WatchedDir::new();
    dir.save("step=1.ckpt");
    assert_eq!(dir.poll(), ["step=1.ckpt"]);
    dir.rename("../holds", "../away");
    dir.write("../holds", "no folder");
    dir.link("last.ckpt", "step=1.ckpt");
    assert_eq!(dir.poll(), NOTHING);
    assert!(dir.watcher.has_unreported_companions());
    dir.remove("../holds");
    dir.rename("../away", "../holds");
    assert_eq!(dir.poll(), ["step=1.ckpt gets last.ckpt"]);
    assert!(!dir.watcher.has_unreported_companions());
}
