//! Replays the order in which each framework in the table writes its files, including the moments
//! at which a save looks finished but is not.

use std::fs::File;

use ckptsync_watch::TrainerState;

use crate::samples;
use crate::watched_dir::{NOTHING, WatchedDir};

#[test]
fn hugging_face_is_finished_when_its_state_parses() {
    let mut dir = WatchedDir::new();
    dir.save_unreported("checkpoint-5/", &["config.json", ".tmpAb12Cd"]);
    dir.remove("checkpoint-5/.tmpAb12Cd");
    dir.save_unreported(
        "checkpoint-5/",
        &["model.safetensors", "training_args.bin", "optimizer.pt"],
    );
    dir.write("checkpoint-5/trainer_state.json", "");
    assert_eq!(dir.wait(), NOTHING);
    let state = r#"{"log_history": [{"step": 4, "eval_loss": 1}, {"step": 5, "loss": NaN}]}"#;
    dir.write("checkpoint-5/trainer_state.json", state);
    assert_eq!(dir.poll(), ["checkpoint-5"]);
    assert_eq!(dir.last().step, Some(5));
    assert_eq!(
        dir.last().scores.metrics.keys().collect::<Vec<_>>(),
        ["loss"]
    );
}

#[test]
fn hugging_face_waits_for_a_slow_rank_whose_file_the_last_checkpoint_had() {
    let mut dir = WatchedDir::new();
    dir.save_hf(1);
    dir.save("checkpoint-1/rng_state_0.pth");
    assert_eq!(dir.poll(), ["checkpoint-1"]);
    dir.save("checkpoint-1/rng_state_1.pth");
    assert_eq!(
        dir.poll(),
        ["checkpoint-1 gets checkpoint-1/rng_state_1.pth"]
    );

    dir.save_hf(2);
    dir.save("checkpoint-2/rng_state_0.pth");
    assert_eq!(dir.poll(), NOTHING);
    assert_eq!(dir.poll_as(TrainerState::Stopped), NOTHING);
    dir.save("checkpoint-2/rng_state_1.pth");
    assert_eq!(dir.poll(), ["checkpoint-2"]);

    dir.save_hf(3);
    assert_eq!(dir.poll(), NOTHING);
    assert_eq!(dir.wait(), ["checkpoint-3"]);
}

#[test]
fn hugging_face_rotation_neither_revises_a_checkpoint_nor_loses_its_held_files() {
    let mut dir = WatchedDir::new();
    dir.save_hf(1);
    assert_eq!(dir.poll(), ["checkpoint-1"]);
    dir.remove("checkpoint-1/optimizer.pt");
    assert_eq!(dir.wait(), NOTHING);
    dir.remove("checkpoint-1");
    assert_eq!(dir.wait(), NOTHING);
    assert_eq!(
        dir.held("checkpoint-1/optimizer.pt"),
        samples::torch("checkpoint-1/optimizer.pt")
    );
}

#[test]
fn a_checkpoint_first_seen_half_deleted_is_not_reported() {
    let mut dir = WatchedDir::new();
    dir.save_hf(1);
    dir.save_hf(2);
    dir.remove("checkpoint-1/optimizer.pt");
    assert_eq!(dir.wait(), ["checkpoint-2"]);
}

#[test]
fn hugging_face_saving_over_a_finished_checkpoint_needs_new_evidence() {
    let mut dir = WatchedDir::new();
    dir.save_hf(1);
    assert_eq!(dir.poll(), ["checkpoint-1"]);
    dir.save_unreported("checkpoint-1/", &["model.safetensors", "optimizer.pt"]);
    dir.save_unreported(
        "checkpoint-1/",
        &["checkpoint-is-incomplete.txt", "trainer_state.json"],
    );
    dir.remove("checkpoint-1/checkpoint-is-incomplete.txt");
    assert_eq!(dir.poll(), ["checkpoint-1"]);
    assert!(
        dir.checkpoints[0].drop_overwritten(),
        "its links were overwritten"
    );
    dir.save("checkpoint-1/optimizer.pt");
    assert!(
        !dir.checkpoints[1].drop_overwritten(),
        "a name that gets rewritten is copied"
    );
}

#[test]
fn the_outermost_match_wins_over_a_nested_deepspeed_folder() {
    let mut dir = WatchedDir::new();
    dir.save_unreported(
        "checkpoint-2/",
        &["global_step2/mp_rank_00_model_states.pt"],
    );
    dir.write("checkpoint-2/latest", "global_step2");
    assert_eq!(dir.wait(), NOTHING);
    dir.save("checkpoint-2/trainer_state.json");
    assert_eq!(dir.poll(), ["checkpoint-2"]);
    assert_eq!(dir.held_files().len(), 3);
}

#[test]
fn a_script_that_uses_hugging_face_names_without_its_marker_still_gets_checkpoints() {
    let mut dir = WatchedDir::new();
    dir.save_unreported("checkpoint-1/", &["config.json", "model.safetensors"]);
    dir.save("checkpoint-2/config.json");
    assert_eq!(dir.poll(), ["checkpoint-1"]);
    dir.save("checkpoint-2/model.safetensors");
    assert_eq!(dir.poll(), ["checkpoint-2"]);
}

#[test]
fn a_staging_folder_counts_once_it_is_renamed() {
    let mut dir = WatchedDir::new();
    dir.save_unreported(
        "tmp-checkpoint-49/",
        &["model.safetensors", "trainer_state.json"],
    );
    assert_eq!(dir.poll_as(TrainerState::Succeeded), NOTHING);
    dir.rename("tmp-checkpoint-49", "checkpoint-49");
    assert_eq!(dir.wait(), ["checkpoint-49"]);
}

#[test]
fn lightning_is_finished_when_its_zip_is_whole_and_closed() {
    let mut dir = WatchedDir::new();
    let name = "lightning_logs/version_0/checkpoints/epoch=1-step=10-val/loss=0.51.ckpt";
    dir.write(name, &samples::torch("10")[..60]);
    assert_eq!(dir.wait(), NOTHING);
    dir.save(name);
    let open = File::options().append(true).open(dir.path(name)).unwrap();
    if cfg!(target_os = "linux") {
        assert_eq!(dir.wait(), NOTHING);
    }
    drop(open);
    assert_eq!(dir.poll(), [name]);
    assert_eq!(dir.last().step, Some(10));
    assert_eq!(dir.last().scores.metrics["val/loss"], 0.51);
}

#[test]
fn torch_save_to_one_name_gives_a_checkpoint_for_each_whole_rewrite() {
    let mut dir = WatchedDir::new();
    dir.write("last.pt", samples::torch("first"));
    assert_eq!(dir.poll(), ["last.pt"]);
    dir.write("last.pt", &samples::torch("second")[..50]);
    assert_eq!(dir.wait(), NOTHING);
    dir.write("last.pt", samples::zip(&[("archive/version", b"3")]));
    assert_eq!(dir.poll_as(TrainerState::Succeeded), NOTHING);
    assert_eq!(dir.held("last.pt"), samples::torch("first"));
    dir.write("last.pt", samples::torch("third"));
    assert_eq!(dir.poll(), ["last.pt"]);
    assert_eq!(dir.held("last.pt"), samples::torch("third"));
}

#[test]
fn a_distributed_checkpoint_needs_metadata_newer_than_every_shard() {
    for folder in ["step_20", "any-name"] {
        let (mut dir, inside) = (WatchedDir::new(), format!("{folder}/"));
        for _ in 0..2 {
            dir.save_unreported(&inside, &["__0_0.distcp", "__1_0.distcp", ".metadata.tmp"]);
            assert_eq!(dir.poll_as(TrainerState::Succeeded), NOTHING);
            dir.rename(
                &format!("{folder}/.metadata.tmp"),
                &format!("{folder}/.metadata"),
            );
            assert_eq!(dir.poll(), [folder]);
        }
    }
}

#[test]
fn accelerate_needs_the_settle_time_once_and_is_then_judged_by_its_files() {
    let mut dir = WatchedDir::new();
    let files = ["model.safetensors", "optimizer.bin", "random_states_0.pkl"];
    for name in files {
        dir.save(&format!("checkpoints/checkpoint_7/{name}"));
        assert_eq!(dir.poll(), NOTHING);
    }
    assert_eq!(dir.wait(), ["checkpoints/checkpoint_7"]);
    // accelerate deletes the old checkpoint first, and counts from 0 again after a resume.
    dir.remove("checkpoints/checkpoint_7");
    dir.save_unreported("checkpoints/checkpoint_0/", &files[..2]);
    dir.save("checkpoints/checkpoint_0/random_states_0.pkl");
    assert_eq!(
        dir.poll_as(TrainerState::Stopped),
        ["checkpoints/checkpoint_0"]
    );
}

#[test]
fn orbax_is_finished_when_it_is_renamed() {
    let mut dir = WatchedDir::new();
    dir.save_unreported(
        "3.orbax-checkpoint-tmp-0/",
        &["_CHECKPOINT_METADATA", "default/d/4f1c"],
    );
    dir.write(
        "3.orbax-checkpoint-tmp-0/metrics/metrics",
        r#"{"loss": 0.25}"#,
    );
    dir.rename("3.orbax-checkpoint-tmp-0", "3");
    assert_eq!(dir.poll(), ["3"]);
    assert_eq!(
        (dir.last().step, dir.last().scores.metrics["loss"]),
        (Some(3), 0.25)
    );
}

#[test]
fn deepspeed_is_finished_when_latest_names_it() {
    let mut dir = WatchedDir::new();
    for tag in ["warm", "global_step10", "global_step20"] {
        let files = [
            "mp_rank_00_model_states.pt",
            "zero_pp_rank_0_mp_rank_00_optim_states.pt",
        ];
        dir.save_unreported(&format!("{tag}/"), &files);
        dir.write("latest", "");
        assert_eq!(dir.wait(), NOTHING);
        dir.write("latest", tag);
        assert_eq!(dir.poll(), [format!("{tag} + latest")]);
        assert_eq!(dir.held("latest"), tag.as_bytes());
    }
}

#[test]
fn megatron_is_finished_when_its_tracker_names_it() {
    let mut dir = WatchedDir::new();
    for step in [100, 200] {
        let name = format!("iter_0000{step}");
        dir.save_unreported(
            &format!("{name}/"),
            &["__0_0.distcp", ".metadata", "metadata.json"],
        );
        dir.write("latest_train_state.pt", samples::torch(&name));
        assert_eq!(dir.wait(), NOTHING);
        dir.write("latest_checkpointed_iteration.txt", step.to_string());
        let expected = format!("{name} + latest_checkpointed_iteration.txt latest_train_state.pt");
        assert_eq!(dir.poll(), [expected]);
        assert_eq!(dir.held("latest_train_state.pt"), samples::torch(&name));
    }
}

#[test]
fn tensorflow_siblings_are_finished_when_the_checkpoint_file_names_them() {
    let mut dir = WatchedDir::new();
    for name in ["ckpt-1", "ckpt-2"] {
        dir.save_unreported(
            name,
            &[
                "_temp/part-00000-of-00001.index",
                ".data-00000-of-00001",
                ".index",
            ],
        );
        dir.remove(&format!("{name}_temp"));
        dir.write("checkpoint", format!("model_checkpoint_path: \"{name}\"\n"));
        assert_eq!(dir.poll(), [format!("{name} + checkpoint")]);
        assert_eq!(
            dir.held_files(),
            [
                format!("{name}.data-00000-of-00001"),
                format!("{name}.index")
            ]
        );
    }
}

#[test]
fn keras_is_finished_when_its_file_is_whole() {
    let keras = samples::zip(&[("config.json", b"{}")]);
    for (name, bytes) in [
        ("model.02-0.51.keras", keras),
        ("epoch_2.weights.h5", samples::hdf5()),
    ] {
        let mut dir = WatchedDir::new();
        dir.write(name, &bytes[..bytes.len() - 1]);
        assert_eq!(dir.wait(), NOTHING);
        dir.write(name, bytes);
        assert_eq!(dir.poll(), [name]);
        assert_eq!(dir.last().step, Some(2));
    }
}

#[test]
fn ray_tune_is_finished_by_a_successor_or_a_clean_exit() {
    let mut dir = WatchedDir::new();
    dir.save("trial/checkpoint_000010/state");
    assert_eq!(dir.poll(), NOTHING);
    dir.save("trial/checkpoint_000011/state");
    assert_eq!(dir.poll(), ["trial/checkpoint_000010"]);
    assert_eq!(dir.poll_as(TrainerState::Stopped), NOTHING);
    assert_eq!(
        dir.poll_as(TrainerState::Succeeded),
        ["trial/checkpoint_000011"]
    );
}

#[test]
fn a_keras_backup_has_the_epoch_that_belongs_to_its_weights() {
    let mut dir = WatchedDir::new();
    dir.save("backup/latest.weights.h5");
    assert_eq!(dir.poll(), ["backup/latest.weights.h5"]);
    for _ in 0..2 {
        dir.save("backup/training_metadata.json");
        assert_eq!(dir.poll(), ["backup"]);
        assert_eq!(dir.held_files().len(), 2);
        dir.save_unreported("backup/", &["latest.weights.h5"]);
    }
}

#[test]
fn an_export_in_a_frameworks_own_format_goes_with_the_newest_checkpoint() {
    for file in [
        "export/_CHECKPOINT_METADATA",
        "gpt2_export/_CHECKPOINT_METADATA",
    ] {
        let mut dir = WatchedDir::new();
        dir.save("30/_CHECKPOINT_METADATA");
        assert_eq!(dir.poll(), ["30"]);
        dir.save(file);
        assert_eq!(dir.poll(), [format!("30 gets {file}")]);
    }
}

#[test]
fn a_folder_without_a_number_is_still_stored_when_no_numbered_one_ever_finishes() {
    let mut dir = WatchedDir::new();
    for _ in 0..3 {
        dir.save("state/__0_0.distcp");
        dir.save("state/.metadata");
        assert_eq!(dir.poll(), ["state"]);
        dir.write("step_1.pt", "");
    }
}
