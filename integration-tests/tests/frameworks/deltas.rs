//! `--layout delta` on the files that PyTorch and safetensors really write, with a follower.

use integration_tests::{Job, Machine, Minio, Run, digests, tools};
use serde_json::Value;

use crate::resume_test::training_machine;

const SCRIPT: &str = "integration-tests/tests/frameworks/scripts/with_small_steps.py";
const WEIGHTS: u64 = 2 * 2 * 700 * 1000;

/// How many bytes each of the follower's restores has fetched.
fn fetched(follower: &Job) -> Vec<u64> {
    let log = follower.stderr();
    let events = log
        .lines()
        .filter_map(|it| serde_json::from_str::<Value>(it).ok());
    let restores = events.filter(|it| it["event"] == "restore");
    restores.map(|it| it["fetched"].as_u64().unwrap()).collect()
}

fn later_saves_are_small_and_arrive_whole(way: &str) {
    let (minio, uri) = (Minio::start(), "s3://checkpoints/deltas");
    let (trainer, server) = (
        training_machine().connected_to(&minio),
        Machine::new().connected_to(&minio),
    );
    let follow = [
        "follow",
        uri,
        "out",
        "--poll",
        "0.05",
        "--log-format",
        "json",
        "--",
        "true",
    ];
    let follower = server.ckptsync(follow).start();
    let job = trainer
        .ckptsync([
            "run", "out", uri, "--layout", "delta", "--keep", "1", "--settle", "0.5",
        ])
        .arg("--")
        .arg(tools::framework_program("python"))
        .arg(tools::in_checkout(SCRIPT))
        .arg(way)
        .start();
    for step in 1..=3 {
        job.wait_until("the follower has it", |_| fetched(&follower).len() == step);
        if step == 3 {
            let name = trainer.checkpoints(uri).pop().unwrap().name;
            let files = |machine: &Machine| {
                let mut files = digests(&machine.path("out"));
                files.retain(|path, _| path.starts_with(&name));
                files
            };
            let newcomer = Machine::new().connected_to(&minio);
            newcomer.ckptsync(["restore", uri, "out"]).succeeds();
            assert!(!files(&trainer).is_empty());
            assert_eq!(
                [files(&server), files(&newcomer)],
                [files(&trainer), files(&trainer)]
            );
        }
        trainer.write(format!("go-{step}"), "");
    }
    job.wait().assert_success();
    let fetched = fetched(&follower);
    assert!(
        fetched[0] > WEIGHTS && fetched[1].max(fetched[2]) < WEIGHTS / 20,
        "{fetched:?}"
    );
    follower.wait().assert_success();
}

#[test]
fn a_torch_save_file_that_is_overwritten_is_a_delta_of_its_last_version() {
    later_saves_are_small_and_arrive_whole("overwrite");
}

#[test]
fn a_safetensors_file_is_a_delta_of_one_that_the_trainer_has_deleted() {
    later_saves_are_small_and_arrive_whole("rotate");
}

#[test]
fn a_distributed_checkpoint_is_a_delta_although_its_format_is_not_known() {
    later_saves_are_small_and_arrive_whole("distributed");
}
