//! SIGKILL to the trainer, to ckptsync, to both, and to the server.

use std::thread::sleep;
use std::time::Duration;
use std::{env, fs};

use integration_tests::{
    Job, Machine, Minio, Proxy, Run, SteadyTrainer, first_step, last_saved, wait_until,
};
use rustix::process::{Pid, Signal, kill_process};

use crate::backend::Backend;

/// Large enough that both of a checkpoint's big files are uploaded in parts.
const SIZE: u64 = 36 << 20;

#[derive(Clone, Copy, Debug)]
enum KillTarget {
    Machine,
    Trainer,
    Ckptsync,
}

fn trainer_of(job: &Job) -> Pid {
    let is_trainer = |pid: &Pid| {
        let words = fs::read_to_string(format!("/proc/{}/cmdline", pid.as_raw_nonzero()));
        words.is_ok_and(|words| words.contains("steady_trainer.py"))
    };
    job.descendants()
        .into_iter()
        .find(is_trainer)
        .expect("a running trainer")
}

fn saves_written(job: &Job) -> usize {
    job.stdout().matches("wrote step").count()
}

fn kill(job: &Job, target: KillTarget) {
    match target {
        KillTarget::Machine => assert!(job.is_running(), "{}", job.kill()),
        KillTarget::Trainer => {
            kill_process(trainer_of(job), Signal::KILL).unwrap();
            let ended = job.wait();
            assert_eq!(ended.status.code(), Some(128 + 9), "{ended}");
        }
        KillTarget::Ckptsync => {
            let trainer = trainer_of(job);
            job.signal(Signal::KILL);
            let before = saves_written(job);
            wait_until("the trainer saves again without ckptsync", || {
                saves_written(job) > before
            });
            kill_process(trainer, Signal::KILL).unwrap();
        }
    }
}

#[test]
fn no_kill_loses_a_checkpoint_that_was_reported_saved() {
    let seed = env::var("CKPTSYNC_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(seed);
    let backend = Backend::S3(Minio::start());
    let uri = backend.uri();
    let trainer = SteadyTrainer {
        interval: 0.5,
        keep: Some(2),
        ..SteadyTrainer::new(SIZE, u64::MAX)
    };
    let mut machine = backend.new_machine();
    let mut safe_step = 0;

    for target in [
        KillTarget::Machine,
        KillTarget::Trainer,
        KillTarget::Machine,
        KillTarget::Ckptsync,
    ]
    .repeat(4)
    {
        let (saves_first, keeps_disk, delay) = (rng.bool(), rng.bool(), rng.u64(0..800));
        println!(
            "seed {seed}: {target:?} dies after {delay} ms, saves first: {saves_first}, keeps its disk: {keeps_disk}"
        );
        let job = machine
            .ckptsync(trainer.under_ckptsync(&uri, &["--keep", "2"]))
            .start();
        if saves_first {
            job.wait_for_output("saved checkpoint-");
        } else if !matches!(target, KillTarget::Machine) {
            job.wait_for_output("starting from step");
        }
        sleep(Duration::from_millis(delay));
        kill(&job, target);

        let run = job.kill();
        assert!(!run.stderr.contains("damaged"), "{run}");
        assert!(
            first_step(&run.stdout).is_none_or(|step| step >= safe_step),
            "{run}"
        );
        safe_step = safe_step.max(last_saved(&run, "checkpoint-").unwrap_or(0));
        if !keeps_disk {
            machine = backend.new_machine();
        }
        machine.ckptsync(["verify", &uri]).succeeds();
    }

    let newest = machine.checkpoints(&uri).last().unwrap().step.unwrap();
    let finisher = SteadyTrainer {
        steps: newest + 3,
        keep: None,
        ..trainer
    };
    let last_run = backend
        .new_machine()
        .ckptsync(finisher.under_ckptsync(&uri, &["--keep", "2"]))
        .succeeds();
    assert!(
        first_step(&last_run.stdout).unwrap() >= safe_step,
        "{last_run}"
    );
    backend.assert_holds_exactly(&[newest + 2, newest + 3], &SteadyTrainer::FILES);
}

#[test]
fn the_next_run_collects_the_multipart_uploads_of_a_killed_one() {
    let minio = Minio::start();
    let (uri, proxy) = (minio.uri("job"), Proxy::start(minio.port()));
    let run = SteadyTrainer::new(SIZE, 1).under_ckptsync(&uri, &[]);

    let first_machine = Machine::new().connected_to(&minio.through(&proxy));
    // This is more than the size of one file, so both uploads have begun by then.
    proxy.stall_after(SIZE * 2 / 3);
    let job = first_machine.ckptsync(&run).start();
    job.wait_until("the upload is under way", |_| proxy.is_stalled());
    job.kill();
    drop(proxy);
    assert!(!minio.unfinished_uploads().is_empty());

    let rerun = Machine::new()
        .connected_to(&minio)
        .ckptsync(&run)
        .succeeds();
    assert_eq!(first_step(&rerun.stdout), Some(0));
    assert_eq!(minio.unfinished_uploads(), [""; 0]);
    Backend::S3(minio).assert_holds_exactly(&[1], &SteadyTrainer::FILES);
}

#[test]
fn an_upload_survives_a_restart_of_the_server() {
    let mut minio = Minio::start();
    let (uri, proxy) = (minio.uri("job"), Proxy::start(minio.port()));
    let trainer = SteadyTrainer {
        stay_until: Some("done"),
        ..SteadyTrainer::new(SIZE, 1)
    };
    let machine = Machine::new().connected_to(&minio.through(&proxy));

    proxy.stall_after(SIZE * 2 / 3);
    let job = machine.ckptsync(trainer.under_ckptsync(&uri, &[])).start();
    job.wait_until("the upload is under way", |_| proxy.is_stalled());
    minio.kill();
    let connections = proxy.connections();
    proxy.heal();
    job.wait_until("it has tried the dead server", |_| {
        proxy.connections() > connections + 4
    });
    assert!(
        !job.stderr().contains("saved checkpoint-"),
        "{}",
        job.stderr()
    );

    minio.start_again();
    job.wait_for_output("saved checkpoint-1");
    machine.write("done", "");
    job.wait().assert_success();
    assert_eq!(
        trainer.resumes_from(&Machine::new().connected_to(&minio), &uri),
        1
    );
}
