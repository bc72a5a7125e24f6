//! The syncers' settings, and how they are read.

use std::env;
use std::path::Path;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Location, Result, text_file};
use serde::{Deserialize, Serialize};

use super::method::SyncMethod;
use super::worker::is_name;
use crate::limits::refuse_zero;

const MAX_BYTES: u64 = 1 << 20;
const DEFAULT_PERIOD: Duration = Duration::from_secs(300);
const OLD_PERIOD_VARIABLE: &str = "TUNE_CLOUD_SYNC_S";

/// The settings of a set of [`Syncers`](crate::Syncers). Each key has a `with_` method of the same
/// name. Times are in seconds, and an unknown key is an error.
///
/// ```
/// # fn main() -> ckptsync::Result<()> {
/// let config = ckptsync::SyncConfig::parse(
///     r#"
///     upload_dir = "s3://ml/sweep-7"
///     cloud_sync_period = 60
///     sync_to_driver = false
///     "#,
/// )?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct SyncConfig {
    #[serde(with = "uri", skip_serializing_if = "Option::is_none")]
    pub(super) upload_dir: Option<Location>,
    pub(super) sync_to_cloud: SyncMethod,
    pub(super) sync_to_driver: SyncMethod,
    pub(super) sync_on_checkpoint: bool,
    #[serde(with = "seconds", skip_serializing_if = "Option::is_none")]
    cloud_sync_period: Option<Duration>,
    #[serde(with = "seconds", skip_serializing_if = "Option::is_none")]
    node_sync_period: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) ssh_user: Option<String>,
    pub(super) sync_to_this_machine: bool,
    #[serde(with = "seconds", skip_serializing_if = "Option::is_none")]
    pub(super) timeout: Option<Duration>,
}

impl Default for SyncConfig {
    fn default() -> Self {
        Self {
            upload_dir: None,
            sync_to_cloud: SyncMethod::default(),
            sync_to_driver: SyncMethod::default(),
            sync_on_checkpoint: true,
            cloud_sync_period: None,
            node_sync_period: None,
            ssh_user: None,
            sync_to_this_machine: false,
            timeout: None,
        }
    }
}

impl SyncConfig {
    /// Reads a TOML file of at most 1 MiB, in UTF-8 or UTF-16. It may start with a byte order mark.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = text_file::read(path, MAX_BYTES)?;
        text_file::parse_toml(&text, &path.display().to_string())
    }

    /// Parses a config from TOML text.
    pub fn parse(text: &str) -> Result<Self> {
        text_file::parse_toml(text, "the sync config")
    }

    /// Where cloud syncers send their folders. Without it they do nothing.
    pub fn with_upload_dir(mut self, upload_dir: Location) -> Self {
        self.upload_dir = Some(upload_dir);
        self
    }

    /// How cloud syncers copy folders. By default they use the registry's backend for `upload_dir`.
    pub fn with_sync_to_cloud(mut self, method: SyncMethod) -> Self {
        self.sync_to_cloud = method;
        self
    }

    /// How node syncers copy folders. By default they use rsync, which needs the cargo feature
    /// `rsync`.
    pub fn with_sync_to_driver(mut self, method: SyncMethod) -> Self {
        self.sync_to_driver = method;
        self
    }

    /// Whether [`NodeSyncer::checkpoint_reported`](crate::NodeSyncer::checkpoint_reported) pulls
    /// right away, which is the default, or only once the period has passed.
    pub fn with_sync_on_checkpoint(mut self, at_once: bool) -> Self {
        self.sync_on_checkpoint = at_once;
        self
    }

    /// The period of cloud syncers. If it is not set, the deprecated variable `TUNE_CLOUD_SYNC_S`
    /// is used, or else 300 s.
    pub fn with_cloud_sync_period(mut self, period: Duration) -> Self {
        self.cloud_sync_period = Some(period);
        self
    }

    /// The period of node syncers; 300 s by default.
    pub fn with_node_sync_period(mut self, period: Duration) -> Self {
        self.node_sync_period = Some(period);
        self
    }

    /// The user to log in as when a worker's address has none. By default ssh chooses.
    pub fn with_ssh_user(mut self, user: impl Into<String>) -> Self {
        self.ssh_user = Some(user.into());
        self
    }

    /// Whether to sync with a worker whose address belongs to this machine, as the address of a
    /// container or a tunnel may. By default such a worker is skipped.
    pub fn with_sync_to_this_machine(mut self, is_wanted: bool) -> Self {
        self.sync_to_this_machine = is_wanted;
        self
    }

    /// How long a sync may go without progress. The default is 30 s for the cloud. For a worker it
    /// is 150 s, to allow for the 120 s that ssh gets to connect.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        refuse_zero("timeout", self.timeout == Some(Duration::ZERO))?;
        if self.ssh_user.as_deref().is_some_and(|user| !is_name(user)) {
            return Err(
                Error::new(ErrorKind::Invalid, "`ssh_user` is not a valid user name").with_hint(
                    "use letters, digits, `.`, `_` and `-`, or set `User` in ssh's config",
                ),
            );
        }
        Ok(())
    }

    pub(super) fn node_period(&self) -> Duration {
        self.node_sync_period.unwrap_or(DEFAULT_PERIOD)
    }

    pub(super) fn cloud_period(&self) -> Result<Duration> {
        let variable = env::var_os(OLD_PERIOD_VARIABLE).filter(|text| !text.is_empty());
        let (None, Some(text)) = (self.cloud_sync_period, variable) else {
            return Ok(self.cloud_sync_period.unwrap_or(DEFAULT_PERIOD));
        };
        tracing::warn!("{OLD_PERIOD_VARIABLE} is deprecated; set cloud_sync_period in the config");
        let seconds = text.to_string_lossy().trim().parse::<f64>().ok();
        let period = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        period.ok_or_else(|| {
            let message = format!("cannot use {OLD_PERIOD_VARIABLE}={text:?} as a period");
            Error::new(ErrorKind::Invalid, message).with_hint("give seconds, such as 300")
        })
    }
}

mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub(super) fn serialize<S: Serializer>(
        time: &Option<Duration>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        time.map(|time| time.as_secs_f64()).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Duration>, D::Error> {
        let invalid = || de::Error::custom("a time must be a finite number of seconds, 0 or more");
        let seconds = Option::<f64>::deserialize(deserializer).map_err(|_| invalid())?;
        let time = seconds.map(Duration::try_from_secs_f64).transpose();
        time.map_err(|_| invalid())
    }
}

mod uri {
    use ckptsync_core::Location;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub(super) fn serialize<S: Serializer>(
        location: &Option<Location>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let text = location.as_ref().map(Location::to_string);
        text.serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Location>, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?.filter(|text| !text.is_empty());
        // Unexpanded, this would be read as a relative path, and the uploads would stay on the very
        // machine that they are meant to outlive.
        if text
            .as_ref()
            .is_some_and(|text| text.starts_with(['~', '$']))
        {
            let reason = "`~` and variables are not expanded: write out the path or the URI";
            return Err(de::Error::custom(reason));
        }
        let location = text.as_deref().map(Location::parse).transpose();
        location.map_err(de::Error::custom)
    }
}
