//! The ways in which a syncer can copy a folder.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use ckptsync_core::{
    Backend, BackendConfig, Key, Location, Registry, Result, SyncClient, SyncOptions,
};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

type Connect = dyn Fn(&Location) -> Result<Arc<dyn SyncClient>> + Send + Sync;

/// How a syncer copies a folder. The default is the registry's backend for the remote, which for a
/// worker is rsync.
///
/// | In a config | Means |
/// |---|---|
/// | `true` | the default |
/// | `false` | [`off`](Self::off) |
/// | `"rclone copy {source} {target}"` | [`template`](Self::template) |
/// | `{ type = "rsync", compress = true }` | [`backend`](Self::backend) |
#[derive(Clone, Default)]
pub struct SyncMethod(Kind);

#[derive(Clone, Default)]
enum Kind {
    #[default]
    Registry,
    Off,
    Template(String),
    Backend(Arc<dyn BackendConfig>),
    Client(Arc<Connect>),
}

impl SyncMethod {
    /// Turns syncing off. Every request for a sync returns
    /// [`NothingToDo`](crate::SyncStatus::NothingToDo).
    pub fn off() -> Self {
        Self(Kind::Off)
    }

    /// A shell command for both directions, which must copy the contents of the folder `{source}`
    /// into `{target}`. It is an error if either placeholder is missing. This needs the cargo
    /// feature `command`.
    ///
    /// To use a different command for each direction, or a log file, pass a `CommandConfig` to
    /// [`backend`](Self::backend).
    pub fn template(command: impl Into<String>) -> Result<Self> {
        let command = command.into();
        template_backend(&command)?.check()?;
        Ok(Self(Kind::Template(command)))
    }

    /// A backend with these settings, such as an `RsyncConfig`. Invalid settings are an error.
    pub fn backend(config: impl BackendConfig + 'static) -> Result<Self> {
        config.check()?;
        Ok(Self(Kind::Backend(Arc::new(config))))
    }

    /// Calls `copy(source, target)` for each sync. No time-out applies, because only `copy` can see
    /// its own progress.
    ///
    /// ```
    /// let method = ckptsync::SyncMethod::closure(|source, target| async move {
    ///     println!("copying {source} to {target}");
    ///     Ok(())
    /// });
    /// ```
    pub fn closure<F, Copying>(copy: F) -> Self
    where
        F: Fn(Location, Location) -> Copying + Send + Sync + 'static,
        Copying: Future<Output = Result<()>> + Send + 'static,
    {
        let copy = Arc::new(copy);
        Self::client(move |remote| {
            let (copy, remote) = (Arc::clone(&copy), remote.clone());
            Ok(Arc::new(ClosureClient { copy, remote }))
        })
    }

    /// Uses your own [`SyncClient`]. `connect` is called to make one for each remote folder, and so
    /// for each worker.
    pub fn client(
        connect: impl Fn(&Location) -> Result<Arc<dyn SyncClient>> + Send + Sync + 'static,
    ) -> Self {
        Self(Kind::Client(Arc::new(connect)))
    }

    pub(super) fn is_off(&self) -> bool {
        matches!(self.0, Kind::Off)
    }

    /// If this method uses templates, returns a version for workers with a `/` after each folder.
    /// Such templates usually call rsync, which copies a folder's contents only if given `dir/`.
    pub(super) fn templates_for_workers(&self) -> Option<Self> {
        match &self.0 {
            Kind::Template(command) => Some(Self(Kind::Template(with_trailing_slashes(command)))),
            // The type and the keys of a `dyn BackendConfig` can only be read by serialising it.
            Kind::Backend(config) => {
                let mut table = toml::Table::try_from(&**config).ok()?;
                if table.get("type")?.as_str()? != "command" {
                    return None;
                }
                for key in ["up", "down"] {
                    let command = table.get_mut(key)?;
                    *command = with_trailing_slashes(command.as_str()?).into();
                }
                let config: Box<dyn BackendConfig> = table.try_into().ok()?;
                Some(Self(Kind::Backend(config.into())))
            }
            _ => None,
        }
    }

    /// Opens the backend for `remote`, or returns `None` if syncing is off.
    pub(super) async fn open(
        &self,
        registry: &Registry,
        remote: &Location,
    ) -> Result<Option<Backend>> {
        Ok(Some(match &self.0 {
            Kind::Off => return Ok(None),
            Kind::Registry => registry.open(remote).await?,
            Kind::Template(command) => template_backend(command)?.open(remote).await?,
            Kind::Backend(config) => config.open(remote).await?,
            Kind::Client(connect) => Backend::SyncClient(connect(remote)?),
        }))
    }
}

/// Puts a `/` after each placeholder that is a word of its own.
fn with_trailing_slashes(command: &str) -> String {
    let slash = |word: &str| {
        let end = word.trim_end().trim_end_matches([';', ')']).len();
        match word[..end].trim_matches(['"', '\'']) {
            "{source}" | "{target}" => format!("{}/{}", &word[..end], &word[end..]),
            _ => word.to_owned(),
        }
    };
    let words = command.split_inclusive(char::is_whitespace);
    words.map(slash).collect()
}

#[cfg(feature = "command")]
fn template_backend(command: &str) -> Result<Box<dyn BackendConfig>> {
    Ok(Box::new(ckptsync_command::CommandConfig::new(
        command, command,
    )))
}

#[cfg(not(feature = "command"))]
fn template_backend(_command: &str) -> Result<Box<dyn BackendConfig>> {
    use ckptsync_core::{Error, ErrorKind};
    let message = "cannot use a template: the cargo feature `command` is off";
    Err(Error::new(ErrorKind::Unsupported, message).with_hint("build with `--features command`"))
}

/// The text of a template is left out, because it may contain a password.
impl fmt::Debug for SyncMethod {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Registry => formatter.write_str("Default"),
            Kind::Off => formatter.write_str("Off"),
            Kind::Template(_) => formatter.write_str("Template"),
            Kind::Backend(config) => fmt::Debug::fmt(config, formatter),
            Kind::Client(_) => formatter.write_str("Client"),
        }
    }
}

/// Serialising a closure or a client is an error.
impl Serialize for SyncMethod {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Kind::Registry => serializer.serialize_bool(true),
            Kind::Off => serializer.serialize_bool(false),
            Kind::Template(command) => serializer.serialize_str(command),
            Kind::Backend(config) => Serialize::serialize(&**config, serializer),
            Kind::Client(_) => Err(ser::Error::custom("cannot serialize a closure or a client")),
        }
    }
}

impl<'de> Deserialize<'de> for SyncMethod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MethodVisitor)
    }
}

struct MethodVisitor;

impl<'de> Visitor<'de> for MethodVisitor {
    type Value = SyncMethod;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("true, false, a command template, or a table with a `type`")
    }

    fn visit_unit<E: de::Error>(self) -> Result<SyncMethod, E> {
        Ok(SyncMethod::default())
    }

    fn visit_bool<E: de::Error>(self, is_on: bool) -> Result<SyncMethod, E> {
        Ok(SyncMethod(if is_on { Kind::Registry } else { Kind::Off }))
    }

    fn visit_str<E: de::Error>(self, command: &str) -> Result<SyncMethod, E> {
        SyncMethod::template(command).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<SyncMethod, A::Error> {
        let config: Box<dyn BackendConfig> =
            Deserialize::deserialize(MapAccessDeserializer::new(table))?;
        config.check().map_err(<A::Error as de::Error>::custom)?;
        Ok(SyncMethod(Kind::Backend(config.into())))
    }
}

struct ClosureClient<F> {
    copy: Arc<F>,
    remote: Location,
}

#[async_trait]
impl<F, Copying> SyncClient for ClosureClient<F>
where
    F: Fn(Location, Location) -> Copying + Send + Sync + 'static,
    Copying: Future<Output = Result<()>> + Send + 'static,
{
    async fn sync_up(&self, local: &Path, remote: &Key, _: &SyncOptions) -> Result<()> {
        (self.copy)(Location::local(local)?, self.remote.join(remote)).await
    }

    async fn sync_down(&self, remote: &Key, local: &Path, _: &SyncOptions) -> Result<()> {
        (self.copy)(self.remote.join(remote), Location::local(local)?).await
    }
}

impl<F> fmt::Debug for ClosureClient<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ClosureClient({})", self.remote)
    }
}
