//! The subcommands, one module each. Their `execute` returns the exit status.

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
    /// Restore the newest checkpoint, run a trainer, and upload the checkpoints it saves
    Run(run::Run),
    /// Upload the checkpoints of a separately started trainer, until SIGTERM
    Watch(watch::Watch),
    /// Upload one file or folder as a checkpoint
    Save(save::Save),
    /// Download a checkpoint into a folder; the newest by default
    Restore(restore::Restore),
    /// List a store's checkpoints, oldest first
    Ls(ls::Ls),
    /// Read every stored checkpoint, and check it against its hashes
    Verify(verify::Verify),
    /// Delete old checkpoints from a store, and what interrupted uploads left there
    Prune(prune::Prune),
    /// Mirror a folder to or from any backend
    Sync(sync::SyncFolders),
    /// Show the checkpoints in a local folder, and why each is finished or not
    Scan(scan::Scan),
    /// List the URI schemes that this build and the config file support
    #[command(after_help = backends::EXAMPLES)]
    Backends,
    /// Print a shell completion script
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
            Self::Watch(command) => command.execute(backends, settings).await,
            Self::Save(command) => interruptible(command.execute(backends)).await,
            Self::Restore(command) => interruptible(command.execute(backends)).await,
            Self::Ls(command) => interruptible(command.execute(backends)).await,
            Self::Verify(command) => interruptible(command.execute(backends)).await,
            Self::Prune(command) => interruptible(command.execute(backends)).await,
            Self::Sync(command) => command.execute(backends).await,
            Self::Scan(command) => command.execute(settings),
            Self::Backends => backends::execute(&backends.registry),
            Self::Completions(command) => command.execute(cli),
        }
    }
}
