//! A stand-in for a trainer, which checks every byte of the checkpoint that it resumes from.

use std::process::Command;

use crate::{Finished, Machine, Run, tools};

/// The options of `steady_trainer.py`, which writes `out/checkpoint-1`, `out/checkpoint-2` and so
/// on, and prints `wrote step N` after each. It fails if the checkpoint it resumes from is damaged.
#[derive(Clone, Copy, Debug)]
pub struct SteadyTrainer {
    /// The size of one checkpoint in bytes, without its headers.
    pub size: u64,
    /// The last step. With 0 it only resumes.
    pub steps: u64,
    /// Seconds from one save to the next.
    pub interval: f64,
    /// How many checkpoints it keeps on its disk. With `None` it keeps all.
    pub keep: Option<u32>,
    /// A file that must exist before it exits.
    pub stay_until: Option<&'static str>,
}

impl SteadyTrainer {
    /// The files in each checkpoint.
    pub const FILES: [&str; 3] = ["model.safetensors", "optimizer.pt", "trainer_state.json"];

    /// A trainer that saves as fast as it can, deletes nothing and then exits.
    pub const fn new(size: u64, steps: u64) -> Self {
        Self {
            size,
            steps,
            interval: 0.0,
            keep: None,
            stay_until: None,
        }
    }

    /// The program and its arguments.
    pub fn command_line(&self) -> Vec<String> {
        let script = tools::in_checkout("integration-tests/src/steady_trainer.py");
        let mut words = vec![
            "python3".to_owned(),
            script.display().to_string(),
            "out".to_owned(),
            format!("--size={}", self.size),
            format!("--steps={}", self.steps),
            format!("--interval={}", self.interval),
        ];
        words.extend(self.keep.map(|count| format!("--keep={count}")));
        words.extend(self.stay_until.map(|file| format!("--stay-until={file}")));
        words
    }

    /// A command that runs this trainer without ckptsync.
    pub fn command(&self, machine: &Machine) -> Command {
        let words = self.command_line();
        let mut command = machine.command(&words[0]);
        command.args(&words[1..]);
        command
    }

    /// Resumes from `uri` without training, which checks every byte, and returns the step.
    #[track_caller]
    pub fn resumes_from(&self, machine: &Machine, uri: &str) -> u64 {
        let checker = Self::new(self.size, 0);
        let run = machine
            .ckptsync(checker.under_ckptsync(uri, &[]))
            .succeeds();
        first_step(&run.stdout).expect("the trainer says where it starts")
    }

    /// The arguments of `ckptsync run` around this trainer.
    pub fn under_ckptsync(&self, uri: &str, options: &[&str]) -> Vec<String> {
        let ours = [&["run", "out", uri], options, &["--"]].concat();
        ours.into_iter()
            .map(str::to_owned)
            .chain(self.command_line())
            .collect()
    }
}

/// The N in a trainer's line `starting from step N`. The example trainers print that line too.
pub fn first_step(stdout: &str) -> Option<u64> {
    stdout
        .lines()
        .find_map(|line| line.strip_prefix("starting from step ")?.parse().ok())
}

/// The highest N in ckptsync's `saved {prefix}N` lines.
pub fn last_saved(run: &Finished, prefix: &str) -> Option<u64> {
    let announcement = format!("saved {prefix}");
    let announced = run.stderr.split(&announcement).skip(1);
    announced
        .filter_map(|rest| rest.split(' ').next()?.parse().ok())
        .max()
}
