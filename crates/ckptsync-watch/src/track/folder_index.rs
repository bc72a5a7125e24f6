//! Keeps an index of the units in DIR, and lists a folder again only when it may have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ckptsync_core::{Error, Key, Result};
use ckptsync_tree::{Stamp, is_work_dir_name};

use crate::recognise::layout::{Kind, Layout, contents, layout, may_hold_checkpoints};
use crate::recognise::{Rules, Unit, UnitId};

/// How many folders without checkpoints are checked in one poll. They take turns.
const IDLE_FOLDERS_PER_POLL: usize = 32;
/// After a folder changes, it is checked in every poll for this long.
const BUSY_FOR: Duration = Duration::from_secs(10);
/// A change within the same clock tick as the previous one does not change the folder's stamp, and
/// a tick can last up to two seconds. So a folder is listed again after each of these delays,
/// counted from its last change.
const LIST_AGAIN: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(2)];
/// Some FUSE file systems never change a folder's stamp, so every folder is listed now and then
/// anyway. Waiting this long for each name in it keeps the cost at about a thousandth of a core.
const INTERVAL_PER_NAME: Duration = Duration::from_millis(2);

pub(crate) enum UnitChange {
    Seen(Unit),
    Gone(UnitId),
    /// A path that is in no unit has appeared.
    LooseSeen(Key),
    LooseGone(Key),
}

#[derive(Default)]
pub(crate) struct FolderIndex {
    folders: BTreeMap<Key, Folder>,
    /// The folders that are checked in every poll.
    busy: BTreeSet<Key>,
    last_idle: Key,
    pub pointers: BTreeSet<Key>,
}

struct Folder {
    stamp: Option<Stamp>,
    changed: Instant,
    listed: Instant,
    listing: Vec<(Key, Kind)>,
    unnameable: Vec<PathBuf>,
    layout: Layout,
    /// Whether a folder in it has turned out to be a checkpoint.
    is_parent_of_checkpoints: bool,
    was_read: bool,
    has_warned: bool,
}

impl FolderIndex {
    /// Returns the units that have appeared, changed their members or disappeared. Unless
    /// `thorough` is set, some changes may be reported only by a later call.
    pub fn refresh(
        &mut self,
        dir: &Path,
        rules: &Rules,
        now: Instant,
        thorough: bool,
    ) -> Vec<UnitChange> {
        let mut changes = Vec::new();
        let mut due = self.due(now, thorough);
        while let Some(path) = due.pop_first() {
            let Some(old) = self.relist(dir, &path, rules, now, thorough) else {
                continue;
            };
            if self.folders[&path].is_checkpoint(&path)
                && let Some(parent) = path.parent()
            {
                self.folders
                    .entry(parent.clone())
                    .and_modify(|parent| parent.is_parent_of_checkpoints = true);
                self.busy.insert(parent);
            }
            let new = &self.folders[&path].layout;
            let mut old_units: BTreeMap<_, _> =
                old.units.iter().map(|unit| (&unit.id, unit)).collect();
            let changed = new
                .units
                .iter()
                .filter(|unit| old_units.remove(&unit.id) != Some(unit));
            changes.extend(changed.cloned().map(UnitChange::Seen));
            changes.extend(old_units.into_keys().cloned().map(UnitChange::Gone));
            let (before, after) = (
                BTreeSet::from_iter(&old.others),
                BTreeSet::from_iter(&new.others),
            );
            changes.extend(
                before
                    .difference(&after)
                    .map(|&it| UnitChange::LooseGone(it.clone())),
            );
            changes.extend(
                after
                    .difference(&before)
                    .map(|&it| UnitChange::LooseSeen(it.clone())),
            );
            self.pointers
                .retain(|pointer| !old.pointers.contains(pointer));
            self.pointers.extend(new.pointers.iter().cloned());

            let before: BTreeSet<_> = old.folders.into_iter().collect();
            let after: BTreeSet<_> = new.folders.iter().cloned().collect();
            for gone in before.difference(&after) {
                self.forget(gone, &mut changes);
            }
            for added in after.difference(&before) {
                self.folders.insert(added.clone(), Folder::new(now));
                due.insert(added.clone());
            }
        }
        changes
    }

    fn due(&mut self, now: Instant, thorough: bool) -> BTreeSet<Key> {
        self.folders
            .entry(Key::root())
            .or_insert_with(|| Folder::new(now));
        if thorough || self.folders.len() <= IDLE_FOLDERS_PER_POLL {
            return self.folders.keys().cloned().collect();
        }
        self.busy.retain(|path| {
            let folder = self.folders.get(path);
            folder.is_some_and(|folder| {
                folder.holds_checkpoints(path) || now - folder.changed < BUSY_FOR
            })
        });
        let next = self
            .folders
            .range((Bound::Excluded(&self.last_idle), Bound::Unbounded));
        let next = next.chain(&self.folders).take(IDLE_FOLDERS_PER_POLL);
        let idle: Vec<Key> = next.map(|(path, _)| path.clone()).collect();
        self.last_idle = idle.last().cloned().unwrap_or_default();
        let busy = self.busy.iter().cloned();
        busy.chain(idle).chain([Key::root()]).collect()
    }

    /// Lists the folder again if it is due. If its layout was recomputed, returns the previous one.
    fn relist(
        &mut self,
        dir: &Path,
        path: &Key,
        rules: &Rules,
        now: Instant,
        thorough: bool,
    ) -> Option<Layout> {
        let folder = self.folders.get_mut(path)?;
        let stamp = fs::metadata(dir.join(path))
            .ok()
            .map(|found| Stamp::of(&found));
        if stamp != folder.stamp {
            (folder.stamp, folder.changed) = (stamp, now);
            self.busy.insert(path.clone());
        } else if !thorough && !folder.is_due(now) {
            return None;
        }
        folder.listed = now;
        let listing = match list(dir, path) {
            Ok((listing, unnameable)) => {
                folder.unnameable = unnameable;
                listing
            }
            Err(error) => {
                if !std::mem::replace(&mut folder.has_warned, true) {
                    tracing::warn!("{error}; checkpoints there will be missed");
                }
                return None;
            }
        };
        // While a checkpoint is being deleted, the file that identified it may go first. What
        // remains must not be mistaken for a new checkpoint.
        let is_shrinking = || {
            !listing.is_empty()
                && listing
                    .iter()
                    .all(|item| folder.listing.binary_search(item).is_ok())
        };
        // The first listing is laid out even if it is empty, because an empty `epoch_3/` is a
        // checkpoint that has just begun.
        let is_known = std::mem::replace(&mut folder.was_read, true);
        if (is_known && listing == folder.listing) || (folder.is_checkpoint(path) && is_shrinking())
        {
            return None;
        }
        // A folder that held checkpoints must not become one itself when they are deleted.
        let new = match may_hold_checkpoints(path) && is_shrinking() {
            true => contents(path, &listing, rules),
            false => layout(path, &listing, rules),
        };
        folder.listing = listing;
        Some(std::mem::replace(&mut folder.layout, new))
    }

    fn forget(&mut self, path: &Key, changes: &mut Vec<UnitChange>) {
        let mut gone = vec![path.clone()];
        while let Some(path) = gone.pop() {
            let layout = self
                .folders
                .remove(&path)
                .map(|folder| folder.layout)
                .unwrap_or_default();
            changes.extend(
                layout
                    .units
                    .into_iter()
                    .map(|unit| UnitChange::Gone(unit.id)),
            );
            self.pointers
                .retain(|pointer| !layout.pointers.contains(pointer));
            changes.extend(layout.others.into_iter().map(UnitChange::LooseGone));
            gone.extend(layout.folders);
        }
    }

    /// The paths in DIR whose names cannot be stored. They are not in any layout.
    pub fn unnameable(&self) -> impl Iterator<Item = &PathBuf> {
        self.folders.values().flat_map(|folder| &folder.unnameable)
    }

    pub fn layouts(&self) -> impl Iterator<Item = &Layout> {
        self.folders.values().map(|folder| &folder.layout)
    }
}

impl Folder {
    fn new(now: Instant) -> Self {
        Self {
            stamp: None,
            changed: now,
            listed: now,
            listing: Vec::new(),
            unnameable: Vec::new(),
            layout: Layout::default(),
            is_parent_of_checkpoints: false,
            was_read: false,
            has_warned: false,
        }
    }

    fn is_due(&self, now: Instant) -> bool {
        let has_passed = |delay: &Duration| {
            let due = self.changed + *delay;
            self.listed < due && due <= now
        };
        let names = u32::try_from(self.listing.len()).unwrap_or(u32::MAX);
        let interval = (INTERVAL_PER_NAME * names).max(Duration::from_secs(1));
        LIST_AGAIN.iter().any(has_passed) || now - self.listed >= interval
    }

    fn is_checkpoint(&self, path: &Key) -> bool {
        matches!(&self.layout.units[..], [unit] if unit.name == *path)
    }

    fn holds_checkpoints(&self, path: &Key) -> bool {
        self.is_parent_of_checkpoints || !(self.layout.units.is_empty() || self.is_checkpoint(path))
    }
}

/// A folder's listing, and separately the paths whose names cannot be stored.
type Listed = (Vec<(Key, Kind)>, Vec<PathBuf>);

/// Lists `dir/folder`. A folder that does not exist is treated as empty.
pub(crate) fn list(dir: &Path, folder: &Key) -> Result<Listed> {
    use io::ErrorKind::{NotADirectory, NotFound};
    let full = dir.join(folder);
    let items = match fs::read_dir(&full) {
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => {
            return Ok(Listed::default());
        }
        items => items.map_err(|cause| Error::io("list", &full, cause))?,
    };
    let (mut listing, mut unnameable) = Listed::default();
    for item in items {
        let item = item.map_err(|cause| Error::io("list", &full, cause))?;
        let kind = match item.file_type() {
            Ok(kind) if kind.is_file() => Kind::File,
            Ok(kind) if kind.is_dir() => Kind::Folder,
            Ok(kind) if kind.is_symlink() => Kind::Link,
            _ => continue,
        };
        let name = item
            .file_name()
            .into_string()
            .ok()
            .and_then(|name| Key::new(name).ok());
        match name {
            Some(name) if is_work_dir_name(name.as_str()) => {}
            Some(name) => listing.push((folder.join(&name), kind)),
            None => unnameable.push(Path::new(folder.as_str()).join(item.file_name())),
        }
    }
    listing.sort_unstable();
    Ok((listing, unnameable))
}
