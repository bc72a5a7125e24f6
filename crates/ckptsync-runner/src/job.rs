use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_process::find_program;
use tokio::process::Command;

/// The user's command, and how to treat it.
#[derive(Clone, Debug)]
pub struct Job {
    program: OsString,
    arguments: Vec<OsString>,
    resume_words: Vec<String>,
    /// How often to start it again after a failure.
    pub restarts: u32,
    /// The longest time from SIGTERM to our exit.
    pub grace: Option<Duration>,
}

impl Job {
    /// Checks that the first word of `command` can be run. It starts nothing.
    pub fn new(command: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let mut words = command.into_iter();
        let program = words.next();
        let program =
            program.ok_or_else(|| Error::new(ErrorKind::Invalid, "there is no command to run"))?;
        find_program(&program)?;
        Ok(Self {
            program,
            arguments: words.collect(),
            resume_words: Vec::new(),
            restarts: 0,
            grace: None,
        })
    }

    /// Adds arguments that the command gets only if there is a checkpoint. `text` is split into
    /// words as by a shell, and only then is each `{}` replaced by the checkpoint's path.
    pub fn with_resume_arg(mut self, text: &str) -> Result<Self> {
        let words = shlex::split(text).ok_or_else(|| {
            let message = format!("cannot use --resume-arg {text:?}: a quote is not closed");
            Error::new(ErrorKind::Invalid, message)
        })?;
        self.resume_words.extend(words);
        Ok(self)
    }

    pub(crate) fn command(&self, dir: &Path, checkpoint: Option<&Path>) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .env("CKPTSYNC_DIR", dir)
            .env_remove("CKPTSYNC_RESUME");
        if let Some(path) = checkpoint {
            let fill = |word: &String| {
                let parts: Vec<OsString> = word.split("{}").map(OsString::from).collect();
                parts.join(path.as_os_str())
            };
            command
                .env("CKPTSYNC_RESUME", path)
                .args(self.resume_words.iter().map(fill));
        }
        command
    }
}
