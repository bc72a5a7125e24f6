//! Nodes that share node 0's DIR. Node 0 makes a folder with a random name, and a node that can see
//! it shares DIR. Such a node keeps a file there for as long as its trainer may still write.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_tree::{WorkDir, remove_tree};
use tokio::time::{sleep, timeout};

use crate::options::{Options, POLL_INTERVAL};

const PREFIX: &str = "nodes-";
const RUNNING: &str = "running";
const FAILED: &str = "failed";

/// Node 0's folder, in which the nodes that share its DIR register.
pub(crate) struct SharedDirRegistry {
    /// The folder is named after it. It is new in each attempt of the job.
    pub token: u64,
    folder: PathBuf,
}

/// Another node's file in the registry. Dropping it tells node 0 that the trainer there has failed.
pub(crate) struct Registration(PathBuf);

impl SharedDirRegistry {
    pub fn create(work: &WorkDir) -> Result<Self> {
        let items = fs::read_dir(work.path()).into_iter().flatten().flatten();
        for stale in items.filter(|item| item.file_name().to_string_lossy().starts_with(PREFIX)) {
            remove_tree(&stale.path())?;
        }
        let token = random_token()?;
        let folder = folder(work.path(), token);
        fs::create_dir(&folder).map_err(|cause| Error::io("create", &folder, cause))?;
        Ok(Self { token, folder })
    }

    /// Waits for the other trainers in this DIR, and returns whether all succeeded. If not, it warns.
    pub async fn wait_for_trainers(&self, limit: Duration) -> bool {
        let ended = async {
            while !self.ranks(RUNNING).is_empty() {
                sleep(POLL_INTERVAL).await;
            }
        };
        let _ = timeout(limit, ended).await;
        let fault = match (self.ranks(RUNNING).first(), self.ranks(FAILED).first()) {
            (Some(rank), _) => {
                let seconds = limit.as_secs_f64();
                format!("has not ended on node {rank} within {seconds} s")
            }
            (None, Some(rank)) => format!("has failed on node {rank}"),
            (None, None) => return true,
        };
        tracing::warn!("the command {fault}, so its last save may be incomplete");
        false
    }

    fn ranks(&self, state: &str) -> BTreeSet<u32> {
        let items = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let paths = items.map(|item| item.path());
        paths
            .filter(|path| path.extension().is_some_and(|it| it == state))
            .filter_map(|path| path.file_stem()?.to_str()?.parse().ok())
            .collect()
    }
}

impl Drop for SharedDirRegistry {
    fn drop(&mut self) {
        let _ = remove_tree(&self.folder);
    }
}

impl Registration {
    /// `None` if node 0's folder for `token` cannot be seen from this node.
    pub fn create(options: &Options, token: u64) -> Option<Self> {
        let places = WorkDir::places(&options.dir, options.work_dir.as_deref());
        let mut folders = places.iter().map(|work| folder(work, token));
        let folder = folders.find(|folder| folder.is_dir())?;
        let file = folder.join(format!("{}.{RUNNING}", options.nodes.rank));
        // An earlier process with this rank may have given up while node 0 was still waiting.
        let _ = fs::remove_file(file.with_extension(FAILED));
        if let Err(cause) = fs::write(&file, "") {
            let error = Error::io("write", &file, cause);
            tracing::warn!("node 0 will not wait for this node's last save: {error}");
        }
        Some(Self(file))
    }

    /// Tells node 0 not to wait: the trainer has succeeded, or is not ours to supervise.
    pub fn remove(self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _ = fs::rename(&self.0, self.0.with_extension(FAILED));
    }
}

pub(crate) fn random_token() -> Result<u64> {
    getrandom::u64().map_err(|cause| {
        Error::new(ErrorKind::Other, "cannot get a random number").with_cause(cause)
    })
}

fn folder(work: &Path, token: u64) -> PathBuf {
    work.join(format!("{PREFIX}{token:016x}"))
}
