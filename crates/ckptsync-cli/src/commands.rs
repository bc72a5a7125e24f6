//! One module for each command. Each returns the exit status.

mod backends;
mod completions;
mod interrupt;
mod ls;
mod prune;
mod restore;
mod run;
mod save;
mod scan;
mod sync;
mod verify;
mod watch;

use anyhow::Result;
use clap::Subcommand;

use crate::options::backend::Backends;
use crate::settings::Settings;
use interrupt::interruptible;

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
    /// `cli` is the definition of the whole command line, which `completions` describes.
    pub(crate) async fn execute(
        self,
        cli: clap::Command,
        backends: &Backends,
        settings: &Settings,
    ) -> Result<u8> {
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
            Self::Completions(command) => command.execute(cli),
        }
    }
}
