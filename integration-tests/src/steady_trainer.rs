//! A stand-in for a trainer, which checks every byte of the checkpoint that it resumes from.

use crate::tools;

/// The options of `steady_trainer.py`, which writes `out/checkpoint-1`, `out/checkpoint-2` and so
/// on, and prints `wrote step N` after each. It fails if the checkpoint it resumes from is damaged.
#[derive(Clone, Copy, Debug)]
pub struct SteadyTrainer {
    /// The bytes in one checkpoint, headers aside.
    pub size: u64,
    /// The last step. With 0 it only resumes.
    pub steps: u64,
    /// Seconds from one save to the next.
    pub interval: f64,
    /// How many checkpoints it leaves on its disk, if not all.
    pub keep: Option<u32>,
    /// A file that must exist before it exits.
    pub stay_until: Option<&'static str>,
}

impl SteadyTrainer {
    /// Saves as fast as it can, deletes nothing and then exits.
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

    /// The arguments of `ckptsync run` around this trainer.
    pub fn under_ckptsync(&self, uri: &str, options: &[&str]) -> Vec<String> {
        let ours = [&["run", "out", uri], options, &["--"]].concat();
        ours.into_iter()
            .map(str::to_owned)
            .chain(self.command_line())
            .collect()
    }
}

/// The N of a trainer's `starting from step N`, which the examples print too.
pub fn first_step(stdout: &str) -> Option<u64> {
    stdout
        .lines()
        .find_map(|line| line.strip_prefix("starting from step ")?.parse().ok())
}
