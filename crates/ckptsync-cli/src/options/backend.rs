//! The flags that say how to reach a backend.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use ckptsync::{Backend, Location, Registry, Store};
use ckptsync_sync::TransferContext;
use clap::{Args, Command};

use crate::values;

#[derive(Debug, Args)]
#[command(next_help_heading = "Backend options")]
pub(crate) struct BackendOptions {
    /// Read options and extra backends from this TOML file
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "CKPTSYNC_CONFIG",
        hide_env_values = true
    )]
    config: Option<std::ffi::OsString>,

    /// Access the URI with this shell command, which must copy the folder {source} to {target}
    #[arg(long, global = true, value_name = "TEMPLATE")]
    sync_template: Option<String>,

    /// With --sync-template, the shell command that deletes the folder {target}
    #[arg(
        long,
        global = true,
        value_name = "TEMPLATE",
        requires = "sync_template"
    )]
    delete_template: Option<String>,

    /// Limit transfers to this many bytes per second, such as 100M or 1.5GiB
    #[arg(long, global = true, value_name = "RATE", value_parser = values::rate)]
    bwlimit: Option<u64>,

    /// Limit the memory for transfer buffers [default: 1/256 of the machine's memory, between
    /// 128MiB and 2GiB]
    #[arg(long, global = true, value_name = "SIZE", value_parser = values::memory)]
    memory: Option<u64>,

    /// Retry a request that makes no progress for this long
    #[arg(long, global = true, value_name = "SECONDS", default_value = "30", value_parser = values::positive_duration)]
    timeout: Duration,
}

/// Opens backends as the flags say.
pub(crate) struct Backends {
    pub(crate) registry: Registry,
    /// Every backend shares this, so that `--bwlimit` and `--memory` apply to the whole process.
    pub(crate) transfers: TransferContext,
    /// The flags that another ckptsync command needs to reach the same backends. A template is
    /// shown as `...`, because it may contain a secret.
    pub(crate) flags: Vec<String>,
    template: Option<Box<dyn ckptsync::BackendConfig>>,
}

/// Hides these flags, except `--config`, from the help of the commands that open no backend.
pub(crate) fn hide_where_unused(cli: Command) -> Command {
    let all = BackendOptions::augment_args(Command::default());
    let unused = all.get_arguments().filter(|flag| flag.get_id() != "config");
    // A command's own flag takes the place of a global one with the same id.
    let hidden: Vec<_> = unused.map(|flag| flag.clone().hide(true)).collect();
    let hide = |cli: Command, name| cli.mut_subcommand(name, |command| command.args(&hidden));
    ["scan", "backends", "completions"]
        .into_iter()
        .fold(cli, hide)
}

impl BackendOptions {
    pub(crate) fn config_file(&self) -> Option<PathBuf> {
        // A script can turn the variable off by setting it to an empty string.
        self.config
            .as_ref()
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    }

    pub(crate) fn resolve(self, registry: Registry) -> Result<Backends> {
        let config = self.config_file().map(|file| file.display().to_string());
        let config = config.map(|file| ["--config".to_owned(), file]);
        let elided = self
            .sync_template
            .as_ref()
            .map(|_| ["--sync-template", "..."].map(String::from));
        let template = self
            .sync_template
            .map(|sync| template(sync, self.delete_template).context("cannot use --sync-template"));
        let transfers = TransferContext::with_memory(self.timeout, self.memory);
        transfers.set_bwlimit(self.bwlimit);
        Ok(Backends {
            registry,
            transfers,
            flags: config.into_iter().chain(elided).flatten().collect(),
            template: template.transpose()?,
        })
    }
}

impl Backends {
    /// Opens `location` through `--sync-template` if there is one, and otherwise by its scheme.
    pub(crate) async fn open(&self, location: &Location) -> ckptsync::Result<Backend> {
        match &self.template {
            Some(template) => template.open(location).await,
            None => self.registry.open(location).await,
        }
    }

    pub(crate) async fn store(&self, location: &Location) -> Result<Store> {
        let backend = self.open(location).await?;
        Ok(Store::from_backend(
            location.clone(),
            backend,
            self.transfers.clone(),
        ))
    }
}

#[cfg(feature = "command")]
fn template(sync: String, delete: Option<String>) -> Result<Box<dyn ckptsync::BackendConfig>> {
    use ckptsync::{BackendConfig, CommandConfig};
    let config = CommandConfig::new(&sync, &sync);
    let config = delete.into_iter().fold(config, CommandConfig::with_delete);
    config.check()?;
    Ok(Box::new(config))
}

#[cfg(not(feature = "command"))]
fn template(_sync: String, _delete: Option<String>) -> Result<Box<dyn ckptsync::BackendConfig>> {
    use ckptsync::{Error, ErrorKind};
    let message = "command templates are not compiled in";
    let error = Error::new(ErrorKind::Unsupported, message);
    Err(error.with_hint("build with `--features command`").into())
}
