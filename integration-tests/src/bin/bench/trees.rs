//! What it costs to store the files in DIR that are not checkpoints.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write as _;
use std::path::PathBuf;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum, value_parser};
use integration_tests::{Job, Machine, Minio, Run, SteadyTrainer, digests, random_bytes, tools};

use crate::costs::{MARKER, cpu_percent_while_idle};
use crate::counting_proxy::CountingProxy;
use crate::measure::{MIB, Series, sample};
use crate::report::{Report, Target};
use crate::{Bench, all_if_empty};

const CHECKPOINT_SIZE: u64 = 1 << 20;
const CHANGED_FILES: u64 = 10;
/// The checkpoints before those that are measured. After them, `--keep 2` prunes at every commit.
const WARM_UP: u64 = 2;
/// Long enough for all that follows a commit. Twenty of these make one default `--every`.
const COMMIT_INTERVAL: Duration = Duration::from_secs(3);
const LOG_SIZE: usize = 100 << 20;
const LOG_SECONDS: u32 = 20;
const FILES_PAST_THE_LIMIT: u64 = 300_000;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// Measure only these parts of "trees" [default: all]
    #[arg(long, value_delimiter = ',', value_name = "PARTS")]
    tree_parts: Vec<Part>,
    /// The number of small files in "trees"
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u64).range(CHANGED_FILES..))]
    tree_files: u64,
    /// The 0.1.0 binary whose requests "trees" counts [default: from `scripts/install released`]
    #[arg(long, value_name = "FILE")]
    released: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// The requests for each commit, beside those of 0.1.0
    Requests,
    /// The time until a checkpoint is saved, and the CPU time of an idle run
    Delay,
    /// Time and memory with ten times as many files
    Growth,
    /// The bytes sent for a large log that grows
    Log,
    /// The warning about a DIR that is past the limit
    Limit,
}

pub fn measure(bench: &Bench, options: &Options, report: &mut Report) {
    let (minio, files) = (&bench.minio, options.tree_files);
    let rounds = u64::from(bench.rounds.unwrap_or(5));
    let mut results = Results::default();
    for part in all_if_empty(&options.tree_parts) {
        match part {
            Part::Requests => requests(minio, options, 4 * rounds, &mut results),
            Part::Delay => delay(minio, files, 2 * rounds, &mut results),
            Part::Growth => growth(minio, files, rounds, &mut results),
            Part::Log => growing_log(minio, &mut results),
            Part::Limit => past_the_limit(minio, &mut results),
        }
    }
    report.table(["ckptsync", "Measured"], results.rows);
    report.targets(results.targets);
}

#[derive(Default)]
struct Results {
    rows: Vec<[String; 2]>,
    targets: Vec<Target>,
}

impl Results {
    fn note(&mut self, what: impl Into<String>, measured: String) {
        let what = what.into();
        eprintln!("{what}: {measured}");
        self.rows.push([what, measured]);
    }

    fn target(&mut self, what: impl Into<String>, measured: f64, at_most: f64) {
        self.targets.push(Target {
            what: what.into(),
            measured,
            at_most,
        });
    }
}

fn requests(minio: &Minio, options: &Options, commits: u64, results: &mut Results) {
    let files = options.tree_files;
    let released = match &options.released {
        Some(path) => path.canonicalize().expect("the file that --released names"),
        None => tools::released_ckptsync("0.1.0"),
    };
    let current = tools::ckptsync().to_owned();
    let cases = [
        ("this version", &current, files, true),
        // Its first mirror begins only after one `--every`, and is slow in a debug build.
        ("0.1.0", &released, files, false),
        ("this version", &current, 0, false),
        ("0.1.0", &released, 0, false),
    ];
    // These are counts and not times, so the cases can run together.
    let counts = scope(|threads| {
        let started = cases.map(|(_, binary, files, counts_mirror)| {
            let mut trainer = Trainer::new(minio, files, commits);
            trainer.machine = trainer.machine.with_ckptsync(binary.clone());
            threads.spawn(move || requests_per_commit(&trainer, commits, counts_mirror))
        });
        started.map(|it| it.join().expect("a count"))
    });
    for ((version, _, files, _), (requests, mirrored)) in cases.into_iter().zip(counts) {
        let mirrored = mirrored.map_or_else(String::new, |it| format!(", and {it:.1} to `files/`"));
        results.note(
            format!("Requests for each commit, {files} files, {version}"),
            format!("{requests:.1}{mirrored}"),
        );
    }
    let more = counts[0].0 - counts[1].0;
    results.target("More requests for each commit than 0.1.0", more, 5.0);
}

/// The requests other than writes to `files/`. With `counts_mirror`, it waits for the first mirror
/// to end, and returns those writes too.
fn requests_per_commit(trainer: &Trainer, commits: u64, counts_mirror: bool) -> (f64, Option<f64>) {
    let job = trainer.start(&[]);
    trainer.warm_up(&job);
    if counts_mirror {
        trainer.wait_for_mirror(&job);
    }
    sleep(COMMIT_INTERVAL);

    let proxy = &trainer.proxy;
    let (others, mirrored) = (proxy.other_requests(), proxy.mirrored());
    for step in 1..=commits {
        let start = Instant::now();
        trainer.save(&job, WARM_UP + step);
        sleep(COMMIT_INTERVAL.saturating_sub(start.elapsed()));
    }
    let mean = |count| count as f64 / commits as f64;
    (
        mean(proxy.other_requests() - others),
        counts_mirror.then(|| mean(proxy.mirrored() - mirrored)),
    )
}

fn delay(minio: &Minio, files: u64, saves: u64, results: &mut Results) {
    let mut reference = |what: String, files, options: &[&str]| {
        let trainer = Trainer::new(minio, files, saves);
        let job = trainer.start(options);
        trainer.warm_up(&job);
        let seconds = trainer.seconds_until_saved(&job, saves);
        results.note(format!("Until saved, {what}, s"), seconds.summary());
        seconds.median()
    };
    reference("0 files".into(), 0, &[]);
    let excluded = reference(
        format!("{files} files excluded"),
        files,
        &["--exclude", "/samples"],
    );

    let trainer = Trainer::new(minio, files, saves);
    let job = trainer.start(&[]);
    trainer.warm_up(&job);
    trainer.wait_for_mirror(&job);
    let seconds = trainer.seconds_until_saved(&job, saves);
    results.note(format!("Until saved, {files} files, s"), seconds.summary());
    let later = seconds.median() - excluded;
    results.target("Saved later than with the files excluded, s", later, 0.3);

    let what = format!("Idle with {files} files, % of a core");
    let idle = cpu_percent_while_idle(&job);
    results.note(&what, format!("{idle:.2}"));
    results.target(what, idle, 2.0);
}

fn growth(minio: &Minio, files: u64, saves: u64, results: &mut Results) {
    const FIGURES: [&str; 5] = [
        "First tree, s",
        "Until saved during the first mirror, median s",
        "Peak of `run`, MiB",
        "`restore --all`, s",
        "Peak of `restore --all`, MiB",
    ];
    let [few, many] = [files, 10 * files].map(|files| {
        let figures = time_and_memory(minio, files, saves);
        for (what, figure) in FIGURES.into_iter().zip(figures) {
            results.note(format!("{files} files: {what}"), format!("{figure:.2}"));
        }
        figures
    });
    for (what, (few, many)) in FIGURES.into_iter().zip(few.into_iter().zip(many)) {
        results.target(format!("{what}: growth factor"), many / few, 10.0);
    }
}

fn time_and_memory(minio: &Minio, files: u64, saves: u64) -> [f64; 5] {
    let trainer = Trainer::new(minio, files, saves);
    let start = Instant::now();
    let job = trainer.start(&[]);
    trainer.save(&job, 1);
    job.wait_for_output(&format!("recorded the tree of DIR, with {files} files"));
    let first_tree = start.elapsed().as_secs_f64();
    trainer.save(&job, WARM_UP);
    let until_saved = trainer.seconds_until_saved(&job, saves).median();
    let peak = peak_mib(&job);
    // A clean exit would wait for the mirror, which takes minutes.
    job.kill();

    let fresh = Machine::new().connected_to(minio);
    let restore = sample(fresh.ckptsync(["restore", &trainer.uri, "dir", "--all"]));
    let [restored, written] = [&fresh, &trainer.machine].map(|it| digests(&it.path("dir/samples")));
    assert!(restored == written, "the restored files differ");
    [
        first_tree,
        until_saved,
        peak,
        restore.wall_seconds,
        restore.peak_mib,
    ]
}

pub fn peak_mib(job: &Job) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", job.pid().as_raw_nonzero()));
    let status = status.expect("a running process");
    let line = status.lines().find_map(|it| it.strip_prefix("VmHWM:"));
    let kib = line.and_then(|it| it.trim_end_matches("kB").trim().parse::<f64>().ok());
    kib.expect("the peak of resident memory") / 1024.0
}

fn growing_log(minio: &Minio, results: &mut Results) {
    let trainer = Trainer::new(minio, 0, 0);
    let mut text = String::new();
    while text.len() < LOG_SIZE {
        let (step, loss) = (text.len() / 50, fastrand::f64());
        writeln!(text, "step {step}: loss {loss}, lr 0.0003").expect("room in a string");
    }
    trainer.machine.write("dir/train.log", text);
    let mut reported = 0;
    let mut note = |when: &str| {
        let sent = trainer.proxy.uploaded() - reported;
        reported += sent;
        let what = format!("A log of {} MiB: MiB sent {when}", LOG_SIZE >> 20);
        results.note(what, format!("{:.2}", sent as f64 / MIB));
    };

    let job = trainer.start(&["--every", "2"]);
    trainer.save(&job, 1);
    // A commit does not wait long for a large file, so the log may follow in a revision.
    job.wait_for_output("recorded the tree of DIR, with 1 files");
    sleep(COMMIT_INTERVAL);
    note("at first");

    let path = trainer.machine.path("dir/train.log");
    let mut log = File::options().append(true).open(path).expect("the log");
    for _ in 0..LOG_SECONDS {
        log.write_all(b"one more line\n").expect("room for a line");
        sleep(Duration::from_secs(1));
    }
    note(&format!("while it grows for {LOG_SECONDS} s"));
    trainer.finish(&job);
    note("at exit");
}

fn past_the_limit(minio: &Minio, results: &mut Results) {
    let trainer = Trainer::new(minio, 0, 0);
    eprintln!("making {FILES_PAST_THE_LIMIT} files");
    // Hard links are much quicker to make than files, and count towards the limit in the same way.
    for folder in 0..FILES_PAST_THE_LIMIT / 1000 {
        let path = |file| {
            trainer
                .machine
                .path(format!("dir/dataset/{folder}/{file}.txt"))
        };
        trainer.machine.write(path(0), "");
        for file in 1..1000 {
            fs::hard_link(path(0), path(file)).expect("a new link");
        }
    }
    let mut note = |what: &str, seconds: f64| {
        let what = format!("{FILES_PAST_THE_LIMIT} files: {what}, s");
        results.note(what, format!("{seconds:.2}"));
    };

    let start = Instant::now();
    let job = trainer.start(&[]);
    eprintln!("waiting for the warning");
    let (warned, saved) = scope(|threads| {
        let saved = threads.spawn(|| trainer.save(&job, 1));
        job.wait_for_output("--exclude '/dataset");
        (start.elapsed(), saved.join().expect("a saved checkpoint"))
    });
    note("From the start to the warning", warned.as_secs_f64());
    note("Until saved", saved);
    trainer.finish(&job);
    let fresh = Machine::new().connected_to(minio);
    assert_eq!(
        SteadyTrainer::new(CHECKPOINT_SIZE, 0).resumes_from(&fresh, &trainer.uri),
        1
    );
}

/// Plays a trainer whose DIR, `dir`, holds small files beside its checkpoints.
struct Trainer {
    machine: Machine,
    proxy: CountingProxy,
    uri: String,
    files: u64,
}

impl Trainer {
    /// Writes the small files, and prepares the checkpoints outside DIR.
    fn new(minio: &Minio, files: u64, saves: u64) -> Self {
        let proxy = CountingProxy::start(minio.port());
        let trainer = Self {
            machine: Machine::new().connected_to(&minio.at(&proxy.endpoint())),
            proxy,
            uri: minio.uri(&format!("trees-{}", fastrand::u64(..))),
            files,
        };
        SteadyTrainer::new(CHECKPOINT_SIZE, WARM_UP + saves)
            .command(&trainer.machine)
            .succeeds();
        (0..files).for_each(|file| trainer.write_file(file));
        // Flush now, so that ckptsync does not pay for these dirty pages.
        rustix::fs::sync();
        trainer
    }

    fn write_file(&self, file: u64) {
        let path = format!("dir/samples/{}/{file}.bin", file / 100);
        self.machine
            .write(path, random_bytes(fastrand::u64(..), 1 << 10));
    }

    /// Starts `ckptsync run` with a command that does nothing until [`Self::finish`].
    fn start(&self, options: &[&str]) -> Job {
        let run = ["run", "dir", &self.uri, "--keep", "2", "--verbose"];
        let command = ["--", "sh", "-c", "mkfifo end; echo started; exec cat end"];
        let job = self
            .machine
            .ckptsync([&run, options, &command].concat())
            .start();
        job.wait_for_output("started\n");
        job
    }

    fn finish(&self, job: &Job) {
        assert!(job.is_running(), "ckptsync ended by itself: {}", job.kill());
        self.machine.write("end", "");
        job.wait().assert_success();
    }

    fn warm_up(&self, job: &Job) {
        for step in 1..=WARM_UP {
            self.save(job, step);
        }
    }

    fn wait_for_mirror(&self, job: &Job) {
        job.wait_until("`files/` has every file", |_| {
            self.proxy.mirrored() >= self.files
        });
    }

    /// Changes some files and saves a checkpoint. Returns the seconds from its last byte to "saved".
    fn save(&self, job: &Job, step: u64) -> f64 {
        for change in 0..CHANGED_FILES.min(self.files) {
            self.write_file((change * self.files / CHANGED_FILES + step) % self.files);
        }
        let path = |folder, step| self.machine.path(format!("{folder}/checkpoint-{step}"));
        let (prepared, saved) = (path("out", step), path("dir", step));
        let marker = self.machine.path(MARKER);
        fs::rename(prepared.join(MARKER), &marker).expect("the prepared marker");
        fs::rename(&prepared, &saved).expect("the prepared checkpoint");
        // Wait for a random time, so that the marker is not in step with the polling.
        sleep(Duration::from_millis(fastrand::u64(0..500)));

        fs::copy(&marker, saved.join(MARKER)).expect("a new marker");
        let start = Instant::now();
        job.wait_for_output(&format!("saved checkpoint-{step} "));
        let seconds = start.elapsed().as_secs_f64();
        if step > 2 {
            fs::remove_dir_all(path("dir", step - 2)).expect("an old checkpoint");
        }
        seconds
    }

    fn seconds_until_saved(&self, job: &Job, saves: u64) -> Series {
        let save = |step| {
            sleep(Duration::from_secs(1));
            self.save(job, WARM_UP + step)
        };
        (1..=saves).map(save).collect()
    }
}
