use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::Duration;

use async_trait::async_trait;
use ckptsync_core::{Backend, BackendConfig, Location, Result};
use serde::{Deserialize, Serialize};

use crate::client::{CommandClient, RemoteBase, Templates};
use crate::redact::redact;
use crate::template::{Placeholder, Template};

/// The settings of `type = "command"`: shell commands that move folders.
///
/// `up` and `down` must copy the contents of the folder `{source}`, at any depth, into the folder
/// `{target}`. `up` must also create `{target}` and the folders above it.
///
/// ```
/// use ckptsync_command::CommandConfig;
///
/// let copy = "rclone copy --checksum {source} {target}";
/// let config = CommandConfig::new(copy, copy)
///     .with_delete("rclone purge {target}")
///     .with_root("archive:");
/// ckptsync_core::Registry::new().register("archive", config);
/// ```
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct CommandConfig {
    up: String,
    down: String,
    delete: Option<String>,
    root: Option<String>,
    log: Option<PathBuf>,
    timeout: Option<NonZeroU32>,
}

impl CommandConfig {
    /// Creates a config from two templates. Their remote path is the URI or path at which the
    /// backend is opened. They are checked by [`BackendConfig::check`], and again when the backend
    /// is opened.
    pub fn new(up: impl Into<String>, down: impl Into<String>) -> Self {
        Self {
            up: up.into(),
            down: down.into(),
            delete: None,
            root: None,
            log: None,
            timeout: None,
        }
    }

    /// Adds the command that deletes the folder `{target}`. Without it nothing is ever removed.
    #[must_use]
    pub fn with_delete(mut self, delete: impl Into<String>) -> Self {
        self.delete = Some(delete.into());
        self
    }

    /// Builds the remote path by replacing the URI's `scheme://` with `root`.
    #[must_use]
    pub fn with_root(mut self, root: impl Into<String>) -> Self {
        self.root = Some(root.into());
        self
    }

    /// Appends the commands' output to a file.
    #[must_use]
    pub fn with_log(mut self, log: impl Into<PathBuf>) -> Self {
        self.log = Some(log.into());
        self
    }

    fn templates(&self) -> Result<Templates> {
        let delete = |text| Template::new("delete", text, &[Placeholder::Target]);
        let up_name = if self.up == self.down { "sync" } else { "up" };
        Ok(Templates {
            up: Template::new(up_name, &self.up, &Placeholder::BOTH)?,
            down: Template::new("down", &self.down, &Placeholder::BOTH)?,
            delete: self.delete.as_deref().map(delete).transpose()?,
        })
    }

    fn remote_base(&self, location: &Location) -> Result<RemoteBase> {
        let Some(root) = self.root.clone() else {
            return Ok(RemoteBase::Uri(location.clone()));
        };
        Ok(RemoteBase::Below(root, location.to_key()?))
    }
}

#[typetag::serde(name = "command")]
#[async_trait]
impl BackendConfig for CommandConfig {
    fn description(&self) -> String {
        format!("shell command templates: {}", redact(&self.up))
    }

    fn check(&self) -> Result<()> {
        self.templates().map(drop)
    }

    async fn open(&self, location: &Location) -> Result<Backend> {
        let templates = self.templates()?;
        for template in [&templates.up, &templates.down]
            .into_iter()
            .chain(&templates.delete)
        {
            template.check_with_shell().await?;
        }
        Ok(Backend::SyncClient(Arc::new(CommandClient {
            templates,
            location: location.clone(),
            remote_base: self.remote_base(location)?,
            log: self.log.clone(),
            timeout: self
                .timeout
                .map(|seconds| Duration::from_secs(seconds.get().into())),
            bwlimit_warning: Once::new(),
        })))
    }
}

impl fmt::Debug for CommandConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("CommandConfig")
            .field("up", &redact(&self.up))
            .field("down", &redact(&self.down))
            .field("delete", &self.delete.as_deref().map(redact))
            .field("root", &self.root.as_deref().map(redact))
            .finish_non_exhaustive()
    }
}
