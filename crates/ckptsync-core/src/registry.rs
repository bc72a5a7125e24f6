use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Config, Error, ErrorKind, Location, Result, Storage, SyncClient};

/// An opened backend, rooted at a [`Location`].
#[derive(Clone, Debug)]
pub enum Backend {
    /// It moves single objects.
    Storage(Arc<dyn Storage>),
    /// It moves only folders.
    SyncClient(Arc<dyn SyncClient>),
}

impl Backend {
    /// The folder on this machine that it keeps its files in, as far as that can be known.
    #[doc(hidden)]
    pub fn local_folder<'a>(&'a self, location: &'a Location) -> Option<&'a Path> {
        match self {
            Self::Storage(storage) => storage.local_folder().or(location.as_local()),
            Self::SyncClient(_) => location.as_local(),
        }
    }
}

/// A backend's settings, which open it for any location of its scheme.
///
/// Mark the `impl` with `#[typetag::serde(name = "…")]`, and a config file can choose it by
/// `type = "…"`. Mark the struct with `#[serde(deny_unknown_fields)]`, so that a typo is refused.
///
/// All backends in a program share these names. Those without a `.` are kept for built-in ones, so
/// put your project's name first, as in `acme.vault`.
#[typetag::serde(tag = "type")]
#[async_trait]
pub trait BackendConfig: Debug + Send + Sync {
    /// One line for `ckptsync backends`.
    fn description(&self) -> String;

    /// Refuses settings that can never work. It is called when a config file is read.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Opens the backend with its keys relative to `location`. It creates nothing there.
    async fn open(&self, location: &Location) -> Result<Backend>;
}

/// Which backend serves which URI scheme.
#[derive(Clone, Debug, Default)]
pub struct Registry {
    backends: BTreeMap<String, Arc<dyn BackendConfig>>,
    /// The cargo feature that would bring each scheme or config type.
    left_out: BTreeMap<String, String>,
}

impl Registry {
    /// A registry that knows no scheme.
    pub fn new() -> Self {
        Self::default()
    }

    /// Serves `scheme` with `config`, in place of any earlier one.
    pub fn register(&mut self, scheme: &str, config: impl BackendConfig + 'static) {
        self.backends
            .insert(scheme.to_ascii_lowercase(), Arc::new(config));
    }

    /// Records that the cargo feature `feature` would bring these schemes and config types, so that
    /// the error for one of them can say so.
    #[doc(hidden)]
    pub fn register_left_out(&mut self, feature: &str, names: &[&str]) {
        let pairs = names.iter().map(|&name| (name.into(), feature.into()));
        self.left_out.extend(pairs);
    }

    /// Registers the backends of a config file, in place of any earlier ones for their schemes.
    pub fn configure(&mut self, config: &Config) -> Result<()> {
        let backends = config.backends(|name| self.feature_hint(name))?;
        self.backends.extend(backends);
        Ok(())
    }

    /// Each scheme with its backend, in alphabetical order.
    pub fn backends(&self) -> impl Iterator<Item = (&str, &dyn BackendConfig)> {
        self.backends
            .iter()
            .map(|(scheme, config)| (scheme.as_str(), config.as_ref()))
    }

    /// Opens the backend that serves `location`.
    pub async fn open(&self, location: &Location) -> Result<Backend> {
        let scheme = location.scheme();
        if let Some(config) = self.backends.get(scheme) {
            return config.open(location).await;
        }
        let known: Vec<&str> = self.backends.keys().map(String::as_str).collect();
        let message = format!(
            "cannot open {location}: no backend serves the scheme {scheme:?} (known: {})",
            known.join(", ")
        );
        let hint = self.feature_hint(scheme).unwrap_or_else(|| {
            format!("use a known scheme, or describe this one under [backends.{scheme}] in a config file")
        });
        Err(Error::new(ErrorKind::Invalid, message).with_hint(hint))
    }

    fn feature_hint(&self, name: &str) -> Option<String> {
        let feature = self.left_out.get(name)?;
        Some(format!(
            "{name:?} is not compiled in; build with `--features {feature}`"
        ))
    }
}
