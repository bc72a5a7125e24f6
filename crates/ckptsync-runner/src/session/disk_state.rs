//! What one run records in the work folder for the next run on the same disk.
//!
//! Without it, the next run trusts the store over DIR. If the store is empty too, that run judges a
//! checkpoint by its files alone, and cannot know that the trainer was killed while writing it.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::SystemTime;

use ckptsync_core::{Error, Result};
use ckptsync_tree::{WorkDir, nanos};

use crate::nodes::random_token;

const ORIGIN: &str = "origin";
const MULTI_NODE_SINCE: &str = "among-nodes-since";
const UNFINISHED_AFTER: &str = "unfinished-after";
/// File times lag the clock by up to one kernel tick.
const TICK_NS: i64 = 10_000_000;

pub(crate) struct DiskState {
    /// Goes into each commit, so that a later run can tell whether this disk wrote it.
    pub origin: String,
    /// Whether no earlier run has used this DIR.
    pub is_new: bool,
    multi_node_file: PathBuf,
    unfinished_file: PathBuf,
    unfinished_after_ns: AtomicI64,
}

impl DiskState {
    pub fn open(work: &WorkDir) -> Result<Self> {
        let origin_file = work.path().join(ORIGIN);
        let unfinished_file = work.path().join(UNFINISHED_AFTER);
        let multi_node_file = work.path().join(MULTI_NODE_SINCE);

        // DIR may have been replaced by another folder, with another history, while the work folder
        // stayed. So the state counts only for the folder that it was recorded for.
        let identity = work.dir_identity()?;
        let recorded = fs::read_to_string(&origin_file).unwrap_or_default();
        let is_new = !recorded.trim().ends_with(&format!(" {identity}"));
        let origin = match recorded.trim().split_once(' ') {
            Some((origin, _)) if !is_new => origin.to_owned(),
            _ => {
                let origin = format!("{:016x}", random_token()?);
                let _ = fs::remove_file(&unfinished_file);
                let _ = fs::remove_file(&multi_node_file);
                fs::write(&origin_file, format!("{origin} {identity}\n"))
                    .map_err(|cause| Error::io("write", &origin_file, cause))?;
                origin
            }
        };
        let unfinished_after_ns = fs::read_to_string(&unfinished_file)
            .ok()
            .and_then(|text| text.trim().parse().ok());
        Ok(Self {
            origin,
            is_new,
            multi_node_file,
            unfinished_file,
            unfinished_after_ns: AtomicI64::new(unfinished_after_ns.unwrap_or(i64::MAX)),
        })
    }

    /// Since when DIR has held only one node's part of each checkpoint, if that is so.
    pub fn multi_node_since_ns(&self) -> Option<i64> {
        let modified = fs::metadata(&self.multi_node_file).and_then(|file| file.modified());
        modified.ok().map(nanos)
    }

    pub fn set_multi_node(&self, is_multi_node: bool) -> Result<()> {
        let file = &self.multi_node_file;
        match (is_multi_node, file.exists()) {
            (true, false) => fs::write(file, ""),
            (false, true) => fs::remove_file(file),
            _ => Ok(()),
        }
        .map_err(|cause| Error::io("write", file, cause))
    }

    /// A file with a later mtime was written while an earlier run was watching, and that run did
    /// not see it finish.
    pub fn unfinished_after_ns(&self) -> i64 {
        self.unfinished_after_ns.load(Ordering::Relaxed)
    }

    /// Records that whatever is written from now on is unfinished until we have seen it finish.
    pub fn mark_watching(&self) {
        self.set_unfinished_after(nanos(SystemTime::now()).saturating_sub(TICK_NS));
    }

    /// Records that what was written up to `mtime_ns` has finished.
    pub fn mark_finished_until(&self, mtime_ns: i64) {
        if mtime_ns > self.unfinished_after_ns() {
            self.set_unfinished_after(mtime_ns);
        }
    }

    /// Records that the run has ended and left nothing unfinished.
    pub fn mark_all_finished(&self) {
        self.unfinished_after_ns.store(i64::MAX, Ordering::Relaxed);
        let _ = fs::remove_file(&self.unfinished_file);
    }

    fn set_unfinished_after(&self, mtime_ns: i64) {
        self.unfinished_after_ns.store(mtime_ns, Ordering::Relaxed);
        // It is renamed into place, because an empty file would mean that everything has finished.
        let temporary = self.unfinished_file.with_extension("new");
        let written = fs::write(&temporary, format!("{mtime_ns}\n"))
            .and_then(|()| fs::rename(&temporary, &self.unfinished_file));
        if let Err(cause) = written {
            tracing::debug!("{}", Error::io("write", &self.unfinished_file, cause));
        }
    }
}
