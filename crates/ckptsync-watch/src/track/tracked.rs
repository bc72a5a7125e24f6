//! One unit over time: its files now, and as they were when it last finished.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ckptsync_core::{Error, Key, Result};
use ckptsync_tree::{Change, Entry, EntryKind, Stamp, walk};

use super::local_checkpoint::LocalCheckpoint;
use super::other_nodes::OtherNodesFiles;
use super::serial::Serial;
use crate::formats::{self, Integrity};
use crate::recognise::{Row, Rules, Table, Unit, names};
use crate::verdict::{FileFacts, Verdict, WaitReason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// It is being written, for the first time or again.
    Saving,
    /// It has finished, and has not changed since.
    Settled,
    /// It has finished, and files have been added since.
    Growing,
    /// It has finished, and files have been deleted since.
    Shrinking,
}

/// A unit as it was when it finished.
#[derive(Clone, Default)]
pub(crate) struct Version {
    pub entries: Arc<[Entry]>,
    /// Files that this save did not write, so the next save need not write them either.
    pub untouched: BTreeSet<Key>,
    /// Metadata and results that were added after the save. Changing them does not make the
    /// checkpoint unfinished.
    pub late: BTreeSet<Key>,
    /// The serial under which it was reported. `None` if it has no commit of its own.
    pub serial: Option<Serial>,
}

pub(crate) struct Tracked {
    pub unit: Unit,
    pub entries: Arc<[Entry]>,
    pub finished: Option<Version>,
    /// How `entries` differs from `finished`.
    pub change: Change,
    pub verdict: Verdict,
    pub failure: Option<String>,
    pub changed: Instant,
    pub looked: Instant,
    /// When it was last seen in the [`Phase::Settled`] phase.
    pub settled: Instant,
    /// Whether it had already been unchanged for `--settle` when we first saw it.
    pub was_quiet: bool,
    /// When a process last had one of its files open for writing.
    pub last_open: Option<Instant>,
    pub has_warned: bool,
    /// Whether a file beside it has marked the current save as unfinished.
    pub was_marked_unfinished: bool,
    /// Whether a lack of space has ever made us hold it by hard links where we would have copied it.
    pub was_linked_instead_of_copied: bool,
    /// Files that were last changed by renaming another file of the same size over them.
    replaced: BTreeSet<Key>,
    /// The files of the last rewrite that was structurally whole but did not cover all of the
    /// unit's files.
    partial_rewrite: Vec<Entry>,
    checks: HashMap<Key, (Stamp, Integrity)>,
    other_nodes: Arc<OtherNodesFiles>,
    table: Table,
}

impl Tracked {
    pub fn new(unit: Unit, table: Table, other_nodes: Arc<OtherNodesFiles>, now: Instant) -> Self {
        Self {
            unit,
            entries: Arc::default(),
            finished: None,
            change: Change::default(),
            verdict: Verdict::Waiting(WaitReason::Empty),
            failure: None,
            changed: now,
            looked: now,
            settled: now,
            was_quiet: false,
            last_open: None,
            has_warned: false,
            was_marked_unfinished: false,
            was_linked_instead_of_copied: false,
            replaced: BTreeSet::new(),
            partial_rewrite: Vec::new(),
            checks: HashMap::new(),
            other_nodes,
            table,
        }
    }

    /// Whether its files may be overwritten in place, so that a hard link would not preserve them.
    pub fn is_rewritable(&self) -> bool {
        self.unit.step.is_none()
    }

    /// Whether a changed ctime alone counts as a write. It cannot for files that we hard-link,
    /// because making and removing our own links changes it too.
    pub fn is_ctime_a_write(&self) -> bool {
        self.is_rewritable() && !self.was_linked_instead_of_copied
    }

    pub fn list(&self, dir: &Path) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for member in &self.unit.members {
            entries.extend(walk(dir, member, |_| false).complete()?);
        }
        entries.retain(|entry| !self.other_nodes.hides(entry));
        Ok(entries)
    }

    pub fn look(&mut self, dir: &Path, now: Instant) {
        self.looked = now;
        if self.phase() == Phase::Settled {
            self.settled = now;
        }
        let entries = self.list(dir);
        self.failure = entries.as_ref().err().map(Error::to_string);
        let Some(entries) = entries.ok().filter(|entries| *entries != *self.entries) else {
            return;
        };
        let change = Change::between(&self.entries, &entries, self.is_ctime_a_write());
        if !change.is_none() {
            (self.changed, self.was_quiet) = (now, false);
        }
        self.replaced.retain(|path| !change.is_written(path));
        if !self.unit.is_folder {
            let replaced = entries.iter().filter(|new| {
                change.rewritten.contains(&new.path)
                    && self.entries.iter().any(|old| is_replacement(old, new))
            });
            self.replaced.extend(replaced.map(|new| new.path.clone()));
        }
        self.entries = entries.into();
        self.compare();
    }

    /// Whether it has been unchanged and closed for `settle`. A writer that stalls with a file open
    /// does not count as quiet.
    pub fn is_quiet(&self, now: Instant, settle: Duration) -> bool {
        let is_prompt = self.row().is_some_and(|row| row.writes_promptly);
        let settle = if is_prompt { settle / 4 } else { settle };
        (self.was_quiet || now - self.changed >= settle)
            && self.last_open.is_none_or(|open| now - open >= settle)
    }

    pub fn compare(&mut self) {
        let before = self
            .finished
            .as_ref()
            .map_or(&[][..], |version| &version.entries);
        let had_no_file = before.iter().all(|entry| entry.kind == EntryKind::Folder);
        self.change = Change::between(before, &self.entries, self.is_ctime_a_write());
        // Until now it had only the files of other nodes, so this is its first save on this node.
        if had_no_file && self.change.has_writes() {
            self.finished = None;
        }
    }

    pub fn phase(&self) -> Phase {
        let (Some(version), change) = (&self.finished, &self.change) else {
            return Phase::Saving;
        };
        let mut altered = change.rewritten.iter().chain(&change.vanished);
        if change.is_none() {
            Phase::Settled
        } else if !change.has_writes() {
            Phase::Shrinking
        } else if altered.all(|path| version.late.contains(path)) {
            Phase::Growing
        } else {
            Phase::Saving
        }
    }

    /// Records its current files as the finished version. The user's `marker` never counts as a
    /// late file.
    pub fn accept(&mut self, serial: Option<Serial>, marker: Option<&str>) {
        let (phase, before) = (self.phase(), self.finished.take().unwrap_or_default());
        let (mut untouched, mut late) = (before.untouched, before.late);
        if phase == Phase::Growing {
            let added = self.change.added.iter();
            late.extend(
                added
                    .filter(|path| {
                        !names::is_weights(path.name()) && Some(self.inner(path)) != marker
                    })
                    .cloned(),
            );
        } else if phase == Phase::Saving {
            let paths = self.files().map(|entry| &entry.path);
            untouched = paths
                .filter(|path| !self.change.is_written(path))
                .cloned()
                .collect();
            late.retain(|path| untouched.contains(path));
        }
        let entries = self.entries.clone();
        self.finished = Some(Version {
            entries,
            untouched,
            late,
            serial,
        });
        (self.change, self.partial_rewrite, self.checks) = Default::default();
        (self.has_warned, self.settled) = (false, self.looked);
        self.was_marked_unfinished = false;
    }

    /// Forgets that it has finished.
    pub fn start_over(&mut self) {
        self.finished = None;
        self.compare();
    }

    pub fn serial(&self) -> Option<Serial> {
        self.finished.as_ref()?.serial
    }

    pub fn files(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(|entry| entry.kind != EntryKind::Folder)
    }

    pub fn is_empty(&self) -> bool {
        self.files().next().is_none()
    }

    pub fn has_weights(&self) -> bool {
        self.files().any(|file| names::is_weights(file.path.name()))
    }

    /// Whether there is better evidence than a number in its name that it is a checkpoint.
    pub fn is_recognised(&self, rules: &Rules) -> bool {
        self.has_weights()
            || self.row().is_some()
            || rules.is_pattern(&self.unit.name)
            || rules
                .marker
                .as_ref()
                .is_some_and(|marker| self.has_file(marker.as_str()))
    }

    /// Whether it has a file at `path` within it.
    pub fn has_file(&self, path: &str) -> bool {
        self.files().any(|file| self.inner(&file.path) == path)
    }

    pub fn bytes(&self) -> u64 {
        self.files()
            .map(|entry| entry.stamp.size)
            .fold(0, u64::saturating_add)
    }

    pub fn mtime_ns(&self) -> i64 {
        self.files()
            .map(|entry| entry.stamp.mtime_ns)
            .max()
            .unwrap_or(i64::MIN)
    }

    /// When the first of its files was finished.
    pub fn began_ns(&self) -> i64 {
        let mtimes = self.files().map(|entry| entry.stamp.mtime_ns);
        mtimes.min().unwrap_or(i64::MIN)
    }

    /// `path`, relative to the unit.
    pub fn inner<'a>(&self, path: &'a Key) -> &'a str {
        match self.unit.is_folder {
            true => path
                .as_str()
                .get(self.unit.name.as_str().len() + 1..)
                .unwrap_or_default(),
            false => path.name(),
        }
    }

    /// The masked names of the files that the next checkpoint should have too.
    pub fn masked_names(&self, entries: &[Entry]) -> Vec<String> {
        let is_late = |path| {
            self.finished
                .as_ref()
                .is_some_and(|version| version.late.contains(path))
        };
        let files = entries
            .iter()
            .filter(|entry| entry.kind != EntryKind::Folder && !is_late(&entry.path));
        let paths = files.map(|entry| self.inner(&entry.path));
        // A `best` file is written only at the steps that improve on the score.
        let is_occasional = |path: &&str| {
            self.unit.is_folder
                && self.unit.step.is_some()
                && names::fixed_word(path) == Some("best")
        };
        paths
            .filter(|path| !is_occasional(path))
            .map(names::mask_numbers)
            .collect()
    }

    pub fn row(&self) -> Option<&'static Row> {
        let paths = self.entries.iter().map(|entry| self.inner(&entry.path));
        let children: Vec<_> = paths.filter(|path| !path.contains('/')).collect();
        match self.unit.is_folder {
            true => self.table.of_folder(self.unit.name.name(), &children),
            // A framework may save straight into DIR.
            false => self
                .table
                .of_folder("", &children)
                .filter(|_| self.unit.is_companion)
                // `model_5.json` beside `model_5.pt` says nothing of who wrote them.
                .or_else(|| self.table.of_file(self.unit.name.name()))
                .or_else(|| children.into_iter().find_map(|it| self.table.of_file(it))),
        }
    }

    /// Checks the structure of each file that has changed since it was last checked.
    pub fn check_files(&mut self, dir: &Path) -> Result<()> {
        let only_written = self.phase() == Phase::Growing;
        for entry in self.entries.iter().filter(|entry| entry.is_file()) {
            let is_known = self
                .checks
                .get(&entry.path)
                .is_some_and(|(stamp, _)| *stamp == entry.stamp);
            if !is_known && (!only_written || self.change.is_written(&entry.path)) {
                let path = dir.join(&entry.path);
                let is_weights = names::is_weights(entry.path.name());
                let integrity = formats::check_file(&path, is_weights)
                    .map_err(|cause| Error::io("read", &path, cause))?;
                self.checks
                    .insert(entry.path.clone(), (entry.stamp, integrity));
            }
        }
        Ok(())
    }

    fn integrity(&self, entry: &Entry) -> Integrity {
        match (entry.is_file(), self.checks.get(&entry.path)) {
            (true, Some((_, integrity))) => *integrity,
            (true, None) => Integrity::Unknown,
            (false, _) => Integrity::Whole,
        }
    }

    pub fn file_facts(&self) -> Vec<FileFacts<'_>> {
        let only_written = self.phase() == Phase::Growing;
        let files = self
            .files()
            .filter(|entry| !only_written || self.change.is_written(&entry.path));
        let facts = files.map(|entry| FileFacts {
            path: self.inner(&entry.path),
            mtime_ns: entry.stamp.mtime_ns,
            integrity: self.integrity(entry),
            is_replaced: self.replaced.contains(&entry.path),
            is_stale: self.is_saved(&entry.path) && !self.change.is_written(&entry.path),
        });
        facts.collect()
    }

    /// Whether the last finished save under this name wrote `path`, and so the next should too.
    fn is_saved(&self, path: &Key) -> bool {
        // When `G_4000.pth` appears, `G_3000.pth` will not be written again.
        let is_superseded = || {
            let mut added = self.change.added.iter();
            self.is_rewritable()
                && !self.unit.is_folder
                && added
                    .any(|new| names::mask_numbers(new.name()) == names::mask_numbers(path.name()))
        };
        let version = self.finished.as_ref();
        version.is_some_and(|version| {
            !version.untouched.contains(path) && !version.late.contains(path) && !is_superseded()
        })
    }

    /// The file that the last finished save under this name wrote last.
    pub fn last_written(&self) -> Option<&str> {
        let entries = self.finished.as_ref()?.entries.iter();
        let saved: Vec<_> = entries
            .filter(|entry| entry.is_file() && self.is_saved(&entry.path))
            .collect();
        let newest = saved.iter().map(|entry| entry.stamp.mtime_ns).max()?;
        let mut last = saved
            .into_iter()
            .filter(|entry| entry.stamp.mtime_ns == newest);
        // If two files were written within one tick of the clock, we cannot tell which was last.
        last.next()
            .filter(|_| last.next().is_none())
            .map(|entry| self.inner(&entry.path))
    }

    /// Whether the same subset of its files has been rewritten twice, which shows that the other
    /// files are not part of each save. Files of unknown formats count only if the unit `is_quiet`.
    pub fn is_rewritten_again(&mut self, is_quiet: bool) -> bool {
        let is_written = |entry: &&Entry| self.change.is_written(&entry.path);
        let written: Vec<Entry> = self.files().filter(is_written).cloned().collect();
        let is_partial = written.len() < self.files().count() || !self.change.vanished.is_empty();
        if !is_partial
            || written.iter().any(|entry| match self.integrity(entry) {
                Integrity::Whole => false,
                Integrity::Unknown => !is_quiet,
                Integrity::Torn(_) => true,
            })
        {
            return false;
        }
        let change = Change::between(
            &self.partial_rewrite,
            &written,
            !self.was_linked_instead_of_copied,
        );
        if !change.added.is_empty() || !change.vanished.is_empty() {
            self.partial_rewrite = written;
            return false;
        }
        !written.is_empty() && change.rewritten.len() == written.len()
    }

    pub fn describe(&self) -> LocalCheckpoint {
        let unit = &self.unit;
        LocalCheckpoint {
            name: unit.name.clone(),
            members: unit.members.clone(),
            step: unit.step,
            trial: unit.trial.clone(),
            framework: &self.row().unwrap_or(Table::plain()).name,
            is_companion: unit.is_companion,
            says_latest: names::says_latest(unit.name.name()),
            bytes: self.bytes(),
            mtime_ns: self.mtime_ns(),
            verdict: self.verdict.clone(),
        }
    }
}

/// Whether `new` was renamed over `old`. A file that is deleted and written again has a new inode
/// too, but it does not have its full size at once.
fn is_replacement(old: &Entry, new: &Entry) -> bool {
    let (was, is) = (&old.stamp, &new.stamp);
    old.path == new.path && was.inode != is.inode && is.size > 0 && was.size == is.size
}
