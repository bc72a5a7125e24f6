//! Names with more than one number, and numbers that are spread over a path.

use ckptsync_core::Key;
use ckptsync_watch::{Rules, Stored, TrainerState, scan};

use crate::watched_dir::{NOTHING, WatchedDir};

/// For each pair, saves the file and expects a checkpoint with the given name. The order must be
/// the same whether the files are found one by one or all at once.
fn expect_in_order(saves: &[(&str, &str)]) {
    let (mut in_turn, mut at_once) = (WatchedDir::new(), WatchedDir::new());
    for (file, name) in saves {
        in_turn.save(file);
        assert_eq!(in_turn.wait(), [*name]);
        at_once.save(file);
    }
    let names: Vec<_> = saves.iter().map(|(_, name)| *name).collect();
    assert_eq!(at_once.wait(), names);
    let found = scan(
        &at_once.path(""),
        &Rules::default(),
        TrainerState::Unwatched,
        &Stored::default(),
    );
    for pair in found.checkpoints.windows(2) {
        assert_eq!(
            pair[1].is_further_than(&pair[0].name, pair[0].step),
            Some(true)
        );
    }
}

#[test]
fn a_small_round_number_after_the_step_counts_saves() {
    let names = [
        "ckpt_1_10.pt",
        "ckpt_1_20.pt",
        "ckpt_1_100.pt",
        "ckpt_2_10.pt",
    ];
    expect_in_order(&names.map(|name| (name, name)));
}

#[test]
fn deleting_a_save_with_a_counter_does_not_report_the_next_one_again() {
    let mut dir = WatchedDir::new();
    dir.save("ckpt_1_10.pt");
    dir.save("ckpt_1_20.pt");
    assert_eq!(dir.poll().len(), 2);
    dir.remove("ckpt_1_10.pt");
    assert_eq!(dir.wait(), NOTHING);
}

#[test]
fn ranks_stay_together_even_if_the_round_ones_are_written_first() {
    let mut dir = WatchedDir::new();
    (0..12).for_each(|rank| dir.save(&format!("model_40_{rank}.pt")));
    assert_eq!(dir.poll(), ["model_40_0.pt"]);
    for rank in [10, 5, 0, 1, 2, 3, 4, 6, 7, 8, 9] {
        dir.save(&format!("model_50_{rank}.pt"));
        assert_eq!(dir.poll(), NOTHING, "{rank}");
    }
    dir.save("model_50_11.pt");
    assert_eq!(dir.poll(), ["model_50_0.pt"]);
    assert_eq!(dir.held_files().len(), 12);
}

#[test]
fn the_steps_in_an_epochs_folder_are_the_checkpoints() {
    expect_in_order(&[
        ("epoch_1/step_100/model.pt", "epoch_1/step_100"),
        ("epoch_1/step_200/model.pt", "epoch_1/step_200"),
        ("epoch_2/step_100/model.pt", "epoch_2/step_100"),
    ]);
    let names = [
        "epoch_9/step_100.pt",
        "epoch_9/step_200.pt",
        "epoch_10/step_100.pt",
    ];
    expect_in_order(&names.map(|name| (name, name)));
}

#[test]
fn an_epochs_first_step_must_have_the_same_files_as_the_previous_epochs_last() {
    let mut dir = WatchedDir::new();
    dir.save("epoch_1/step_100/model.pt");
    dir.save("epoch_1/step_100/optimizer.pt");
    assert_eq!(dir.wait(), ["epoch_1/step_100"]);
    dir.save_unreported("epoch_2/step_100/", &["model.pt"]);
    dir.save("epoch_2/step_100/optimizer.pt");
    assert_eq!(dir.poll(), ["epoch_2/step_100"]);
}

#[test]
fn a_pointer_names_the_epoch_of_its_commit_too() {
    let mut dir = WatchedDir::new();
    dir.save("epoch_1/step_100.pt");
    dir.write("latest.txt", "out/epoch_1/step_100.pt\n");
    assert_eq!(dir.poll(), ["epoch_1/step_100.pt + latest.txt"]);
    dir.save("epoch_2/step_100.pt");
    assert_eq!(dir.poll(), ["epoch_2/step_100.pt + latest.txt"]);
    assert_eq!(dir.held("latest.txt"), b"out/epoch_2/step_100.pt\n");
}

#[test]
fn an_epochs_folder_is_one_checkpoint_if_its_step_is_only_a_part_of_it() {
    for files in [
        ["global_step100/mp_rank_00_model_states.pt", "latest"],
        ["model_step100.pt", "optimizer.pt"],
    ] {
        let mut dir = WatchedDir::new();
        files
            .iter()
            .for_each(|file| dir.save(&format!("epoch_1/{file}")));
        assert_eq!(dir.wait(), ["epoch_1"]);
    }
}

#[test]
fn an_epochs_folder_does_not_become_the_newest_when_its_steps_are_deleted() {
    let mut dir = WatchedDir::new();
    for file in ["epoch_1/step_1.pt", "epoch_1/best.pt", "epoch_2/step_2.pt"] {
        dir.save(file);
    }
    assert_eq!(dir.wait().len(), 2);
    dir.remove("epoch_1/step_1.pt");
    assert_eq!(dir.wait(), NOTHING);
    assert_eq!(
        dir.watcher.newest().map(Key::as_str),
        Some("epoch_2/step_2.pt")
    );
}

#[test]
fn numbered_weights_without_a_step_word_keep_being_stored_when_old_ones_are_deleted() {
    let mut dir = WatchedDir::new();
    for step in 1..=5 {
        dir.save(&format!("D_{step}000.pth"));
        dir.save(&format!("G_{step}000.pth"));
        dir.remove(&format!("D_{}000.pth", step - 2));
        dir.remove(&format!("G_{}000.pth", step - 2));
        assert_eq!(dir.poll().len(), 1, "{step}");
        assert!(dir.held_files().contains(&&*format!("G_{step}000.pth")));
    }
}
