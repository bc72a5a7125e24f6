//! What one run leaves in the work folder for the next.
//!
//! Without it, the next trusts the store over DIR. If the store is empty too, it judges a checkpoint
//! by its files alone, and cannot know that a trainer was killed over it.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::SystemTime;

use ckptsync_core::{Error, Result};
use ckptsync_tree::{WorkDir, nanos};

const ORIGIN: &str = "origin";
const AMONG_NODES: &str = "among-nodes-since";
const DOUBT: &str = "unfinished-after";

pub(crate) struct Notes {
    /// Goes into each commit, so that a later run can tell whether this disk wrote it.
    pub origin: String,
    among_nodes_file: PathBuf,
    doubt_file: PathBuf,
    doubt_after_ns: AtomicI64,
}

impl Notes {
    pub fn open(work: &WorkDir) -> Result<Self> {
        // DIR may have been replaced by another, with another history, under the same work folder.
        let dir =
            fs::metadata(work.dir()).map_err(|cause| Error::io("look at", work.dir(), cause))?;
        let identity = format!("{} {}", dir.ino(), dir.created().map_or(0, nanos));
        let (origin_file, doubt_file) = (work.path().join(ORIGIN), work.path().join(DOUBT));
        let among_nodes_file = work.path().join(AMONG_NODES);
        let noted = fs::read_to_string(&origin_file).unwrap_or_default();
        let origin = match noted.trim().split_once(' ') {
            Some((origin, noted)) if noted == identity => origin.to_owned(),
            _ => {
                let origin = format!("{:016x}", RandomState::new().hash_one(SystemTime::now()));
                let _ = fs::remove_file(&doubt_file);
                let _ = fs::remove_file(&among_nodes_file);
                fs::write(&origin_file, format!("{origin} {identity}\n"))
                    .map_err(|cause| Error::io("write", &origin_file, cause))?;
                origin
            }
        };
        let doubt = fs::read_to_string(&doubt_file)
            .ok()
            .and_then(|text| text.trim().parse().ok());
        Ok(Self {
            origin,
            among_nodes_file,
            doubt_file,
            doubt_after_ns: AtomicI64::new(doubt.unwrap_or(i64::MAX)),
        })
    }

    /// Since when DIR has held only one node's parts of checkpoints, if it has.
    pub fn among_nodes_since_ns(&self) -> Option<i64> {
        let modified = fs::metadata(&self.among_nodes_file).and_then(|file| file.modified());
        modified.ok().map(nanos)
    }

    pub fn set_among_nodes(&self, is_among_nodes: bool) -> Result<()> {
        let file = &self.among_nodes_file;
        match (is_among_nodes, file.exists()) {
            (true, false) => fs::write(file, ""),
            (false, true) => fs::remove_file(file),
            _ => Ok(()),
        }
        .map_err(|cause| Error::io("write", file, cause))
    }

    /// A file with a later mtime was written under an earlier run's watch, and not seen to finish.
    pub fn doubt_after_ns(&self) -> i64 {
        self.doubt_after_ns.load(Ordering::Relaxed)
    }

    /// What is written from now on is in doubt. File times lag the clock by up to a tick.
    pub fn begin_doubt(&self) {
        self.write_doubt(nanos(SystemTime::now()).saturating_sub(10_000_000));
    }

    /// What was written up to `mtime_ns` has finished.
    pub fn vouch_until(&self, mtime_ns: i64) {
        if mtime_ns > self.doubt_after_ns() {
            self.write_doubt(mtime_ns);
        }
    }

    /// The run has ended, and left nothing unfinished.
    pub fn end_doubt(&self) {
        self.doubt_after_ns.store(i64::MAX, Ordering::Relaxed);
        let _ = fs::remove_file(&self.doubt_file);
    }

    fn write_doubt(&self, mtime_ns: i64) {
        self.doubt_after_ns.store(mtime_ns, Ordering::Relaxed);
        // A kill must not leave it empty, which would read as no doubt.
        let draft = self.doubt_file.with_extension("new");
        let written = fs::write(&draft, format!("{mtime_ns}\n"))
            .and_then(|()| fs::rename(&draft, &self.doubt_file));
        if let Err(cause) = written {
            tracing::debug!("{}", Error::io("write", &self.doubt_file, cause));
        }
    }
}
