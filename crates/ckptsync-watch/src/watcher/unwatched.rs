//! The places in DIR that are not watched, and a search for checkpoints that were saved there.
//!
//! A link may lead to a data set or to another job's checkpoints. We must not commit, set aside or
//! delete those, and a restore never writes through such a link. So a checkpoint in one of these
//! places is reported to the user, and never stored.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use ckptsync_core::Key;
use ckptsync_tree::Stamp;

use crate::recognise::layout::{Layout, contents};
use crate::recognise::{Rules, names};
use crate::track::{Tracked, Tracker, list};
use crate::verdict::TrainerState;

/// The most names that are read below one unwatched path. The search starts at the top.
const MOST_NAMES: usize = 20_000;
/// While the trainer runs, a temporary name that has not changed for this long is assumed to be
/// permanent.
const RENAMED_WITHIN: Duration = Duration::from_secs(300);
/// File times can be behind the system clock by up to one tick.
const TICK: Duration = Duration::from_millis(10);

/// The paths in DIR under which a checkpoint would not be stored.
#[derive(Debug)]
pub struct UnwatchedPaths {
    dir: PathBuf,
    rules: Rules,
    paths: Vec<UnwatchedPath>,
}

#[derive(Debug)]
struct UnwatchedPath {
    /// Its path, relative to DIR.
    path: PathBuf,
    reason: Reason,
    /// A file counts only if its ctime is in this range and its mtime is after `after_ns`.
    changed_ns: Range<i64>,
    after_ns: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reason {
    Link,
    Staging,
    Unnameable,
}

/// A checkpoint that was written under an unwatched path. Its `Display` is the complete message for
/// the user.
#[derive(Debug)]
pub struct MissedCheckpoint {
    /// Its path, relative to DIR.
    pub path: PathBuf,
    unwatched: PathBuf,
    reason: Reason,
}

pub(crate) fn now_ns() -> i64 {
    ckptsync_tree::nanos(SystemTime::now() - TICK)
}

impl UnwatchedPaths {
    /// Collects the unwatched paths. Only files written since `since_ns` count. `newest_ns` is the
    /// mtime of the newest checkpoint.
    pub(crate) fn of(
        tracker: &Tracker,
        trainer: TrainerState,
        since_ns: i64,
        newest_ns: Option<i64>,
    ) -> Self {
        let paths = |column: fn(&Layout) -> &Vec<Key>| tracker.index.layouts().flat_map(column);
        let unwatched = |path: &Path, reason| UnwatchedPath {
            path: path.to_owned(),
            reason,
            changed_ns: since_ns..i64::MAX,
            after_ns: i64::MIN,
        };
        let abandoned_before = match trainer {
            TrainerState::Succeeded | TrainerState::Terminated { is_clean: true } => i64::MAX,
            _ => now_ns() - RENAMED_WITHIN.as_nanos() as i64,
        };
        let staging = paths(|layout| &layout.staging).map(|path| {
            // Once there is a checkpoint, a single temporary file may be scratch data, and an
            // abandoned save matters only if it is newer than that checkpoint.
            let after_ns = match newest_ns {
                Some(_) if names::is_weights(path.name()) => i64::MAX,
                Some(newest_ns) if names::last_number(path.name()).is_some() => newest_ns,
                _ => i64::MIN,
            };
            UnwatchedPath {
                changed_ns: since_ns..abandoned_before,
                after_ns,
                ..unwatched(path.as_ref(), Reason::Staging)
            }
        });
        let links =
            paths(|layout| &layout.links).map(|path| unwatched(path.as_ref(), Reason::Link));
        let unnameable = tracker
            .index
            .unnameable()
            .map(|path| unwatched(path, Reason::Unnameable));
        Self {
            dir: tracker.dir.clone(),
            rules: tracker.rules.clone(),
            paths: links.chain(staging).chain(unnameable).collect(),
        }
    }

    /// Returns the first checkpoint that it finds under any of the paths. This blocks.
    pub fn search(&self) -> Option<MissedCheckpoint> {
        let dir = self.dir.canonicalize().ok()?;
        let mut paths = self
            .paths
            .iter()
            .filter(|unwatched| !unwatched.changed_ns.is_empty());
        paths.find_map(|unwatched| {
            let target = dir.join(&unwatched.path).canonicalize().ok()?;
            // The target of a link within DIR, or to a folder above it, is already watched under
            // its own name.
            if unwatched.reason == Reason::Link
                && (target.starts_with(&dir) || dir.starts_with(&target))
            {
                return None;
            }
            let found = target.metadata().ok()?;
            let path = if found.is_dir() {
                unwatched.path.join(self.search_folder(&target, unwatched)?)
            } else {
                let name = unwatched.path.file_name().map(OsStr::to_string_lossy)?;
                (names::is_weights(&name) && unwatched.covers(&Stamp::of(&found)))
                    .then(|| unwatched.path.clone())?
            };
            Some(MissedCheckpoint {
                path,
                unwatched: unwatched.path.clone(),
                reason: unwatched.reason,
            })
        })
    }

    fn search_folder(&self, root: &Path, unwatched: &UnwatchedPath) -> Option<Key> {
        let (mut folders, mut names_read) = (VecDeque::from([Key::root()]), 0);
        while let Some(folder) = folders.pop_front().filter(|_| names_read < MOST_NAMES) {
            let (listing, _) = list(root, &folder).unwrap_or_default();
            names_read += listing.len();
            let layout = contents(&folder, &listing, &self.rules);
            folders.extend(layout.folders);
            for unit in layout.units.into_iter().rev() {
                let mut tracked =
                    Tracked::new(unit, self.rules.table, Arc::default(), Instant::now());
                tracked.look(root, Instant::now());
                let is_new = tracked.files().any(|file| unwatched.covers(&file.stamp));
                if is_new && tracked.is_recognised(&self.rules) {
                    return Some(tracked.unit.name);
                }
            }
        }
        None
    }
}

impl UnwatchedPath {
    fn covers(&self, stamp: &Stamp) -> bool {
        self.changed_ns.contains(&stamp.ctime_ns) && stamp.mtime_ns > self.after_ns
    }
}

impl fmt::Display for MissedCheckpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, unwatched) = (self.path.display(), self.unwatched.display());
        match self.reason {
            Reason::Link => write!(
                formatter,
                "{path} is not stored: the link {unwatched} leads out of DIR; give the folder that it \
                 leads to as DIR, or --exclude the link"
            ),
            Reason::Staging => write!(
                formatter,
                "{path} is not stored: {unwatched} is a temporary name, and was never renamed; save \
                 under another name, or --exclude it"
            ),
            Reason::Unnameable => write!(
                formatter,
                "{:?} is not stored: its name is not UTF-8, or holds a control character",
                self.path
            ),
        }
    }
}
