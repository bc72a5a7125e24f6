//! Folders such as `final/` that the trainer writes just before it fails.

use ckptsync_watch::TrainerState;

use crate::watched_dir::{NOTHING, WatchedDir};

const FAILURES: [TrainerState; 2] = [
    TrainerState::Stopped,
    TrainerState::Terminated { is_clean: false },
];

/// What `Trainer.save_model` writes, in its order.
const SAVE_MODEL: [&str; 5] = [
    "config.json",
    "model.safetensors",
    "tokenizer_config.json",
    "merges.txt",
    "training_args.bin",
];

/// Whether `folder` is reported if it has `files` when the trainer fails. `checkpoint` lists the
/// files of an earlier `checkpoint-1`, if there is one.
fn is_stored(checkpoint: &[&str], folder: &str, files: &[&str]) -> bool {
    let [stopped, terminated] = FAILURES.map(|trainer| {
        let mut dir = WatchedDir::new();
        for name in checkpoint {
            dir.save(&format!("checkpoint-1/{name}"));
        }
        assert_eq!(dir.wait().len(), usize::from(!checkpoint.is_empty()));
        for name in files {
            dir.save(&format!("{folder}/{name}"));
        }
        assert_eq!(dir.poll(), NOTHING);
        !dir.poll_as(trainer).is_empty()
    });
    assert_eq!(stopped, terminated);
    stopped
}

fn trainer_checkpoint() -> Vec<&'static str> {
    [&SAVE_MODEL[..], &["optimizer.pt", "trainer_state.json"]].concat()
}

#[test]
fn a_final_model_is_stored_if_the_trainer_fails_after_it_but_not_during_it() {
    for checkpoint in [Vec::new(), trainer_checkpoint()] {
        assert!(is_stored(&checkpoint, "final", &SAVE_MODEL));
        for count in 1..SAVE_MODEL.len() {
            let files = &SAVE_MODEL[..count];
            assert!(!is_stored(&checkpoint, "final", files), "{files:?}");
        }
    }
}

#[test]
fn a_model_without_a_last_file_needs_what_the_checkpoint_has_beside_its_model() {
    let model = ["config.json", "model.safetensors"];
    let bare = ["model.safetensors", "optimizer.pt", "trainer_state.json"];
    assert!(is_stored(&bare, "best", &model));
    assert!(!is_stored(&bare, "best", &model[1..]));
    assert!(!is_stored(
        &[&bare[..], &["tokenizer.json"]].concat(),
        "best",
        &model
    ));
    let may_be_cut_short = [&model[..], &["merges.txt"]].concat();
    assert!(!is_stored(&bare, "best", &may_be_cut_short));
}

#[test]
fn a_model_alone_is_not_enough_for_a_folder_that_a_script_may_resume_from() {
    assert!(!is_stored(&trainer_checkpoint(), "last", &SAVE_MODEL));
    assert!(!is_stored(&[], "last", &SAVE_MODEL));
    assert!(!is_stored(&[], "best", &SAVE_MODEL));
}

#[test]
fn a_folder_with_the_trainers_state_needs_every_file_of_the_checkpoint() {
    let whole = trainer_checkpoint();
    assert!(is_stored(&whole, "last", &whole));
    assert!(!is_stored(&whole, "final", &whole[..whole.len() - 1]));

    let plain = ["model.pt", "optimizer.pt"];
    assert!(is_stored(&plain, "final", &plain));
    assert!(!is_stored(&plain, "final", &plain[..1]));
    assert!(!is_stored(&[], "final", &plain));
}

#[test]
fn a_final_model_that_lacks_a_shard_is_not_stored() {
    let shard = "model-00001-of-00002.safetensors";
    let files = ["config.json", shard, "training_args.bin"];
    assert!(!is_stored(&[], "final", &files));
}
