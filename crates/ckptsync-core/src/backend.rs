//! An opened backend, and the settings that open one.

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Location, Result, Storage, SyncClient};

/// An opened backend, rooted at a [`Location`].
#[derive(Clone, Debug)]
pub enum Backend {
    /// A backend that moves single objects.
    Storage(Arc<dyn Storage>),
    /// A backend that can only move whole folders.
    SyncClient(Arc<dyn SyncClient>),
}

impl Backend {
    /// The local folder in which the backend keeps its files, if it is known to have one.
    #[doc(hidden)]
    pub fn local_folder<'a>(&'a self, location: &'a Location) -> Option<&'a Path> {
        match self {
            Self::Storage(storage) => storage.local_folder().or(location.as_local()),
            Self::SyncClient(_) => location.as_local(),
        }
    }
}

/// A backend's settings, from which it can be opened at any location of its scheme.
///
/// Mark the `impl` with `#[typetag::serde(name = "…")]`, so that a config file can choose it with
/// `type = "…"`. Mark the struct with `#[serde(deny_unknown_fields)]`, so that a misspelt key is an
/// error.
///
/// All backends in a program share one set of type names. Names without a `.` are reserved for
/// built-in backends, so put your project's name first, as in `acme.vault`.
#[typetag::serde(tag = "type")]
#[async_trait]
pub trait BackendConfig: Debug + Send + Sync {
    /// A one-line description, which `ckptsync backends` prints.
    fn description(&self) -> String;

    /// Rejects settings that can never work. This is called when a config file is read.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Opens the backend, with keys relative to `location`. This must not create anything there.
    async fn open(&self, location: &Location) -> Result<Backend>;
}
