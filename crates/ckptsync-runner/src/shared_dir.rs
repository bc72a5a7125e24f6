//! Nodes that share node 0's DIR. They find that out by a folder that it makes, and each keeps a
//! file there while its trainer may still write.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ckptsync_core::{Error, Result};
use ckptsync_tree::{WorkDir, remove_tree};
use tokio::time::{sleep, timeout};

use crate::Options;
use crate::polling::POLL_EVERY;

const PREFIX: &str = "nodes-";
const RUNNING: &str = "running";
const FAILED: &str = "failed";

/// Node 0's side.
pub(crate) struct Register {
    /// Names the folder, and is new in each attempt.
    pub token: u64,
    folder: PathBuf,
}

/// Another node's line in the register. If it is dropped, its trainer has failed.
pub(crate) struct Presence(PathBuf);

impl Register {
    pub fn open(work: &WorkDir) -> Result<Self> {
        let items = fs::read_dir(work.path()).into_iter().flatten().flatten();
        for stale in items.filter(|item| item.file_name().to_string_lossy().starts_with(PREFIX)) {
            remove_tree(&stale.path())?;
        }
        let token = RandomState::new().hash_one(std::process::id());
        let folder = folder(work.path(), token);
        fs::create_dir(&folder).map_err(|cause| Error::io("create", &folder, cause))?;
        Ok(Self { token, folder })
    }

    /// Returns whether the other trainers in this DIR have all ended well, and says why if not.
    pub async fn until_all_end(&self, patience: Duration) -> bool {
        let ended = async {
            while !self.ranks(RUNNING).is_empty() {
                sleep(POLL_EVERY).await;
            }
        };
        let _ = timeout(patience, ended).await;
        let fault = match (self.ranks(RUNNING).first(), self.ranks(FAILED).first()) {
            (Some(rank), _) => {
                let seconds = patience.as_secs_f64();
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

impl Drop for Register {
    fn drop(&mut self) {
        let _ = remove_tree(&self.folder);
    }
}

impl Presence {
    /// `None` if node 0's folder for `token` is not to be seen from here.
    pub fn enter(options: &Options, token: u64) -> Option<Self> {
        let places = WorkDir::places(&options.dir, options.work_dir.as_deref());
        let mut folders = places.iter().map(|work| folder(work, token));
        let folder = folders.find(|folder| folder.is_dir())?;
        let file = folder.join(format!("{}.{RUNNING}", options.nodes.rank));
        // An earlier process with this rank may have given up during the same roll call.
        let _ = fs::remove_file(file.with_extension(FAILED));
        if let Err(cause) = fs::write(&file, "") {
            let error = Error::io("write", &file, cause);
            tracing::warn!("node 0 will not wait for this node's last save: {error}");
        }
        Some(Self(file))
    }

    /// The trainer has ended well, or is none of ours.
    pub fn leave(self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::rename(&self.0, self.0.with_extension(FAILED));
    }
}

fn folder(work: &Path, token: u64) -> PathBuf {
    work.join(format!("{PREFIX}{token:016x}"))
}
