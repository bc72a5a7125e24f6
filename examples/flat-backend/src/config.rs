use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use ckptsync::{Backend, BackendConfig, Error, ErrorKind, Location, Result};
use serde::{Deserialize, Serialize};

use crate::storage::FlatStorage;

/// The settings of `type = "example.flat"`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlatConfig {
    /// The folder that a URI's path starts from.
    pub root: PathBuf,
}

impl Default for FlatConfig {
    fn default() -> Self {
        Self { root: "/".into() }
    }
}

#[typetag::serde(name = "example.flat")]
#[async_trait]
impl BackendConfig for FlatConfig {
    fn description(&self) -> String {
        format!("flat folders below {}", self.root.display())
    }

    fn check(&self) -> Result<()> {
        if self.root.is_absolute() {
            return Ok(());
        }
        let message = format!("the root {:?} is not an absolute path", self.root);
        Err(Error::new(ErrorKind::Invalid, message).with_hint("start it with `/`"))
    }

    async fn open(&self, location: &Location) -> Result<Backend> {
        let folder = self.root.join(location.to_key()?);
        Ok(Backend::Storage(Arc::new(FlatStorage::new(folder))))
    }
}
