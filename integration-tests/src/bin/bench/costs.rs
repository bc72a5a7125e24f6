//! What ckptsync costs when it is not moving bytes.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use integration_tests::{Job, Machine, Minio, Proxy, Run, SteadyTrainer};

use crate::contender::empty_store;
use crate::measure::{Series, sample};
use crate::report::{Target, print_targets};

const MARKER: &str = "trainer_state.json";
const FILES_IN_AN_OLD_CHECKPOINT: u64 = 100;
/// Longer than the default `--every`, so that it takes in one mirroring of other files.
const IDLE_WINDOW: Duration = Duration::from_secs(65);

pub fn measure(minio: &Minio, history: u64, rounds: u32) {
    eprintln!("timing the reaction to a marker");
    let reaction = reaction_seconds(minio, 4 * u64::from(rounds));
    eprintln!("watching old checkpoints for {} s", IDLE_WINDOW.as_secs());
    let idle = idle_cpu_percent(minio, history);
    eprintln!("making {history} commits");
    let [listing, start_up] = listing_and_start_up_seconds(minio, history, rounds);
    empty_store(minio);

    let files = history * FILES_IN_AN_OLD_CHECKPOINT;
    let target = |what: &str, measured, at_most| Target {
        what: what.to_owned(),
        measured,
        at_most,
    };
    println!("\n## Costs");
    print_targets(&[
        target(
            "From a marker to the first bytes sent, median s",
            reaction.median(),
            0.5,
        ),
        target("The same, slowest s", reaction.max(), 0.5),
        target(
            &format!("Watching {files} files in old checkpoints, % of a core"),
            idle,
            2.0,
        ),
        target(
            &format!("`ls` of {history} commits, s"),
            listing.median(),
            2.0,
        ),
        target(
            &format!("`run` on {history} commits, until the command starts, s"),
            start_up.median(),
            2.0,
        ),
    ]);
}

/// `ckptsync run` around a command that does nothing.
fn run_idle(machine: &Machine, dir: &str, uri: &str) -> Job {
    let idler = "echo started; exec sleep 86400";
    let job = machine
        .ckptsync(["run", dir, uri, "--keep", "1", "--", "sh", "-c", idler])
        .start();
    job.wait_for_output("started\n");
    job
}

fn reaction_seconds(minio: &Minio, saves: u64) -> Series {
    // More than the requests that carry no checkpoint data add up to.
    const DATA_IS_FLOWING: u64 = 64 << 10;
    let proxy = Proxy::start(minio.port());
    let machine = Machine::new().connected_to(&minio.through(&proxy));
    SteadyTrainer::new(16 << 20, saves)
        .command(&machine)
        .succeeds();
    let job = run_idle(&machine, "watched", &minio.uri("reaction"));

    let react_to = |step| {
        let name = format!("checkpoint-{step}");
        let (prepared, watched) = (
            machine.path("out").join(&name),
            machine.path("watched").join(&name),
        );
        fs::rename(prepared.join(MARKER), machine.path(MARKER)).expect("the prepared marker");
        fs::rename(&prepared, &watched).expect("the prepared checkpoint");
        // Out of step with any polling.
        sleep(Duration::from_millis(fastrand::u64(0..1000)));

        let (sent, start) = (proxy.uploaded(), Instant::now());
        fs::copy(machine.path(MARKER), watched.join(MARKER)).expect("a new marker");
        job.wait_until("data flows", |_| proxy.uploaded() > sent + DATA_IS_FLOWING);
        let seconds = start.elapsed().as_secs_f64();
        job.wait_for_output(&format!("saved {name} "));
        seconds
    };
    (1..=saves).map(react_to).collect()
}

fn idle_cpu_percent(minio: &Minio, checkpoints: u64) -> f64 {
    let machine = Machine::new().connected_to(minio);
    SteadyTrainer::new(1 << 10, checkpoints)
        .command(&machine)
        .succeeds();
    for step in 1..=checkpoints {
        // The trainer wrote three files.
        for file in 3..FILES_IN_AN_OLD_CHECKPOINT {
            machine.write(format!("out/checkpoint-{step}/part-{file}.json"), "{}");
        }
    }
    let job = run_idle(&machine, "out", &minio.uri("idle"));
    job.wait_for_output(&format!("saved checkpoint-{checkpoints} "));
    sleep(Duration::from_secs(5));

    let (before, start) = (cpu_seconds(&job), Instant::now());
    sleep(IDLE_WINDOW);
    assert!(job.is_running(), "ckptsync ended by itself: {}", job.kill());
    100.0 * (cpu_seconds(&job) - before) / start.elapsed().as_secs_f64()
}

/// The user and system time of a running process, all threads together.
fn cpu_seconds(job: &Job) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{}/stat", job.pid().as_raw_nonzero()));
    let stat = stat.expect("a running process");
    let after_name = stat.rsplit_once(") ").expect("a name in brackets").1;
    let utime_and_stime = after_name.split(' ').skip(11).take(2);
    utime_and_stime
        .map(|ticks| ticks.parse::<f64>().expect("a number"))
        .sum::<f64>()
        / TICKS_PER_SECOND
}

fn listing_and_start_up_seconds(minio: &Minio, commits: u64, rounds: u32) -> [Series; 2] {
    let uri = minio.uri("history");
    let fresh_machine = || Machine::new().connected_to(minio);
    let writer = fresh_machine();
    writer
        .ckptsync(SteadyTrainer::new(1 << 10, commits).under_ckptsync(&uri, &[]))
        .succeeds();
    assert_eq!(writer.checkpoints(&uri).len() as u64, commits);

    let list = |_| sample(fresh_machine().ckptsync(["ls", &uri, "--json"])).wall_seconds;
    let start_up = |_| {
        let machine = fresh_machine();
        let launched = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .expect("a clock past 1970");
        let run = machine
            .ckptsync(["run", "out", &uri, "--", "date", "+%s.%N"])
            .succeeds();
        run.stdout.trim().parse::<f64>().expect("the time") - launched.as_secs_f64()
    };
    [
        (0..rounds).map(list).collect(),
        (0..rounds).map(start_up).collect(),
    ]
}
