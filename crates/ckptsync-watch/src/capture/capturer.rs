//! Takes one tree after another, reading only the files that have changed in between.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use ckptsync_core::Key;
use ckptsync_tree::{
    Entry, EntryKind, LeftOut, SMALL_FILE, Stamp, Tree, TreeEntry, TreeId, TreeKind,
};

use super::deletions::{carry_inherited, deleted_paths};
use super::held_file::{FileType, HeldFile};
use super::holder::{CLOCK_TICK, Holder, Occasion, Taken, is_within_a_tick};
use super::walker::{Listing, Walker};
use crate::recognise::Rules;

/// How often to walk again before the paths that keep changing are listed as such.
const ATTEMPTS: u32 = 4;

/// Captures the trees of one folder.
pub struct Capturer {
    pub(super) walker: Walker,
    holder: Holder,
    run: u64,
    captures: u64,
    previous: Arc<Tree>,
    /// Those of the previous capture. An old disk must not keep one that has been deleted since.
    companions: Vec<Key>,
    held: HashMap<Key, HeldFile>,
    /// Why a path is not, or may not be, as it was at the moment of the capture in progress.
    remarks: BTreeMap<Key, String>,
    /// The paths that would not stand still last time. They do not cause another attempt.
    restless: HashSet<Key>,
}

impl Capturer {
    /// Copies are kept in `holds`. `stored` is the store's tree, which the first capture continues, and
    /// `committed` are the files of the store's newest checkpoint. `run` goes into each tree's id.
    pub fn new(
        dir: &Path,
        holds: &Path,
        rules: Rules,
        stored: Arc<Tree>,
        committed: &[Key],
        run: u64,
    ) -> Self {
        Self {
            holder: Holder::new(dir, holds, rules.settle),
            walker: Walker::new(dir, rules, committed),
            run,
            captures: 0,
            previous: stored,
            companions: Vec::new(),
            held: HashMap::new(),
            remarks: BTreeMap::new(),
            restless: HashSet::new(),
        }
    }

    /// Notes the stored companions, since the trainer may delete one before the first capture.
    #[must_use]
    pub fn with_companions(mut self, mut companions: Vec<Key>) -> Self {
        companions.retain(|path| self.walker.dir.join(path).symlink_metadata().is_ok());
        self.companions = companions;
        self
    }

    /// Leaves out these files from now on, in place of those of the last call.
    pub fn leave_out(&mut self, saved: Arc<HashSet<Key>>) {
        self.walker.saved = saved;
    }

    /// Returns DIR as it was at one moment during this call. Where that is not so, the tree says why.
    pub fn capture(&mut self, occasion: Occasion) -> Arc<Tree> {
        // A script may end by moving or deleting DIR. That says nothing about the files in the store.
        if !self.walker.dir.is_dir() {
            return self.previous.clone();
        }
        let copies = self
            .held
            .values()
            .map(|it| &it.content)
            .filter(|it| it.copy().is_some() && it.size() <= SMALL_FILE);
        self.holder
            .begin_capture(occasion, copies.map(|it| it.size()).sum());
        self.remarks.clear();
        let mut listing = self.walker.walk();
        let has_changed = self.hold_changed(&listing, true) || !self.has_same_paths(&listing);
        let mut differing = BTreeSet::new();
        for attempt in (1..=ATTEMPTS).take_while(|_| has_changed) {
            let again = self.walker.walk();
            differing = self.differences(&listing, &again);
            listing = again;
            if differing.is_empty() {
                break;
            }
            self.hold_changed(&listing, false);
            if attempt > 1 && differing.iter().all(|path| self.restless.contains(path)) {
                break;
            }
        }
        for path in &differing {
            self.remarks
                .entry(path.clone())
                .or_insert_with(|| LeftOut::KEPT_CHANGING.to_owned());
        }
        self.restless = differing.into_iter().collect();
        self.previous = Arc::new(self.assemble(listing));
        self.previous.clone()
    }

    /// If nothing has changed, the walk of the last capture can serve as the first of the two.
    fn has_same_paths(&self, listing: &Listing) -> bool {
        let own = self
            .previous
            .entries
            .iter()
            .filter(|it| !self.previous.inherited.contains(&it.path));
        let before = own.map(|it| match &it.kind {
            TreeKind::Symlink(target) => (&it.path, Some(target), it.mode),
            _ => (&it.path, None, it.mode),
        });
        before.eq(listing.entries.iter().map(|it| match &it.kind {
            EntryKind::Symlink(target) => (&it.path, Some(target), it.mode),
            _ => (&it.path, None, it.mode),
        }))
    }

    /// Reads the files that are new or have changed, and returns whether there were any.
    fn hold_changed(&mut self, listing: &Listing, rechecks: bool) -> bool {
        let is_changed = |entry: &&Entry| {
            let held = self
                .held
                .get(&entry.path)
                .filter(|it| !(rechecks && it.needs_recheck));
            entry.is_file()
                && !held.is_some_and(|it| it.is_current(&entry.stamp, journals(listing, entry)))
        };
        let changed: Vec<&Entry> = listing.entries.iter().filter(is_changed).collect();
        // This lets a write that has just begun finish, and gives any later one another stamp.
        if changed.iter().any(|entry| is_within_a_tick(&entry.stamp)) {
            std::thread::sleep(CLOCK_TICK);
        }
        for entry in &changed {
            self.hold(listing, entry);
        }
        !changed.is_empty()
    }

    fn hold(&mut self, listing: &Listing, entry: &Entry) {
        let path = &entry.path;
        self.remarks.remove(path);
        let taken = self
            .holder
            .take(path, journals(listing, entry), self.held.get(path));
        let taken = taken.unwrap_or_else(|cause| {
            let reason = match cause.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof => {
                    LeftOut::KEPT_CHANGING.to_owned()
                }
                _ => format!("it cannot be read: {cause}"),
            };
            Taken::Refused(reason)
        });
        let (held, remark) = match taken {
            Taken::Whole(held) => (Some(held), None),
            Taken::Unstable(held, remark) => (Some(held), Some(remark.to_owned())),
            Taken::Refused(reason) => (None, Some(reason)),
        };
        self.remarks
            .extend(remark.map(|remark| (path.clone(), remark)));
        if let Some(held) = held {
            self.adopt_stored_hash(path, &held);
            self.held.insert(path.clone(), held);
        }
    }

    /// At the start, a large file with the stored size and mtime is taken to be the stored one, so
    /// that a restart does not read it again.
    fn adopt_stored_hash(&self, path: &Key, held: &HeldFile) {
        let stored = self
            .previous
            .entry(path)
            .filter(|it| self.captures == 0 && it.mtime_ns == held.stamp.mtime_ns);
        if let Some(content) = stored.and_then(TreeEntry::content)
            && let Some(hash) = content.hash()
            && content.size() == held.content.size()
            && held.journals.is_empty()
        {
            held.content.confirm_hash(hash);
        }
    }

    /// The paths that did not stand still between two walks. A log that grew is read again, so that it
    /// is at least as long as it was at any moment between them. A database was copied at one such moment.
    fn differences(&mut self, first: &Listing, second: &Listing) -> BTreeSet<Key> {
        let vanished = first
            .entries
            .iter()
            .filter(|it| second.entry(&it.path).is_none());
        let mut differing: BTreeSet<Key> = vanished.map(|it| it.path.clone()).collect();
        for entry in &second.entries {
            let before = first
                .entry(&entry.path)
                .filter(|it| it.kind == entry.kind && it.mode == entry.mode);
            let held = self.held.get(&entry.path).filter(|_| entry.is_file());
            let is_steady = match (before, held) {
                (None, _) => false,
                (Some(before), _) if !entry.is_file() || before.stamp == entry.stamp => true,
                // It is listed with a reason already.
                _ if self.remarks.contains_key(&entry.path) => true,
                (Some(before), Some(held)) if before.stamp.inode == entry.stamp.inode => {
                    match held.file_type {
                        FileType::Database => true,
                        FileType::Log if before.stamp.size < entry.stamp.size => {
                            self.has_only_grown(second, entry)
                        }
                        FileType::Log | FileType::Other => false,
                    }
                }
                _ => false,
            };
            differing.extend((!is_steady).then(|| entry.path.clone()));
        }
        differing
    }

    fn has_only_grown(&mut self, listing: &Listing, entry: &Entry) -> bool {
        if self.held[&entry.path].stamp.size < entry.stamp.size {
            self.hold(listing, entry);
        }
        self.held[&entry.path].has_grown
    }

    fn assemble(&mut self, mut listing: Listing) -> Tree {
        self.held
            .retain(|path, _| listing.entry(path).is_some_and(Entry::is_file));
        self.captures += 1;
        let entry_of = |entry: Entry| {
            let (kind, mode, mtime_ns) = match (entry.kind, self.held.get(&entry.path)) {
                (EntryKind::Folder, _) => (TreeKind::Folder, entry.mode, entry.stamp.mtime_ns),
                (EntryKind::Symlink(target), _) => {
                    (TreeKind::Symlink(target), entry.mode, entry.stamp.mtime_ns)
                }
                (EntryKind::File, Some(held)) => (
                    TreeKind::File(held.content.clone()),
                    held.mode,
                    held.stamp.mtime_ns,
                ),
                // It could not be read in this run, and the stored copy is better than none.
                (EntryKind::File, None) => {
                    return self
                        .previous
                        .entry(&entry.path)
                        .filter(|it| it.content().is_some())
                        .cloned();
                }
            };
            Some(TreeEntry {
                path: entry.path,
                kind,
                mode,
                mtime_ns,
            })
        };
        let remarks = self
            .remarks
            .iter()
            .map(|(path, reason)| LeftOut::new(path, reason));
        let mut tree = Tree {
            id: TreeId {
                run: self.run,
                number: self.captures,
            },
            entries: listing.entries.drain(..).filter_map(entry_of).collect(),
            left_out: listing.left_out.iter().cloned().chain(remarks).collect(),
            ..Tree::default()
        };
        carry_inherited(&self.previous, &mut tree);
        tree.deleted = deleted_paths(&self.previous, &self.companions, &listing, &tree);
        self.companions = listing.companions;
        tree
    }
}

fn journals<'a>(listing: &'a Listing, entry: &Entry) -> &'a [Stamp] {
    listing.journals.get(&entry.path).map_or(&[], Vec::as_slice)
}
