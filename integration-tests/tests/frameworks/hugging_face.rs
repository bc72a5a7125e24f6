//! The Hugging Face Trainer and accelerate.

use crate::resume_test::{MachineLoss, PAUSED_STEP, ResumeTest};

const TRAINER: &str = "integration-tests/tests/frameworks/scripts/with_trainer.py";
const ACCELERATE: &str = "integration-tests/tests/frameworks/scripts/with_accelerate.py";
const RESUME_ARG: &str = "--resume-arg=--resume-from-checkpoint={}";
const PRETRAINED: &[&str] = &["model.safetensors", "config.json", "generation_config.json"];

#[test]
fn the_example_resumes_and_the_store_keeps_its_two_best() {
    let outcome = ResumeTest {
        command: &["python", "examples/finetune_gpt2.py", "out", "--tiny"],
        options: &["--keep", "2", "--best", "min-eval_loss"],
        loss: MachineLoss::KilledAfterStoring(&["checkpoint-20/trainer_state.json"]),
        resumes_from: 20,
        final_model: PRETRAINED,
    }
    .run();
    assert_eq!(outcome.kept_names(), ["checkpoint-30", "checkpoint-40"]);
    let eval_loss = |index: usize| outcome.kept[index].metrics["eval_loss"].as_f64().unwrap();
    assert!(eval_loss(1) < eval_loss(0));
}

#[test]
fn the_trainer_ends_on_a_best_model_from_before_the_loss() {
    let outcome = ResumeTest {
        command: &["python", TRAINER, "--load-best-model-at-end"],
        options: &["--keep", "1", RESUME_ARG],
        // The newest is sent first, if both have finished by the time that the uploader looks.
        loss: MachineLoss::KilledAfterStoring(&[
            "checkpoint-20/trainer_state.json",
            "checkpoint-10/trainer_state.json",
        ]),
        resumes_from: 20,
        final_model: PRETRAINED,
    }
    .run();
    let stdout = &outcome.resumed.stdout;
    assert!(stdout.contains("best checkpoint out/checkpoint-10\n"));
    assert_eq!(outcome.kept_names(), ["checkpoint-10", "checkpoint-40"]);
}

#[test]
fn the_trainer_resumes_from_what_it_saved_on_sigterm() {
    let outcome = ResumeTest {
        command: &["python", TRAINER, "--enable-jit-checkpoint"],
        options: &["--keep", "1", RESUME_ARG],
        loss: MachineLoss::Preempted,
        resumes_from: PAUSED_STEP,
        final_model: PRETRAINED,
    }
    .run();
    assert_eq!(outcome.kept_names(), ["checkpoint-40"]);
}

#[test]
fn accelerate_resumes_from_its_automatically_named_checkpoint() {
    let outcome = ResumeTest {
        command: &["python", ACCELERATE],
        options: &["--keep", "1"],
        loss: MachineLoss::KilledAfterStoring(&[
            "checkpoints/checkpoint_1/custom_checkpoint_0.pkl",
        ]),
        resumes_from: 20,
        final_model: &["model.safetensors"],
    }
    .run();
    assert_eq!(outcome.kept_names(), ["checkpoints/checkpoint_3"]);
}
