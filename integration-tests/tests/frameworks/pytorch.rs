//! Plain PyTorch, torch.distributed.checkpoint and Lightning.

use std::fs;

use crate::resume_test::{MachineLoss, ResumeTest};

const TORCH_SAVE: &str = "integration-tests/tests/frameworks/scripts/with_torch_save.py";
const DISTRIBUTED: &str =
    "integration-tests/tests/frameworks/scripts/with_distributed_checkpoint.py";
const LIGHTNING: &str = "integration-tests/tests/frameworks/scripts/with_lightning.py";

#[test]
fn a_script_that_overwrites_one_file_resumes_from_its_last_version() {
    let outcome = ResumeTest {
        command: &["python", TORCH_SAVE],
        options: &["--keep", "1"],
        loss: MachineLoss::KilledAfterStoring(&["checkpoint.pt"]),
        resumes_from: 20,
        final_model: &["checkpoint.pt", "model.pt"],
    }
    .run();
    assert_eq!(outcome.kept_names(), ["checkpoint.pt"]);
}

#[test]
fn two_ranks_under_torchrun_resume_from_their_distributed_checkpoint() {
    let outcome = ResumeTest {
        command: &[
            "torchrun",
            "--nproc-per-node=2",
            "--local-addr=127.0.0.1",
            "--rdzv-backend=c10d",
            "--rdzv-conf=store_type=file",
            "--rdzv-endpoint=rendezvous",
            DISTRIBUTED,
        ],
        options: &["--keep", "1", "--resume-arg=--resume={}"],
        loss: MachineLoss::KilledAfterStoring(&["step-20/.metadata"]),
        resumes_from: 20,
        final_model: &[
            "export/.metadata",
            "export/__0_0.distcp",
            "export/__1_0.distcp",
        ],
    }
    .run();
    assert_eq!(outcome.kept_names(), ["step-40"]);
    assert!(outcome.reader.path("out/step-40/__1_0.distcp").is_file());
}

#[test]
fn lightning_resumes_from_last_ckpt_as_a_file() {
    let outcome = ResumeTest {
        command: &["python", LIGHTNING],
        options: &["--keep", "1"],
        // Lightning writes `last.ckpt` after this file, and resumes from it alone.
        loss: MachineLoss::KilledAfterStoring(&["checkpoints/epoch=1-step=20.ckpt"]),
        resumes_from: 20,
        final_model: &["checkpoints/last.ckpt", "final.ckpt"],
    }
    .run();
    assert_eq!(outcome.kept_names(), ["checkpoints/epoch=3-step=40.ckpt"]);
}

#[test]
fn lightning_resumes_from_last_ckpt_as_a_link() {
    let outcome = ResumeTest {
        command: &["python", LIGHTNING, "--link-last"],
        options: &["--keep", "1"],
        loss: MachineLoss::KilledAfterStoring(&["checkpoints/epoch=1-step=20.ckpt"]),
        resumes_from: 20,
        final_model: &["final.ckpt"],
    }
    .run();
    assert_eq!(outcome.kept_names(), ["checkpoints/epoch=3-step=40.ckpt"]);
    let link = fs::read_link(outcome.reader.path("out/checkpoints/last.ckpt")).unwrap();
    assert_eq!(link.as_os_str(), "epoch=3-step=40.ckpt");
}
