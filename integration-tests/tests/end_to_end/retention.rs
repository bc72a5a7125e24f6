//! What `--keep` leaves on the server.

use integration_tests::{Machine, Minio, Proxy, RsyncDaemon, Run, SteadyTrainer};
use tempfile::tempdir;

use crate::backend::{Backend, template_without_delete};

fn ten_saves_leave_exactly_the_last_two(backend: Backend) {
    let (uri, machine) = (backend.uri(), backend.new_machine());
    let trainer = SteadyTrainer::new(1 << 10, 10);
    trainer.command(&machine).succeeds();
    for step in 1..=10 {
        let checkpoint = format!("out/checkpoint-{step}");
        machine
            .ckptsync(["save", &checkpoint, &uri, "--keep", "2"])
            .succeeds();
    }
    backend.assert_holds_exactly(&[9, 10], &SteadyTrainer::FILES);

    // `run` claims an epoch and `save` does not, so they delete through different code.
    let longer = SteadyTrainer {
        steps: 20,
        interval: 0.3,
        ..trainer
    };
    backend
        .new_machine()
        .ckptsync(longer.under_ckptsync(&uri, &["--keep", "2"]))
        .succeeds();
    backend.assert_holds_exactly(&[19, 20], &SteadyTrainer::FILES);
}

#[test]
fn exactly_the_kept_objects_remain_on_s3() {
    ten_saves_leave_exactly_the_last_two(Backend::S3(Minio::start()));
}

#[test]
fn exactly_the_kept_objects_remain_with_rsync() {
    ten_saves_leave_exactly_the_last_two(Backend::RsyncDaemon(RsyncDaemon::start()));
}

#[test]
fn exactly_the_kept_objects_remain_with_a_template() {
    ten_saves_leave_exactly_the_last_two(Backend::Template(tempdir().unwrap()));
}

#[test]
fn a_template_that_cannot_delete_says_so_before_the_command_starts() {
    let root = tempdir().unwrap();
    let machine = Machine::new().with_config(&template_without_delete(&root));
    let command = "echo the command runs >&2";
    let run = machine
        .ckptsync([
            "run",
            "out",
            "vault://job",
            "--keep",
            "2",
            "--",
            "sh",
            "-c",
            command,
        ])
        .succeeds();
    let (before, _) = run.stderr.split_once("the command runs").unwrap();
    assert!(
        before.contains("--keep") && before.contains("delete"),
        "{run}"
    );
}

#[test]
fn the_only_checkpoint_stays_intact_when_its_successor_cannot_be_written() {
    let minio = Minio::start();
    let (uri, proxy) = (minio.uri("job"), Proxy::start(minio.port()));
    let machine = Machine::new().connected_to(&minio.through(&proxy));
    let trainer = SteadyTrainer::new(4 << 20, 2);
    trainer.command(&machine).succeeds();
    machine
        .ckptsync(["save", "out/checkpoint-1", &uri, "--keep", "1"])
        .succeeds();

    proxy.stall_after(1 << 20);
    machine
        .ckptsync([
            "save",
            "out/checkpoint-2",
            &uri,
            "--keep",
            "1",
            "--timeout",
            "3",
        ])
        .fails();
    assert!(proxy.is_stalled(), "the upload never began");

    assert_eq!(
        trainer.resumes_from(&Machine::new().connected_to(&minio), &uri),
        1
    );
}
