use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use ckptsync_core::{Backend, BackendConfig, Error, ErrorKind, Location, Result};
use serde::{Deserialize, Serialize};

use crate::failure::{blocking, failure};
use crate::folders;
use crate::storage::FsStorage;

/// The settings of `type = "fs"`.
///
/// ```toml
/// [backends.nas]      # nas://team/run-7 is /mnt/nas/team/run-7
/// type = "fs"
/// root = "/mnt/nas"
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FsConfig {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    root: Option<PathBuf>,
}

impl FsConfig {
    /// Serves a scheme from the folder `root`, which must be absolute and exist.
    #[must_use]
    pub fn with_root(mut self, root: impl Into<PathBuf>) -> Self {
        self.root = Some(root.into());
        self
    }

    fn folder(&self, location: &Location) -> Result<PathBuf> {
        let invalid = |reason: &str, hint: &str| {
            let message = format!("cannot open {location}: {reason}");
            Err(Error::new(ErrorKind::Invalid, message).with_hint(hint))
        };
        match (&self.root, location.as_local()) {
            (None, Some(path)) => Ok(path.to_owned()),
            (Some(root), None) => {
                require_mounted(root)?;
                Ok(root.join(location.to_key()?))
            }
            (None, None) => invalid(
                "its backend has no `root`",
                "set `root` to the folder that this scheme stands for",
            ),
            (Some(_), Some(_)) => invalid(
                "a `root` cannot apply to plain paths",
                "give the backend a name other than `file`",
            ),
        }
    }
}

/// A missing root must be an error, or an unmounted disk would look like an empty store.
fn require_mounted(root: &Path) -> Result<()> {
    root.metadata().map(drop).map_err(|cause| {
        failure("use the root", root, cause).with_hint("mount or create it, or correct `root`")
    })
}

#[typetag::serde(name = "fs")]
#[async_trait]
impl BackendConfig for FsConfig {
    fn description(&self) -> String {
        match &self.root {
            Some(root) => format!("folders below {}", root.display()),
            None => "local and mounted folders".to_owned(),
        }
    }

    fn check(&self) -> Result<()> {
        match &self.root {
            Some(root) if !root.is_absolute() => {
                let message = format!("the root {root:?} is not an absolute path");
                Err(Error::new(ErrorKind::Invalid, message)
                    .with_hint("start it with `/`; `~` and variables are not expanded"))
            }
            _ => Ok(()),
        }
    }

    async fn open(&self, location: &Location) -> Result<Backend> {
        self.check()?;
        let (config, location) = (self.clone(), location.clone());
        blocking(move || {
            let folder = config.folder(&location)?;
            folders::check_root(&folder)?;
            Ok(Backend::Storage(Arc::new(FsStorage::new(folder))))
        })
        .await
    }
}
