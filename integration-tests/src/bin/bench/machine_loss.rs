//! Losing the machine at a random instant, and resuming on another.

use std::fs;
use std::thread::{scope, sleep};
use std::time::Duration;

use integration_tests::{Job, Machine, Minio, Run, SteadyTrainer, first_step};

use crate::Bench;
use crate::measure::Series;
use crate::report::Report;
use crate::tool::{Tool, empty_store};

const TRAINER: SteadyTrainer = SteadyTrainer {
    interval: 0.8,
    keep: Some(2),
    ..SteadyTrainer::new(16 << 20, u64::MAX)
};
const URI: &str = "s3://checkpoints/loss";

/// The commands with which a peer mirrors `out` to the store, and fetches it again.
fn mirror_and_fetch(tool: Tool) -> Option<[&'static str; 2]> {
    match tool {
        Tool::Ckptsync | Tool::Restic => None,
        Tool::S5cmd => Some([
            "s5cmd sync --delete out/ s3://checkpoints/loss/",
            "s5cmd sync 's3://checkpoints/loss/*' out/",
        ]),
        Tool::Rclone => Some([
            "rclone sync out minio:checkpoints/loss",
            "rclone copy minio:checkpoints/loss out",
        ]),
        Tool::Aws => Some([
            "aws s3 sync --delete out s3://checkpoints/loss",
            "aws s3 sync s3://checkpoints/loss out",
        ]),
    }
}

/// What came back after one loss.
struct Outcome {
    newest_is_unusable: bool,
    /// How many saves the newest whole checkpoint is behind the trainer, if there is one.
    saves_lost: Option<u64>,
}

pub fn compare(bench: &Bench, losses: u32, side_by_side: usize, report: &mut Report) {
    // restic has no sync command that could run in a loop.
    let mut tools = bench.tools.clone();
    tools.retain(|&tool| tool != Tool::Restic);
    let (seed, mut rows) = (bench.seed, Vec::new());
    for group in tools.chunks(side_by_side) {
        scope(|threads| {
            let start =
                |&tool| threads.spawn(move || summarize(tool, &run_trials(tool, losses, seed)));
            for thread in Vec::from_iter(group.iter().map(start)) {
                rows.push(thread.join().expect("the tool's trials ended"));
            }
        });
    }

    let concurrency = match side_by_side {
        1 => String::new(),
        _ => format!(", {side_by_side} tools at a time"),
    };
    report.text(format!("{losses} losses for each tool{concurrency}."));
    let header = [
        "Tool",
        "Newest unusable",
        "Nothing whole",
        "Saves lost, median",
        "At worst",
    ];
    report.table(header, rows);
    report.commands(format!("ckptsync run out {URI} --keep 2 -- TRAINER\n"));
    for [mirror, _] in tools.into_iter().filter_map(mirror_and_fetch) {
        report.commands(format!("{}\n", sync_loop("TRAINER", mirror)));
    }
}

fn run_trials(tool: Tool, losses: u32, seed: u64) -> Vec<Outcome> {
    let minio = &Minio::start_as_process();
    // Every tool is killed at the same instants, which are late enough for the slowest tool to have
    // stored something.
    let mut instants = fastrand::Rng::with_seed(seed);
    let run_trial = |loss| {
        eprintln!("{}: loss {loss} of {losses}", tool.name());
        let lifetime = Duration::from_millis(instants.u64(2400..4000));
        let outcome = resume(minio, tool, train_until_killed(minio, tool, lifetime));
        empty_store(minio);
        outcome
    };
    (1..=losses).map(run_trial).collect()
}

fn sync_loop(trainer: &str, mirror: &str) -> String {
    format!("mkdir out; {trainer} & while true; do {mirror}; sleep 0.1; done")
}

fn start_training(machine: &Machine, tool: Tool) -> Job {
    match mirror_and_fetch(tool) {
        None => machine
            .ckptsync(TRAINER.under_ckptsync(URI, &["--keep", "2"]))
            .start(),
        Some([mirror, _]) => {
            let mut shell = machine.command("sh");
            shell
                .args(["-c", &sync_loop(r#""$@""#, mirror), "sh"])
                .args(TRAINER.command_line());
            shell.start()
        }
    }
}

/// Returns the last step that the trainer saved.
fn train_until_killed(minio: &Minio, tool: Tool, lifetime: Duration) -> u64 {
    let machine = Machine::new().connected_to(minio);
    let job = start_training(&machine, tool);
    job.wait_for_output("wrote step 1");
    sleep(lifetime);
    assert!(
        job.is_running(),
        "{} ended by itself: {}",
        tool.name(),
        job.kill()
    );
    job.kill().stdout.matches("wrote step ").count() as u64
}

fn resume(minio: &Minio, tool: Tool, last_step: u64) -> Outcome {
    let machine = Machine::new().connected_to(minio);
    // Some tools fail on an empty store, so ignore the status. The trainer checks what was fetched.
    match mirror_and_fetch(tool) {
        None => machine.ckptsync(["restore", URI, "out"]).finishes(),
        Some([_, fetch]) => machine.command("sh").args(["-c", fetch]).finishes(),
    };
    let checker = SteadyTrainer::new(TRAINER.size, 0);
    let mut newest_is_unusable = false;
    loop {
        let trainer = checker.command(&machine).finishes();
        if let Some(step) = first_step(&trainer.stdout) {
            let saves_lost = (step > 0).then(|| last_step.saturating_sub(step));
            return Outcome {
                newest_is_unusable,
                saves_lost,
            };
        }
        // As a user would, delete the damaged checkpoint and try the one before.
        let damaged = trainer.stderr.trim().strip_suffix(" is damaged");
        let damaged = damaged.unwrap_or_else(|| panic!("the trainer failed: {trainer}"));
        fs::remove_dir_all(machine.path("out").join(damaged)).expect("the damaged checkpoint");
        newest_is_unusable = true;
    }
}

fn summarize(tool: Tool, outcomes: &[Outcome]) -> [String; 5] {
    let unusable = outcomes
        .iter()
        .filter(|outcome| outcome.newest_is_unusable)
        .count();
    let lost: Vec<_> = outcomes
        .iter()
        .filter_map(|outcome| Some(outcome.saves_lost? as f64))
        .collect();
    let nothing_whole = outcomes.len() - lost.len();
    let lost = (!lost.is_empty()).then(|| Series::from_iter(lost));
    let show = |figure: fn(&Series) -> f64| {
        lost.as_ref()
            .map_or("all".to_owned(), |lost| figure(lost).to_string())
    };
    [
        tool.name().to_owned(),
        unusable.to_string(),
        nothing_whole.to_string(),
        show(Series::median),
        show(Series::max),
    ]
}
