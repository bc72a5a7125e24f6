//! An opened backend, and the settings that open one.

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Location, Result, Storage, SyncClient};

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
