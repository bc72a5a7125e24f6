//! MinIO behind a link that stalls, is reset or is slow.

use integration_tests::{Job, Machine, Minio, Proxy, Run, SteadyTrainer, digests, last_saved};

const URI: &str = "s3://checkpoints/job";

/// A machine that reaches its server only through the proxy.
struct Setup {
    machine: Machine,
    proxy: Proxy,
    minio: Minio,
}

impl Setup {
    fn new() -> Self {
        let minio = Minio::start();
        let proxy = Proxy::start(minio.port());
        Self {
            machine: Machine::new().connected_to(&minio.through(&proxy)),
            proxy,
            minio,
        }
    }

    fn well_connected_machine(&self) -> Machine {
        Machine::new().connected_to(&self.minio)
    }

    #[track_caller]
    fn assert_restored(&self, original: &Machine) {
        let restored = digests(&self.machine.path("restored/checkpoint-1"));
        assert_eq!(restored, digests(&original.path("out/checkpoint-1")));
    }

    /// Resets all connections whenever `bytes` more have passed, and returns the number of resets.
    fn reset_until_done(&self, bytes: u64, start: impl FnOnce() -> Job) -> u32 {
        const MOST_RESETS: u32 = 5;
        self.proxy.stall_after(bytes);
        let job = start();
        let mut resets = 0;
        while resets < MOST_RESETS {
            job.wait_until("it stalls or ends", |job| {
                self.proxy.is_stalled() || !job.is_running()
            });
            if !job.is_running() {
                break;
            }
            self.proxy.reset_connections();
            resets += 1;
            self.proxy.heal();
            self.proxy.stall_after(bytes);
        }
        self.proxy.heal();
        job.wait().assert_success();
        resets
    }
}

#[test]
fn a_save_and_a_restore_survive_repeated_resets() {
    let setup = Setup::new();
    let Setup { machine, .. } = &setup;
    SteadyTrainer::new(36 << 20, 1).command(machine).succeeds();

    let save = || machine.ckptsync(["save", "out/checkpoint-1", URI]).start();
    assert!(setup.reset_until_done(7 << 20, save) >= 3);
    let restore = || machine.ckptsync(["restore", URI, "restored"]).start();
    assert!(setup.reset_until_done(7 << 20, restore) >= 3);
    setup.assert_restored(machine);
}

#[test]
fn a_stalled_upload_times_out_and_is_retried_while_training_goes_on() {
    let setup = Setup::new();
    let Setup { machine, proxy, .. } = &setup;
    let trainer = SteadyTrainer {
        interval: 0.5,
        stay_until: Some("done"),
        ..SteadyTrainer::new(2 << 20, 6)
    };

    proxy.stall_after(1 << 20);
    let job = machine
        .ckptsync(trainer.under_ckptsync(URI, &["--timeout", "3"]))
        .start();
    job.wait_until("the link stalls", |_| proxy.is_stalled());
    let connections = proxy.connections();
    job.wait_for_output("wrote step 6");
    job.wait_until("it connects again", |_| proxy.connections() > connections);
    job.wait_for_output("warning");

    proxy.heal();
    job.wait_for_output("saved checkpoint-6");
    machine.write("done", "");
    job.wait().assert_success();
    assert_eq!(
        trainer.resumes_from(&setup.well_connected_machine(), URI),
        6
    );
}

#[test]
fn a_slow_upload_that_progresses_is_not_timed_out() {
    const SIZE: u64 = 30 << 20;
    let setup = Setup::new();
    let Setup { machine, proxy, .. } = &setup;
    let trainer = SteadyTrainer::new(SIZE, 1);
    trainer.command(machine).succeeds();

    // Each request takes longer than the time-out. The kernel's send buffer hides up to 4 MiB of
    // progress from ckptsync, but sending that much takes less than the time-out.
    proxy.throttle(SIZE / 12);
    machine
        .ckptsync(["save", "out/checkpoint-1", URI, "--timeout", "10"])
        .succeeds();
    assert!(
        proxy.uploaded() < SIZE * 11 / 10,
        "{} bytes were sent",
        proxy.uploaded()
    );
    assert_eq!(
        trainer.resumes_from(&setup.well_connected_machine(), URI),
        1
    );
}

#[test]
fn commits_keep_coming_on_a_link_slower_than_the_trainer() {
    let setup = Setup::new();
    let Setup { machine, proxy, .. } = &setup;
    let trainer = SteadyTrainer {
        interval: 0.2,
        keep: Some(1),
        ..SteadyTrainer::new(2 << 20, u64::MAX)
    };

    proxy.throttle(1 << 20);
    let job = machine.ckptsync(trainer.under_ckptsync(URI, &[])).start();
    job.wait_until("three are saved", |job| {
        job.stderr().matches("saved checkpoint-").count() >= 3
    });
    let run = job.kill();
    let saved = last_saved(&run, "checkpoint-").unwrap();
    assert!(saved > 3, "it did not skip ahead: {run}");

    let successor = setup.well_connected_machine();
    successor.ckptsync(["verify", URI]).succeeds();
    assert!(trainer.resumes_from(&successor, URI) >= saved);
}

#[test]
fn a_slow_restore_continues_from_where_a_reset_interrupted_it() {
    const SIZE: u64 = 1_200_000;
    let setup = Setup::new();
    let Setup { machine, proxy, .. } = &setup;
    let saver = setup.well_connected_machine();
    SteadyTrainer::new(SIZE, 1).command(&saver).succeeds();
    saver.ckptsync(["save", "out/checkpoint-1", URI]).succeeds();

    // At this rate, the whole download takes four times the time-out.
    proxy.throttle(100_000);
    let job = machine
        .ckptsync(["restore", URI, "restored", "--timeout", "3"])
        .start();
    job.wait_until("half is downloaded", |_| proxy.downloaded() > SIZE / 2);
    let connections = proxy.connections();
    proxy.reset_connections();
    job.wait().assert_success();

    setup.assert_restored(&saver);
    assert!(
        proxy.connections() > connections,
        "the reset interrupted no connection"
    );
    assert!(
        proxy.downloaded() < SIZE * 11 / 10,
        "{} bytes were downloaded",
        proxy.downloaded()
    );
}

#[test]
fn a_server_that_never_answers_stops_the_run_before_the_command_starts() {
    let setup = Setup::new();
    let Setup { machine, proxy, .. } = &setup;

    proxy.stall();
    let run = machine
        .ckptsync([
            "run",
            "out",
            URI,
            "--timeout",
            "1",
            "--",
            "touch",
            "started",
        ])
        .fails();
    assert_eq!(run.status.code(), Some(1), "{run}");
    assert!(run.stderr.contains(URI), "{run}");
    assert!(proxy.connections() > 0);
    assert!(!machine.path("started").exists());
}

#[test]
fn a_server_that_stops_answering_ends_a_finished_run_with_74() {
    let setup = Setup::new();
    let Setup { machine, proxy, .. } = &setup;

    proxy.stall_after(1 << 20);
    let run = SteadyTrainer::new(4 << 20, 1).under_ckptsync(URI, &["--timeout", "3"]);
    let run = machine.ckptsync(run).fails();
    assert_eq!(run.status.code(), Some(74), "{run}");
    assert!(setup.well_connected_machine().checkpoints(URI).is_empty());
    assert!(machine.path("out/checkpoint-1/trainer_state.json").exists());
}
