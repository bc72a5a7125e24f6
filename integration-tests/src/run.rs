//! Running a command until it exits.

use std::fmt;
use std::process::{Command, ExitStatus};

use crate::Job;

/// The exit status and output of a command.
#[derive(Debug)]
pub struct Finished {
    /// Its exit status.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Finished {
    /// Panics with the output unless the command succeeded.
    #[track_caller]
    pub fn assert_success(self) -> Self {
        assert!(self.status.success(), "{self}");
        self
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}\n--- stdout\n{}--- stderr\n{}",
            self.status, self.stdout, self.stderr
        )
    }
}

/// Ways to run a [`Command`] with its output captured and with a time limit.
pub trait Run {
    /// Starts it in the background.
    fn start(&mut self) -> Job;

    /// Runs it until it exits, with any status.
    #[track_caller]
    fn finishes(&mut self) -> Finished {
        self.start().wait()
    }

    /// Runs it, and panics with its output if it fails.
    #[track_caller]
    fn succeeds(&mut self) -> Finished {
        self.finishes().assert_success()
    }

    /// Runs it, and panics with its output if it succeeds.
    #[track_caller]
    fn fails(&mut self) -> Finished {
        let finished = self.finishes();
        assert!(!finished.status.success(), "expected a failure: {finished}");
        finished
    }
}

impl Run for Command {
    fn start(&mut self) -> Job {
        Job::start(self)
    }
}
