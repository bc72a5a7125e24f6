//! One module for each command. Each returns the exit status.

mod backends;
mod completions;
mod ls;
mod prune;
mod restore;
mod run;
mod save;
mod scan;
mod sync;
mod verify;
mod watch;

use ckptsync::{Error, ErrorKind, Progress, Result};
use clap::Subcommand;
use tokio::signal::unix::{SignalKind, signal};

use crate::backend_options::Backends;
use crate::output;
use crate::settings::Settings;

pub(crate) const SUCCESS: u8 = 0;
pub(crate) const FAILURE: u8 = 1;
/// A flag, a variable or an option in the config file is wrong.
pub(crate) const USAGE: u8 = 2;
/// `restore` found a store that certainly has no checkpoint.
pub(crate) const EMPTY_STORE: u8 = 3;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Restore the newest checkpoint, run a trainer, and store each one that it finishes
    Run(run::Run),
    /// Store the checkpoints of a trainer that runs elsewhere, until SIGTERM
    Watch(watch::Watch),
    /// Commit one file or folder as a checkpoint
    Save(save::Save),
    /// Fetch a checkpoint, the newest by default, into a folder
    Restore(restore::Restore),
    /// List a store's checkpoints, oldest first
    Ls(ls::Ls),
    /// Read every checkpoint back, and check it against its hashes
    Verify(verify::Verify),
    /// Remove the checkpoints that are not to be kept, and leftovers of killed uploads
    Prune(prune::Prune),
    /// Mirror a folder to or from any backend
    Sync(sync::SyncFolders),
    /// Show what a folder holds, and why each checkpoint there is finished or not
    Scan(scan::Scan),
    /// List the URI schemes that this build and its config file serve
    #[command(after_help = backends::EXAMPLES)]
    Backends,
    /// Print the script that lets a shell complete commands and options
    Completions(completions::Completions),
}

impl Command {
    pub(crate) async fn execute(self, backends: &Backends, settings: &Settings) -> Result<u8> {
        match self {
            Self::Run(command) => command.execute(backends, settings).await,
            Self::Watch(command) => command.execute(backends).await,
            Self::Save(command) => interruptible(command.execute(backends)).await,
            Self::Restore(command) => interruptible(command.execute(backends)).await,
            Self::Ls(command) => interruptible(command.execute(backends)).await,
            Self::Verify(command) => interruptible(command.execute(backends)).await,
            Self::Prune(command) => interruptible(command.execute(backends)).await,
            Self::Sync(command) => command.execute(backends).await,
            Self::Scan(command) => command.execute(),
            Self::Backends => backends::execute(&backends.registry),
            Self::Completions(command) => command.execute(),
        }
    }
}

/// Shows a store's transfers under `verb`, such as `saving`.
fn progress(verb: &'static str) -> impl Fn(&Progress) {
    move |now| output::show_progress(&format!("{verb} {}", now.name), now.done, now.total)
}

/// Drops `command` at SIGINT or SIGTERM, which ends a backend's tools and removes temporary files.
async fn interruptible(command: impl Future<Output = Result<u8>>) -> Result<u8> {
    let listen = |kind| {
        signal(kind).map_err(|cause| {
            Error::new(ErrorKind::Other, "cannot listen for signals").with_cause(cause)
        })
    };
    let (interrupt, terminate) = (SignalKind::interrupt(), SignalKind::terminate());
    let (mut interrupts, mut terminations) = (listen(interrupt)?, listen(terminate)?);
    let received = tokio::select! {
        status = command => return status,
        _ = interrupts.recv() => interrupt,
        _ = terminations.recv() => terminate,
    };
    Ok(128 + received.as_raw_value() as u8)
}
