//! The places in DIR that are not watched, and a search for checkpoints that were saved there.
//!
//! A link may lead to a data set or to another job's checkpoints, which are not ours to commit, set
//! aside or delete, and a restore never writes through one. So these are reported, never stored.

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

/// How many names are read in one place. The outermost come first.
const MOST_NAMES: usize = 20_000;
/// While the trainer lives, a staging name that stands this long is taken to be there for good.
const RENAMED_WITHIN: Duration = Duration::from_secs(300);
/// File times lag the clock by up to a tick.
const TICK: Duration = Duration::from_millis(10);

/// Where a checkpoint would not be stored.
#[derive(Debug)]
pub struct UnwatchedPaths {
    dir: PathBuf,
    rules: Rules,
    paths: Vec<UnwatchedPath>,
}

#[derive(Debug)]
struct UnwatchedPath {
    /// Within DIR.
    path: PathBuf,
    reason: Reason,
    /// Only files with such a ctime count, and with an mtime after `after_ns`.
    changed_ns: Range<i64>,
    after_ns: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reason {
    Link,
    Staging,
    Unnameable,
}

/// A checkpoint that was written in a blind spot. It displays as the whole message.
#[derive(Debug)]
pub struct MissedCheckpoint {
    /// Within DIR.
    pub path: PathBuf,
    unwatched: PathBuf,
    reason: Reason,
}

pub(crate) fn now_ns() -> i64 {
    ckptsync_tree::nanos(SystemTime::now() - TICK)
}

impl UnwatchedPaths {
    /// Only what was written from `since_ns` on counts. `newest_ns` is the newest checkpoint's mtime.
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
            // A later checkpoint makes up for a save that was given up, and a lone file may be scratch.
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

    /// The first checkpoint that is found. Blocks.
    pub fn search(&self) -> Option<MissedCheckpoint> {
        let dir = self.dir.canonicalize().ok()?;
        let mut paths = self
            .paths
            .iter()
            .filter(|unwatched| !unwatched.changed_ns.is_empty());
        paths.find_map(|unwatched| {
            let target = dir.join(&unwatched.path).canonicalize().ok()?;
            // What such a link leads to is watched under its own name.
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
                let mut tracked = Tracked::new(unit, Arc::default(), Instant::now());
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
