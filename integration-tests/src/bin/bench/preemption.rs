//! The steps that a notice costs with and without `--save-on-preemption`, and what the hook costs.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use integration_tests::{Job, Machine, Minio, Run, tools};
use rustix::process::Signal;

use crate::Bench;
use crate::measure::Series;
use crate::report::{Report, Target};

const FLAG: &str = "--save-on-preemption";
/// From the notice until the machine is gone.
const LEAD: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
enum Notice {
    Term,
    Aws,
}

pub fn measure(bench: &Bench, report: &mut Report) {
    let (minio, mut rng) = (&bench.minio, fastrand::Rng::with_seed(bench.seed));
    let steps = Vec::from_iter((0..bench.rounds.unwrap_or(3)).map(|_| rng.u64(110..160)));
    let mut rows = Vec::new();
    for (notice, name) in [
        (Notice::Term, "TERM"),
        (Notice::Aws, "AWS's Spot interruption"),
    ] {
        for options in [&[][..], &[FLAG]] {
            // The trainers mostly sleep, so the rounds can run together.
            let (before, all): (Vec<_>, Vec<_>) = thread::scope(|threads| {
                let lose = |step| threads.spawn(move || lost_steps(minio, notice, options, step));
                let rounds = Vec::from_iter(steps.iter().copied().map(lose));
                rounds
                    .into_iter()
                    .map(|it| it.join().expect("a count"))
                    .unzip()
            });
            let flag = if options.is_empty() { "No" } else { "Yes" };
            let [before, all] =
                [before, all].map(|it| Series::from_iter(it).summary().replace(".00", ""));
            rows.push([name.into(), flag.into(), before, all]);
        }
    }
    let header = [
        "Notice",
        "With the flag",
        "Steps lost from before the notice",
        "Steps lost in all",
    ];
    report.table(header, rows);

    let [hooked, bare] = seconds(minio, &[FLAG], "start");
    let [step, callbacks] = seconds(minio, &[], "steps");
    let added = seconds(minio, &[FLAG], "steps")[1] - callbacks;
    let target = |what: String, measured, at_most| Target {
        what,
        measured,
        at_most,
    };
    report.figures([
        target(
            "The hook adds to Python's start, ms".into(),
            (hooked - bare) * 1e3,
            20.0,
        ),
        target(
            format!("The hook adds to a step of {:.0} ms, %", step * 1e3),
            added / step * 100.0,
            1.0,
        ),
    ]);
}

fn run(machine: &Machine, uri: &str, options: &[&str], mode: &str) -> Command {
    let mut run = machine.ckptsync(["run", "out", uri]);
    run.args(options)
        .arg("--")
        .arg(tools::framework_program("python"));
    run.arg(tools::in_checkout(
        "integration-tests/src/bin/bench/preempted.py",
    ));
    run.arg(mode)
        .env("PYTHONPATH", tools::in_checkout("examples"));
    run.env("OMP_NUM_THREADS", "1");
    run
}

fn new_uri(minio: &Minio) -> String {
    minio.uri(&format!("preemption-{}", fastrand::u64(..)))
}

/// How many steps the store lacks: of those that were done when the notice came, and of all.
fn lost_steps(minio: &Minio, notice: Notice, options: &[&str], step: u64) -> (f64, f64) {
    let (endpoint, is_warned) = start_metadata_mock();
    let (machine, uri) = (Machine::new().connected_to(minio), new_uri(minio));
    let mut run = run(&machine, &uri, options, "train");
    run.env_remove("AWS_EC2_METADATA_DISABLED");
    let job = run
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", endpoint)
        .start();
    job.wait_until("it is time for the notice", |job| last_step(job) >= step);
    let at_notice = last_step(&job);
    match notice {
        Notice::Term => job.signal(Signal::TERM),
        Notice::Aws => is_warned.store(true, Ordering::Relaxed),
    }
    sleep(LEAD);
    job.kill();
    let stored = machine.checkpoints(&uri).pop().and_then(|it| it.step);
    let lost = |done: u64| done.saturating_sub(stored.unwrap_or(0)) as f64;
    (lost(at_notice), lost(last_step(&job)))
}

fn last_step(job: &Job) -> u64 {
    let step = |line: &str| line.strip_prefix("step ")?.parse().ok();
    job.stdout().lines().rev().find_map(step).unwrap_or(0)
}

/// EC2's metadata service. It announces an interruption once the flag is set.
fn start_metadata_mock() -> (String, Arc<AtomicBool>) {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let endpoint = format!("http://{}", listener.local_addr().expect("a bound socket"));
    let is_warned = Arc::new(AtomicBool::new(false));
    let flag = is_warned.clone();
    thread::spawn(move || {
        let mut deadline = None;
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: String = lines.take_while(|it| !it.is_empty()).collect();
            let (status, body) = if request.contains("/api/token") {
                (200, "token".to_owned())
            } else if request.contains("/instance-action") && flag.load(Ordering::Relaxed) {
                let time = deadline.get_or_insert_with(|| jiff::Timestamp::now() + LEAD);
                (
                    200,
                    format!(r#"{{"action": "terminate", "time": "{time:.0}"}}"#),
                )
            } else {
                (404, String::new())
            };
            let length = body.len();
            let _ = write!(
                stream,
                "HTTP/1.1 {status} \r\ncontent-length: {length}\r\n\r\n{body}"
            );
        }
    });
    (endpoint, is_warned)
}

/// The two figures that the script prints in this `mode`.
fn seconds(minio: &Minio, options: &[&str], mode: &str) -> [f64; 2] {
    let (machine, options) = (
        Machine::new().connected_to(minio),
        [options, &["--cloud=none"]].concat(),
    );
    let stdout = run(&machine, &new_uri(minio), &options, mode)
        .succeeds()
        .stdout;
    let line = stdout.lines().find_map(|it| it.strip_prefix("seconds "));
    let (first, second) = line.and_then(|it| it.split_once(' ')).expect("two figures");
    [first, second].map(|it| it.parse().expect("a number"))
}
