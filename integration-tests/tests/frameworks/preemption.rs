//! Unchanged scripts that ckptsync makes save when the machine is about to go away.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use integration_tests::{Job, Machine, Run, first_step, tools};
use rustix::process::{Signal, kill_process};

use crate::resume_test::{final_weights, training_machine};

const TRAINER: &str = "integration-tests/tests/frameworks/scripts/with_trainer.py";
const LIGHTNING: &str = "integration-tests/tests/frameworks/scripts/with_lightning.py";
const RESUME_ARG: &str = "--resume-arg=--resume-from-checkpoint={}";
const TORCHRUN: [&str; 5] = [
    "--nproc-per-node=2",
    "--local-addr=127.0.0.1",
    "--rdzv-backend=c10d",
    "--rdzv-conf=store_type=file",
    "--rdzv-endpoint=rendezvous",
];
/// The scripts do not save at this step by themselves.
const WARNED_AT_STEP: u64 = 3;

fn run(machine: &Machine, store: &str, options: &[&str], program: &str, args: &[&str]) -> Command {
    let mut command =
        machine.ckptsync(["run", "out", store, "--save-on-preemption", "--cloud=none"]);
    // With several ranks, the Trainer would ask for "cpu:0", into which torch cannot load.
    command
        .env("ACCELERATE_TORCH_DEVICE", "cpu")
        .args(options)
        .arg("--")
        .arg(tools::framework_program(program));
    command.args(args.iter().map(|arg| match arg.ends_with(".py") {
        true => tools::in_checkout(arg),
        false => arg.into(),
    }));
    command
}

/// The script waits within [`WARNED_AT_STEP`] until the file `warned` exists.
fn start_slowly(mut command: Command) -> Job {
    let hook = tools::in_checkout("integration-tests/tests/frameworks/slow");
    let command = command.env("PYTHONPATH", hook);
    command
        .env("WAIT_AT_STEP", WARNED_AT_STEP.to_string())
        .start()
}

fn warn(job: &Job, machines: &[&Machine]) {
    job.signal(Signal::TERM);
    job.wait_for_output("taking SIGTERM as a notice");
    machines.iter().for_each(|it| it.write("warned", ""));
}

/// Slurm signals every process of a job, so torchrun and its workers get the signal directly.
#[test]
fn two_ranks_of_the_trainer_save_on_term_and_end_on_the_weights_of_an_uninterrupted_run() {
    let (machine, args) = (training_machine(), [&TORCHRUN[..], &[TRAINER]].concat());
    let command = || run(&machine, "store", &[RESUME_ARG], "torchrun", &args);
    let job = start_slowly(command());
    job.wait_until("both ranks wait", |it| {
        it.stdout().matches("within the step").count() == 2
    });
    let is_python = |pid: &_| {
        let line = fs::read(format!(
            "/proc/{}/cmdline",
            rustix::process::Pid::as_raw(Some(*pid))
        ));
        line.is_ok_and(|it| String::from_utf8_lossy(&it).contains("with_trainer.py"))
    };
    for pid in job.descendants().into_iter().filter(is_python) {
        kill_process(pid, Signal::TERM).unwrap();
    }
    warn(&job, &[&machine]);
    let preempted = job.wait();
    assert!(!preempted.stdout.contains("final weights"), "{preempted}");
    assert_eq!(machine.checkpoints("store")[0].step, Some(WARNED_AT_STEP));

    fs::remove_dir_all(machine.path("out")).unwrap();
    let _ = fs::remove_file(machine.path("rendezvous"));
    let resumed = command().succeeds();
    assert_eq!(first_step(&resumed.stdout), Some(WARNED_AT_STEP));
    let uninterrupted = run(&training_machine(), "store", &[], "torchrun", &args).succeeds();
    assert_eq!(final_weights(&resumed), final_weights(&uninterrupted));
}

#[test]
fn both_nodes_save_when_only_the_second_is_warned() {
    let (first, second) = (training_machine(), training_machine());
    let store = first.path("store").display().to_string();
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let jobs = [(&first, "0"), (&second, "1")].map(|(machine, rank)| {
        let options = ["--nodes=2", "--node-rank", rank];
        let mut command = run(machine, &store, &options, "python", &[TRAINER]);
        command.envs([("RANK", rank), ("WORLD_SIZE", "2"), ("LOCAL_RANK", "0")]);
        command.envs([
            ("MASTER_ADDR", "127.0.0.1"),
            ("MASTER_PORT", &port.to_string()),
        ]);
        start_slowly(command)
    });
    jobs.iter()
        .for_each(|it| it.wait_for_output("within the step"));
    warn(&jobs[1], &[&first, &second]);
    jobs[0].wait_for_output("saved checkpoint-3 ");
    first.ckptsync(["restore", &store, "copy"]).succeeds();
    for file in ["model.safetensors", "rng_state_0.pth", "rng_state_1.pth"] {
        assert!(
            first.path("copy/checkpoint-3").join(file).is_file(),
            "{file}"
        );
    }
}

#[test]
fn lightning_saves_on_term_and_resumes_from_that_step() {
    for args in [&[LIGHTNING][..], &[LIGHTNING, "--monitor", "--link-last"]] {
        let machine = training_machine();
        let command = || run(&machine, "store", &[], "python", args);
        let job = start_slowly(command());
        job.wait_for_output("within the step");
        warn(&job, &[&machine]);
        let preempted = job.wait();
        assert!(!preempted.stdout.contains("final weights"), "{preempted}");

        fs::remove_dir_all(machine.path("out")).unwrap();
        let resumed = command().succeeds();
        assert_eq!(
            first_step(&resumed.stdout),
            Some(WARNED_AT_STEP),
            "{preempted}\n{resumed}"
        );
    }
}
