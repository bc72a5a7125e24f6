//! Our side of the hook that makes an unchanged Python script save.
//!
//! The two sides share a temporary folder, which is first on the command's `PYTHONPATH`. We write the
//! file `request`: the number of the last request, and 1 if signals must no longer be held. Each
//! process that trains keeps a locked file in `trainers/`: its step, which is negative if unknown, and
//! the last request that it has answered.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::FileExt;
use std::{env, io};

use ckptsync_core::{Error, Result};
use ckptsync_process::TempDirCleaner;
use tempfile::TempDir;
use tokio::process::Command;

/// Lightning finds its callbacks through the entry points of installed packages.
const ENTRY_POINTS: &str = "\
[lightning.pytorch.callbacks_factory]
ckptsync = _ckptsync_lightning:for_lightning
[pytorch_lightning.callbacks_factory]
ckptsync = _ckptsync_lightning:for_pytorch_lightning
";
const FILES: [(&str, &str); 6] = [
    ("sitecustomize.py", include_str!("python/sitecustomize.py")),
    (
        "_ckptsync_link.py",
        include_str!("python/_ckptsync_link.py"),
    ),
    (
        "_ckptsync_lightning.py",
        include_str!("python/_ckptsync_lightning.py"),
    ),
    (
        "_ckptsync_transformers.py",
        include_str!("python/_ckptsync_transformers.py"),
    ),
    (
        "ckptsync_hook-1.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: ckptsync-hook\nVersion: 1\n",
    ),
    ("ckptsync_hook-1.dist-info/entry_points.txt", ENTRY_POINTS),
];
/// torchrun kills its workers this long after it has passed a signal on to them.
const TORCHRUN_TIMEOUT: (&str, &str) = ("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "3600");

pub(crate) struct Hook {
    folder: TempDir,
    cleaner: Option<TempDirCleaner>,
    request: File,
    requests: u64,
}

/// What a process that is training has reported.
pub(crate) struct Progress {
    pub step: Option<u64>,
    pub has_answered: bool,
}

impl Hook {
    pub fn create() -> Result<Self> {
        let create = || -> io::Result<Self> {
            let folder = tempfile::Builder::new()
                .prefix("ckptsync-hook-")
                .tempdir()?;
            for name in ["trainers", "ckptsync_hook-1.dist-info"] {
                fs::create_dir(folder.path().join(name))?;
            }
            for (name, text) in FILES {
                fs::write(folder.path().join(name), text)?;
            }
            let hook = Self {
                request: File::create(folder.path().join("request"))?,
                cleaner: TempDirCleaner::start(folder.path()),
                folder,
                requests: 0,
            };
            hook.write(false).map(|()| hook)
        };
        create().map_err(|cause| Error::io("create a folder in", &env::temp_dir(), cause))
    }

    /// Makes every Python that `command` starts load the hook. `holds_signals` lets a trainer that gets
    /// a signal directly save first.
    pub fn install(&self, command: &mut Command, holds_signals: bool) {
        let variable = |name: &str| {
            let mut given = command.as_std().get_envs().filter(|it| it.0 == name);
            let given = given.find_map(|(_, value)| value.map(OsString::from));
            given
                .or_else(|| env::var_os(name))
                .filter(|it| !it.is_empty())
        };
        let (mut paths, timeout) = (
            vec![OsString::from(self.folder.path())],
            variable(TORCHRUN_TIMEOUT.0),
        );
        paths.extend(variable("PYTHONPATH"));
        command.env("PYTHONPATH", paths.join(OsStr::new(":")));
        if holds_signals && timeout.is_none() {
            command.envs([TORCHRUN_TIMEOUT]);
        }
        self.cleaner.iter().for_each(|it| it.wait_for(command));
        self.set_passing(!holds_signals);
    }

    /// Asks every trainer to save at the end of its current step.
    pub fn request_save(&mut self, holds_signals: bool) {
        self.requests += 1;
        self.set_passing(!holds_signals);
    }

    /// Whether a trainer must act on a signal at once, instead of saving first.
    pub fn set_passing(&self, is_passing: bool) {
        if let Err(error) = self.write(is_passing) {
            tracing::warn!("cannot reach the trainer's hook: {error}");
        }
    }

    fn write(&self, is_passing: bool) -> io::Result<()> {
        let line = format!("{:20} {}\n", self.requests, u8::from(is_passing));
        self.request.write_all_at(line.as_bytes(), 0)
    }

    /// One for each process that is in a training loop now.
    pub fn trainers(&self) -> Vec<Progress> {
        let read = |entry: fs::DirEntry| {
            let file = File::open(entry.path()).ok()?;
            let is_alive = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
            let text = io::read_to_string(file).ok().filter(|_| is_alive)?;
            let mut numbers = text.split_whitespace().map(|it| it.parse::<u64>().ok());
            Some(Progress {
                step: numbers.next()?,
                has_answered: numbers.next()?? >= self.requests,
            })
        };
        let entries = fs::read_dir(self.folder.path().join("trainers")).into_iter();
        entries.flatten().flatten().filter_map(read).collect()
    }
}
