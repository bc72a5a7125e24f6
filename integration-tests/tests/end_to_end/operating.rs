//! The commands that look after a run, against real servers.

use integration_tests::{
    FakeGcs, Finished, Machine, Minio, Proxy, RsyncDaemon, Run, SteadyTrainer,
};
use serde_json::Value;
use tempfile::tempdir;

use crate::backend::Backend;

fn ckptsync(machine: &Machine, line: &str) -> Finished {
    machine.ckptsync(line.split(' ')).start().wait()
}

#[track_caller]
fn succeeds(machine: &Machine, line: &str) -> Finished {
    ckptsync(machine, line).assert_success()
}

fn steps(machine: &Machine, uri: &str) -> Vec<u64> {
    let listed = machine.checkpoints(uri).into_iter();
    listed.filter_map(|it| it.step).collect()
}

fn train(machine: &Machine, trainer: &SteadyTrainer, uri: &str, options: &[&str]) {
    let run = trainer.under_ckptsync(uri, options);
    machine.ckptsync(run).succeeds();
}

/// The chores that every backend can do.
fn watch_score_pin_and_remove(backend: &Backend, layout: &str) {
    let (uri, laptop) = (backend.uri(), backend.new_machine());
    for step in 1..=4 {
        let trainer = SteadyTrainer::new(64 << 10, step);
        train(
            &backend.new_machine(),
            &trainer,
            &uri,
            &["--layout", layout],
        );
    }
    let status = succeeds(&laptop, &format!("status {uri} --json")).stdout;
    let status: Value = serde_json::from_str(&status).unwrap();
    assert_eq!(status[0]["state"], "finished", "{status}");
    assert_eq!([&status[0]["step"], &status[0]["restarts"]], [4, 3]);

    let evaluate = r#"echo "{\"acc\": 0.${CKPTSYNC_RESUME##*-}}" > "$CKPTSYNC_METRICS""#;
    let follow = ["follow", &uri, "eval", "--", "sh", "-c", evaluate];
    laptop.ckptsync(follow).succeeds();
    succeeds(&laptop, &format!("score {uri} --step 2 acc=0.9"));
    succeeds(&laptop, &format!("pin {uri} --step 1"));
    succeeds(&laptop, &format!("rm {uri} --step 3"));
    succeeds(&laptop, &format!("prune {uri} --keep 1 --best acc"));
    assert_eq!(steps(&laptop, &uri), [1, 2, 4]);
    assert_eq!(laptop.checkpoints(&uri)[2].metrics["acc"], 0.4);
}

fn every_chore(backend: Backend, layout: &str) {
    watch_score_pin_and_remove(&backend, layout);
    let (uri, laptop) = (backend.uri(), backend.new_machine());
    let (trainer, prefix) = (SteadyTrainer::new(64 << 10, 4), uri.trim_end_matches("job"));
    succeeds(&laptop, &format!("rollback {uri} --best acc"));
    succeeds(&laptop, &format!("copy {uri} {prefix}moved"));
    succeeds(&laptop, &format!("copy {uri} {prefix}a/fork --step 1"));
    let runs = succeeds(&laptop, &format!("status {prefix}")).stdout;
    let runs = runs.lines().filter_map(|it| it.split(' ').next());
    assert_eq!(Vec::from_iter(runs), ["RUN", "a/fork", "job", "moved"]);

    succeeds(&laptop, &format!("unpin {uri} --step 1"));
    succeeds(&laptop, &format!("rm {uri} --all --yes"));
    assert_eq!(Vec::from_iter(backend.objects()), [""; 0]);
    for (name, step) in [("moved", 2), ("a/fork", 1)] {
        let copy = format!("{prefix}{name}");
        succeeds(&laptop, &format!("verify {copy}"));
        assert_eq!(trainer.resumes_from(&backend.new_machine(), &copy), step);
    }
}

#[test]
fn every_chore_works_on_s3() {
    every_chore(Backend::S3(Minio::start()), "plain");
}

#[test]
fn every_chore_works_on_a_packed_store_on_gcs() {
    every_chore(Backend::Gcs(FakeGcs::start()), "packed");
}

#[test]
fn every_chore_works_in_the_delta_layout() {
    every_chore(Backend::S3(Minio::start()), "delta");
}

#[test]
fn with_rsync_and_templates_each_chore_works_or_says_why_it_cannot() {
    let rsync = Backend::RsyncDaemon(RsyncDaemon::start());
    for backend in [rsync, Backend::Template(tempdir().unwrap())] {
        watch_score_pin_and_remove(&backend, "plain");
        let (uri, laptop, before) = (backend.uri(), backend.new_machine(), backend.objects());
        for line in [
            format!("rollback {uri} --step 2"),
            format!("copy {uri} local"),
            format!("copy local {uri}"),
            format!("import {uri} local"),
            format!("rm {uri} --all --yes"),
            format!("run out local --from {uri} -- true"),
        ] {
            let refused = ckptsync(&laptop, &line);
            let says_why = refused.stderr.contains("whole folders");
            assert!(!refused.status.success() && says_why, "{line}: {refused}");
        }
        assert_eq!(backend.objects(), before);
    }
}

/// The weights are larger than a copied part, so that S3 gets both kinds of request.
#[test]
fn within_one_server_the_bytes_of_a_copy_do_not_pass_through_us() {
    let (minio, gcs) = (Minio::start_as_process(), FakeGcs::start());
    minio.create_bucket("archive");
    gcs.create_bucket("archive");
    for (scheme, port, size) in [("s3", minio.port(), 130 << 20), ("gs", gcs.port(), 4 << 20)] {
        let (proxy, trainer) = (Proxy::start(port), SteadyTrainer::new(size, 1));
        let direct = Machine::new().connected_to(&minio).connected_to(&gcs);
        let laptop = Machine::new().connected_to(&minio.through(&proxy));
        let laptop = laptop.with_env("STORAGE_EMULATOR_HOST", proxy.endpoint());
        let (from, to) = (
            format!("{scheme}://checkpoints/a+b"),
            format!("{scheme}://archive/c"),
        );
        train(&direct, &trainer, &from, &[]);
        succeeds(&laptop, &format!("copy {from} {to}"));
        succeeds(&laptop, &format!("rollback {to} --step 1"));
        let moved = proxy.uploaded() + proxy.downloaded();
        assert!(moved < 1 << 20, "{moved} bytes passed on {scheme}");
        succeeds(&direct, &format!("verify {to}"));
    }
    assert_eq!(minio.unfinished_uploads(), [""; 0]);
}

#[test]
fn a_run_moves_from_one_kind_of_server_to_another() {
    let (minio, gcs) = (Minio::start(), FakeGcs::start());
    let new_machine = || Machine::new().connected_to(&minio).connected_to(&gcs);
    let trainer = SteadyTrainer::new(20 << 20, 1);
    train(&new_machine(), &trainer, &minio.uri("job"), &[]);
    let copy = format!("copy {} {}", minio.uri("job"), gcs.uri("job"));
    succeeds(&new_machine(), &copy);
    assert_eq!(trainer.resumes_from(&new_machine(), &gcs.uri("job")), 1);
}

#[test]
fn import_adopts_what_aws_s3_sync_left() {
    let minio = Minio::start();
    let (machine, trainer) = (
        Machine::new().connected_to(&minio),
        SteadyTrainer::new(1 << 20, 3),
    );
    let (old, new) = (minio.uri("old"), minio.uri("new"));
    trainer.command(&machine).succeeds();
    let sync = [
        "s3",
        "sync",
        "out",
        &old,
        "--exclude",
        "checkpoint-3/*.json",
    ];
    machine.command("aws").args(sync).succeeds();
    let before = minio.keys("old/");

    let laptop = Machine::new().connected_to(&minio);
    let imported = succeeds(&laptop, &format!("import {old} {new}"));
    let warns = imported.stderr.contains("checkpoint-3 is not finished");
    assert!(warns, "{imported}");
    assert_eq!(steps(&laptop, &new), [1, 2]);
    assert_eq!(minio.keys("old/"), before);
    assert_eq!(trainer.resumes_from(&laptop, &new), 2);
}

#[test]
fn wait_for_store_waits_out_an_outage_at_the_start() {
    let mut minio = Minio::start_as_process();
    let (machine, uri) = (Machine::new().connected_to(&minio), minio.uri("job"));
    minio.kill();
    let run = |time| format!("run out {uri} --timeout 1 --wait-for-store {time} -- touch trained");
    let gave_up = ckptsync(&machine, &run("2s"));
    assert!(!gave_up.status.success() && !machine.path("trained").exists());

    let job = machine.ckptsync(run("5m").split(' ')).start();
    job.wait_for_output("waiting for the store");
    minio.start_again();
    job.wait().assert_success();
    assert!(machine.path("trained").exists());
}
