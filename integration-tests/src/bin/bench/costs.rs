//! What ckptsync costs when it is not moving bytes.

use std::fs;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use integration_tests::{Job, Machine, Minio, Proxy, Run, SteadyTrainer};

use crate::Bench;
use crate::measure::{Series, sample};
use crate::report::{Report, Target};

pub const MARKER: &str = "trainer_state.json";
const FILES_IN_AN_OLD_CHECKPOINT: u64 = 100;
/// The default `--every`, so that the window includes one pass of the log mirror.
const IDLE_WINDOW: Duration = Duration::from_secs(60);

pub fn measure(bench: &Bench, history: u64, report: &mut Report) {
    let (minio, rounds) = (&bench.minio, bench.rounds.unwrap_or(5));
    let mut targets = Vec::new();
    let mut note = |what: String, measured: f64, at_most| {
        eprintln!("{what}: {measured:.2}");
        targets.push(Target {
            what,
            measured,
            at_most,
        });
    };
    let reaction = reaction_seconds(minio, 4 * u64::from(rounds));
    note(
        "From a marker to the first bytes sent, median s".into(),
        reaction.median(),
        0.5,
    );
    note("The same, slowest s".into(), reaction.max(), 0.5);

    let files = history * FILES_IN_AN_OLD_CHECKPOINT;
    eprintln!("making {history} commits and {files} files");
    let (uri, machine_with_history) = (minio.uri("history"), Machine::new().connected_to(minio));
    scope(|threads| {
        threads.spawn(|| write_old_checkpoints(&machine_with_history, history));
        make_commits(minio, &uri, history);
    });
    let [listing, start_up] = listing_and_start_up_seconds(minio, &uri, rounds);
    note(
        format!("`ls` of {history} commits, s"),
        listing.median(),
        2.0,
    );
    note(
        format!("`run` on {history} commits, until the command starts, s"),
        start_up.median(),
        2.0,
    );

    let idle = idle_cpu_percent(&machine_with_history, &minio.uri("idle"), history);
    note(
        format!("Watching {files} files in old checkpoints, % of a core"),
        idle,
        2.0,
    );
    report.figures(targets);
}

/// Starts `ckptsync run` with a command that does nothing.
fn run_idle(machine: &Machine, dir: &str, uri: &str) -> Job {
    let command = "echo started; exec sleep 86400";
    let job = machine
        .ckptsync(["run", dir, uri, "--keep", "1", "--", "sh", "-c", command])
        .start();
    job.wait_for_output("started\n");
    job
}

fn reaction_seconds(minio: &Minio, saves: u64) -> Series {
    // This is more than all the requests without checkpoint data add up to.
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
        // Wait for a random time, so that the marker is not in step with the polling.
        sleep(Duration::from_millis(fastrand::u64(0..500)));

        let (sent, start) = (proxy.uploaded(), Instant::now());
        fs::copy(machine.path(MARKER), watched.join(MARKER)).expect("a new marker");
        job.wait_until("data flows", |_| proxy.uploaded() > sent + DATA_IS_FLOWING);
        let seconds = start.elapsed().as_secs_f64();
        job.wait_for_output(&format!("saved {name} "));
        seconds
    };
    (1..=saves).map(react_to).collect()
}

fn write_old_checkpoints(machine: &Machine, checkpoints: u64) {
    SteadyTrainer::new(1 << 10, checkpoints)
        .command(machine)
        .succeeds();
    for step in 1..=checkpoints {
        // The trainer wrote three files.
        for file in 3..FILES_IN_AN_OLD_CHECKPOINT {
            machine.write(format!("out/checkpoint-{step}/part-{file}.json"), "{}");
        }
    }
}

fn idle_cpu_percent(machine: &Machine, uri: &str, checkpoints: u64) -> f64 {
    let job = run_idle(machine, "out", uri);
    job.wait_for_output(&format!("saved checkpoint-{checkpoints} "));
    cpu_percent_while_idle(&job)
}

/// Lets `job` finish what follows a commit, and then measures its share of a core.
pub fn cpu_percent_while_idle(job: &Job) -> f64 {
    sleep(Duration::from_secs(5));

    eprintln!("watching an idle run for {} s", IDLE_WINDOW.as_secs());
    let (before, start) = (cpu_seconds(job), Instant::now());
    sleep(IDLE_WINDOW);
    assert!(job.is_running(), "ckptsync ended by itself: {}", job.kill());
    100.0 * (cpu_seconds(job) - before) / start.elapsed().as_secs_f64()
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

/// Commits to a local folder, and copies that to `uri`. Committing this many checkpoints directly to
/// MinIO would be much slower.
fn make_commits(minio: &Minio, uri: &str, commits: u64) {
    // The folder is in memory, so that no commit waits for the disk.
    let store = tempfile::tempdir_in("/dev/shm").expect("a folder in memory");
    let store = store.path().to_str().expect("a UTF-8 path");
    let writer = Machine::new().connected_to(minio);
    // Split the work into four runs, so that none of them reaches the time limit for a command.
    for share in 1..=4 {
        let trainer = SteadyTrainer::new(1 << 10, (commits * share).div_ceil(4));
        writer
            .ckptsync(trainer.under_ckptsync(store, &[]))
            .succeeds();
    }
    writer.ckptsync(["sync", store, uri]).succeeds();
    assert_eq!(writer.checkpoints(uri).len() as u64, commits);
}

fn listing_and_start_up_seconds(minio: &Minio, uri: &str, rounds: u32) -> [Series; 2] {
    let fresh_machine = || Machine::new().connected_to(minio);
    let list = |_| sample(fresh_machine().ckptsync(["ls", uri, "--json"])).wall_seconds;
    let start_up = |_| {
        let machine = fresh_machine();
        let launched = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .expect("a clock past 1970");
        let run = machine
            .ckptsync(["run", "out", uri, "--", "date", "+%s.%N"])
            .succeeds();
        run.stdout.trim().parse::<f64>().expect("the time") - launched.as_secs_f64()
    };
    [
        (0..rounds).map(list).collect(),
        (0..rounds).map(start_up).collect(),
    ]
}
