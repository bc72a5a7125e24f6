//! Notices which loose files change, and which of them are logs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::path::Path;
use std::time::{Duration, Instant};

use ckptsync_core::Key;
use ckptsync_tree::{Entry, EntryKind, SMALL_FILE, Sample, open_regular, sqlite};

use super::numbers::{masked, number_of};
use super::role::Role;
use crate::formats::{self, Integrity};
use crate::recognise::Rules;

/// Further files are not followed, and are left to the tree. So many are a data set.
const MOST_FILES: usize = 50_000;
/// How many of the files that have changed before, and of the others, are looked at in one poll.
const TOUCHED_PER_POLL: usize = 64;
const OTHERS_PER_POLL: usize = 32;
/// Text that has grown this often without a pause is a log, unless its name says otherwise.
const GROWTHS_OF_A_LOG: u32 = 3;

#[derive(Debug)]
pub(crate) struct LooseFile {
    pub entry: Entry,
    pub role: Role,
    pub is_text: bool,
    pub integrity: Integrity,
    pub changed: Instant,
    /// Since when it has been changing without a pause of `--settle`.
    pub busy_since: Instant,
    /// How often it has been written from its start again in that time.
    pub rewrites: u32,
    /// Whether a file of this name, numbers aside, had changed before that time.
    pub is_repeated: bool,
    /// Whether its last change is over, because it came before this run or is in a save.
    is_at_rest: bool,
    growths: u32,
    sample: Option<Sample>,
}

impl LooseFile {
    pub fn path(&self) -> &Key {
        &self.entry.path
    }

    pub fn size(&self) -> u64 {
        self.entry.stamp.size
    }

    pub fn mtime_ns(&self) -> i64 {
        self.entry.stamp.mtime_ns
    }

    /// Whether it has been changing for longer than most saves take, and still is.
    pub fn is_restless(&self, settle: Duration, now: Instant) -> bool {
        now - self.busy_since > 2 * settle && now - self.changed < settle
    }

    /// Whether a change to this file alone amounts to a save. Scripts write all sorts of files when
    /// they start, so a doubtful one counts only when it is written a second time.
    pub fn is_leading(&self) -> bool {
        let is_repeated = self.is_repeated || self.rewrites > 0;
        self.entry.is_file()
            && self.size() > 0
            && match (self.role, self.is_text) {
                (Role::Save, _) | (Role::Neutral, false) => true,
                (Role::Neutral, true) | (Role::Setup, false) => is_repeated,
                _ => false,
            }
    }

    /// Whether it may hold what has been trained. Other text, such as a cursor or a note, may change
    /// at any time, so it must never stand in for such a file.
    pub fn is_model(&self) -> bool {
        let is_note = self.is_text
            && self.role != Role::Save
            && self.size() <= SMALL_FILE
            && number_of(self.path().name()).is_none();
        self.entry.is_file() && self.size() > 0 && self.role.may_be_in_a_save() && !is_note
    }

    /// Whether it is too slight a part of its save to keep that save in the store. The tree has it too,
    /// and decides whether it comes back.
    pub fn is_minor(&self, save_bytes: u64) -> bool {
        !self.is_model() || (self.is_text && self.size() <= SMALL_FILE.min(save_bytes / 100))
    }
}

#[derive(Debug, Default)]
pub(crate) struct LooseFiles {
    files: BTreeMap<Key, LooseFile>,
    /// The files that have changed while we watched.
    touched: BTreeSet<Key>,
    /// When a file with each masked name first changed, or `None` if that was before this run.
    first_changes: BTreeMap<String, Option<Instant>>,
    cursors: [Key; 2],
    /// The files that have changed, or are gone, since [`Self::take_changes`].
    changes: BTreeSet<Key>,
}

impl LooseFiles {
    pub fn get(&self, path: &Key) -> Option<&LooseFile> {
        self.files.get(path)
    }

    /// [`LooseFile::is_model`] for a stored file, which DIR may have lost or emptied since.
    pub fn was_model(&self, stored: &Entry) -> bool {
        match self.get(&stored.path).filter(|it| it.size() > 0) {
            Some(file) => file.is_model(),
            None => {
                let has_number = stored
                    .path
                    .as_str()
                    .split('/')
                    .any(|it| number_of(it).is_some());
                stored.stamp.size > 0
                    && match Role::of(&stored.path, Default::default()) {
                        Role::Save => true,
                        Role::Neutral => has_number || self.get(&stored.path).is_some(),
                        _ => false,
                    }
            }
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &LooseFile> {
        self.files.values()
    }

    /// The files below `folder` that may be part of a save.
    pub fn below(&self, folder: &Key) -> impl Iterator<Item = &LooseFile> {
        let after = self.files.range(folder.clone()..).map(|(_, file)| file);
        let alike = after.take_while(|it| it.path().as_str().starts_with(folder.as_str()));
        alike.filter(|it| it.path().strip_prefix(folder).is_some() && it.role.may_be_in_a_save())
    }

    /// The files that have changed while we watched, and may be part of a save.
    pub fn touched(&self) -> impl Iterator<Item = &LooseFile> {
        let touched = self.touched.iter().filter_map(|path| self.files.get(path));
        touched.filter(|file| file.role.may_be_in_a_save())
    }

    pub fn take_changes(&mut self) -> BTreeSet<Key> {
        std::mem::take(&mut self.changes)
    }

    /// Treats what is there now as if it had always been there.
    pub fn forget_changes(&mut self) {
        (self.touched, self.first_changes, self.changes) = Default::default();
        for file in self.files.values_mut() {
            (file.is_repeated, file.is_at_rest) = (false, true);
        }
    }

    /// Records that `path` is in a save, so that its next change begins another, however soon it comes.
    pub fn set_at_rest(&mut self, path: &Key) {
        if let Some(file) = self.files.get_mut(path) {
            file.is_at_rest = true;
        }
    }

    /// Records that an earlier run saved a file with this masked name.
    pub fn remember(&mut self, masked: String) {
        self.first_changes.insert(masked, None);
    }

    /// Leaves `path` to the tree from now on.
    pub fn treat_as_log(&mut self, path: &Key) {
        if let Some(file) = self.files.get_mut(path) {
            file.role = Role::Report;
            self.touched.remove(path);
        }
    }

    pub fn add(&mut self, dir: &Path, path: &Key, rules: &Rules, now: Instant) {
        let role = Role::of(path, rules.table);
        if role == Role::Report || self.files.len() >= MOST_FILES {
            return;
        }
        // It matches no real file, so the first look counts as a change.
        let entry = Entry {
            path: path.clone(),
            kind: EntryKind::Folder,
            mode: 0,
            stamp: Default::default(),
        };
        let file = LooseFile {
            entry,
            role,
            is_text: true,
            integrity: Integrity::Whole,
            changed: now,
            busy_since: now,
            rewrites: 0,
            is_repeated: false,
            is_at_rest: true,
            growths: 0,
            sample: None,
        };
        self.files.insert(path.clone(), file);
        self.look(dir, path, rules.settle, now);
    }

    pub fn remove(&mut self, path: &Key) {
        if self.files.remove(path).is_some() {
            self.touched.remove(path);
            self.changes.insert(path.clone());
        }
    }

    /// Unless `thorough` is set, a change may be noticed only by a later call.
    pub fn refresh(&mut self, dir: &Path, settle: Duration, now: Instant, thorough: bool) {
        let limit = |count| if thorough { usize::MAX } else { count };
        let [touched, others] = &mut self.cursors;
        let after = |cursor: &Key| (Excluded(cursor.clone()), Unbounded);
        let next = self.touched.range(after(touched)).chain(&self.touched);
        let count = self.touched.len().min(limit(TOUCHED_PER_POLL));
        let mut due: Vec<Key> = next.take(count).cloned().collect();
        *touched = due.last().cloned().unwrap_or_default();
        let next = self.files.range(after(others)).chain(&self.files);
        let count = self.files.len().min(limit(OTHERS_PER_POLL));
        due.extend(next.take(count).map(|(path, _)| path.clone()));
        *others = due.last().cloned().unwrap_or_default();
        for path in BTreeSet::from_iter(due) {
            self.look(dir, &path, settle, now);
        }
    }

    fn look(&mut self, dir: &Path, path: &Key, settle: Duration, now: Instant) {
        let Some(file) = self
            .files
            .get_mut(path)
            .filter(|it| it.role != Role::Report)
        else {
            return;
        };
        let Ok(Some(entry)) = Entry::read(dir, path) else {
            return;
        };
        // Our own hard links change the ctime, so it cannot count.
        if entry.kind == file.entry.kind && entry.stamp.same_write(&file.entry.stamp) {
            return;
        }
        let has_paused = std::mem::take(&mut file.is_at_rest) || now - file.changed >= settle;
        if has_paused {
            (file.busy_since, file.rewrites, file.growths) = (now, 0, 0);
        }
        let first = self.first_changes.entry(masked(path));
        file.is_repeated = first
            .or_insert(Some(now))
            .is_none_or(|it| now - it >= settle)
            && (has_paused || file.is_repeated || file.busy_since == now);
        file.changed = now;
        let before = std::mem::replace(&mut file.entry, entry);
        if file.role.may_be_in_a_save() && file.entry.is_file() {
            // A file that cannot be read now is reported by whatever tries to store it.
            let _ = file.examine(dir, &before, has_paused);
        }
        self.touched.insert(path.clone());
        self.changes.insert(path.clone());
    }
}

impl LooseFile {
    fn examine(&mut self, dir: &Path, before: &Entry, has_paused: bool) -> std::io::Result<()> {
        let (path, stamp) = (dir.join(&self.entry.path), self.entry.stamp);
        let file = open_regular(&path)?;
        let had_bytes = before.is_file() && before.stamp.size > 0;
        let has_grown = stamp.inode == before.stamp.inode
            && stamp.size > before.stamp.size
            && self.sample.is_some_and(|it| it.matches(&file));
        self.is_text = formats::starts_with_text(&file, stamp.size);
        self.integrity = formats::check_file(&path, self.role == Role::Save)?;
        self.sample = Some(Sample::of(&file, stamp.size)?);
        self.growths += u32::from(had_bytes && has_grown);
        self.rewrites += u32::from(had_bytes && !has_grown && !has_paused);
        let is_appended = had_bytes
            && has_grown
            && (has_paused || (self.growths >= GROWTHS_OF_A_LOG && self.role != Role::Save));
        let is_torn = matches!(self.integrity, Integrity::Torn(_));
        if (self.is_text && is_appended && !is_torn) || sqlite::is_database(&path) {
            self.role = Role::Report;
        }
        Ok(())
    }
}
