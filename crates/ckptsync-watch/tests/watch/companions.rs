//! Fixed names and pointers.

use std::fs;

use ckptsync_watch::{Event, TrainerState};

use crate::desk::{Desk, NOTHING};
use crate::samples::torch;

#[test]
fn a_checkpoint_gets_the_last_whole_version_of_a_half_written_companion() {
    let mut desk = Desk::new();
    desk.save("step=1.ckpt");
    desk.write("last.ckpt", torch("1"));
    assert_eq!(desk.poll(), ["step=1.ckpt + last.ckpt"]);
    desk.save("step=2.ckpt");
    desk.write("last.ckpt", &torch("2")[..40]);
    assert_eq!(desk.poll(), ["step=2.ckpt + last.ckpt"]);
    assert_eq!(desk.held("last.ckpt"), torch("1"));
    desk.write("last.ckpt", torch("2"));
    assert_eq!(desk.poll(), ["step=2.ckpt gets last.ckpt"]);
    assert_eq!(desk.held("last.ckpt"), torch("2"));
}

#[test]
fn a_rewrite_whose_mtime_is_put_back_is_noticed() {
    let mut desk = Desk::new();
    desk.write("last.ckpt", torch("1"));
    assert_eq!(desk.poll(), ["last.ckpt"]);
    let look = || ckptsync_tree::Stamp::of(&fs::metadata(desk.path("last.ckpt")).unwrap());
    let before = look();
    while look().ctime_ns == before.ctime_ns {
        desk.write("last.ckpt", torch("2"));
        ckptsync_tree::set_mtime(&desk.path("last.ckpt"), before.mtime_ns).unwrap();
    }
    assert_eq!(desk.poll(), ["last.ckpt"]);
    assert_eq!(desk.held("last.ckpt"), torch("2"));
}

#[test]
fn a_link_resolves_inside_its_commit_whether_it_lags_or_leads() {
    let mut desk = Desk::new();
    desk.save("step=1.ckpt");
    desk.link("last.ckpt", desk.path("step=1.ckpt").to_str().unwrap());
    assert_eq!(desk.poll(), ["step=1.ckpt + last.ckpt"]);
    desk.remove("step=1.ckpt");
    assert_eq!(desk.held("last.ckpt"), torch("step=1.ckpt"));
    desk.save("step=2.ckpt");
    assert_eq!(desk.poll(), ["step=2.ckpt + last.ckpt"]);
    assert_eq!(desk.held("last.ckpt"), torch("step=2.ckpt"));
    desk.link("last.ckpt", "step=3.ckpt");
    assert_eq!(desk.wait(), NOTHING);
}

#[test]
fn a_pointer_that_moved_on_between_two_polls_names_each_checkpoint_in_its_commit() {
    let mut desk = Desk::new();
    desk.save("global_step200/mp_rank_00_model_states.pt");
    desk.save("global_step300/mp_rank_00_model_states.pt");
    desk.write("latest", "global_step300\n");
    assert_eq!(
        desk.poll(),
        ["global_step200 + latest", "global_step300 + latest"]
    );
    let first = fs::read(desk.snapshots[0].root().join("latest")).unwrap();
    assert_eq!(first, b"global_step200\n");
}

#[test]
fn a_best_link_names_the_checkpoint_that_must_come_back_too() {
    let mut desk = Desk::new();
    desk.save("model_1.pt");
    desk.link("best.pt", "model_1.pt");
    assert_eq!(desk.poll(), ["model_1.pt + best.pt"]);
    desk.save("model_2.pt");
    assert_eq!(desk.poll(), ["model_2.pt + best.pt"]);
    assert_eq!(
        desk.last().scores.best.as_ref().unwrap().as_str(),
        "model_1.pt"
    );
}

#[test]
fn the_final_model_revises_the_newest_checkpoint_once_all_its_shards_are_there() {
    let mut desk = Desk::new();
    desk.save_hf(9);
    assert_eq!(desk.poll(), ["checkpoint-9"]);
    desk.save_unreported(
        "",
        &[
            "train.log",
            "config.json",
            "model-00001-of-00002.safetensors",
        ],
    );
    desk.save("model-00002-of-00002.safetensors");
    let expected = "checkpoint-9 gets config.json model-00001-of-00002.safetensors model-00002-of-00002.safetensors";
    assert_eq!(desk.poll(), [expected]);
    desk.save("tokenizer.json");
    assert_eq!(desk.poll(), ["checkpoint-9 gets tokenizer.json"]);
}

#[test]
fn two_fixed_names_of_one_save_are_never_taken_from_different_saves() {
    let mut desk = Desk::new();
    desk.save("model.pt");
    desk.save("optimizer.pt");
    assert_eq!(desk.poll(), ["model.pt"]);
    desk.save("model.pt");
    assert_eq!(desk.poll(), NOTHING);
    assert_eq!(desk.poll_as(TrainerState::Stopped), NOTHING);
    desk.save("optimizer.pt");
    desk.save("model.pt");
    assert_eq!(desk.poll(), NOTHING, "the next save has begun");
    desk.save("optimizer.pt");
    assert_eq!(desk.poll(), ["model.pt"]);
}

#[test]
fn a_file_that_is_never_rewritten_does_not_hold_back_one_that_always_is() {
    let mut desk = Desk::new();
    desk.save("pretrained.pt");
    desk.save("model.pt");
    assert_eq!(desk.poll(), ["model.pt"]);
    desk.save("model.pt");
    assert_eq!(desk.poll(), NOTHING);
    for _ in 0..2 {
        desk.save("model.pt");
        assert_eq!(desk.poll(), ["model.pt"]);
    }
}

#[test]
fn among_fixed_names_the_last_is_the_checkpoint_and_the_best_its_companion() {
    let mut desk = Desk::new();
    desk.save("weights/last.pt");
    desk.save("weights/best.pt");
    assert_eq!(desk.poll(), ["weights/last.pt + weights/best.pt"]);
    desk.save("weights/best.pt");
    assert_eq!(desk.poll(), ["weights/last.pt gets weights/best.pt"]);
}

#[test]
fn a_companion_that_is_replaced_under_another_name_leaves_the_commit() {
    let mut desk = Desk::new();
    desk.save("step_1.pt");
    desk.save("best_0.8.pt");
    assert_eq!(desk.poll(), ["step_1.pt + best_0.8.pt"]);
    desk.remove("best_0.8.pt");
    desk.save("best_0.9.pt");
    assert_eq!(desk.poll(), ["step_1.pt gets best_0.9.pt"]);
    assert_eq!(desk.last().dropped[0].as_str(), "best_0.8.pt");

    let revision = desk.snapshots.pop().unwrap();
    desk.snapshots[0].apply_revision(&revision).unwrap();
    drop(revision);
    assert_eq!(desk.last().companions.len(), 1);
    assert_eq!(desk.held("best_0.9.pt"), torch("best_0.9.pt"));
}

#[test]
fn the_companions_of_a_lost_checkpoint_go_with_the_one_before() {
    let mut desk = Desk::new();
    desk.save("step_1.pt");
    assert_eq!(desk.poll(), ["step_1.pt"]);
    desk.save("step_2.pt");
    desk.save("final.pt");
    let events = desk.watcher.poll_all(TrainerState::Running, desk.now);
    let [Event::Finished(serial, _)] = &events[..] else {
        panic!("{events:?}");
    };
    desk.watcher.mark_not_stored(*serial);
    assert_eq!(desk.poll(), ["step_1.pt gets final.pt"]);
}

#[test]
fn a_revision_that_cannot_be_held_is_owed_until_it_can() {
    let mut desk = Desk::new();
    desk.save("step=1.ckpt");
    assert_eq!(desk.poll(), ["step=1.ckpt"]);
    desk.rename("../holds", "../away");
    desk.write("../holds", "no folder");
    desk.link("last.ckpt", "step=1.ckpt");
    assert_eq!(desk.poll(), NOTHING);
    assert!(desk.watcher.has_unreported_companions());
    desk.remove("../holds");
    desk.rename("../away", "../holds");
    assert_eq!(desk.poll(), ["step=1.ckpt gets last.ckpt"]);
    assert!(!desk.watcher.has_unreported_companions());
}
