//! What must hold of the store at each point of a replay.

use std::collections::BTreeSet;
use std::fs;

use ckptsync_core::Key;

use super::harness::Replay;
use super::script::{Operation, Save};
use super::store::Commit;

impl<'a> Replay<'a> {
    #[track_caller]
    fn require(&self, condition: bool, fault: impl FnOnce() -> String) {
        let describe = |it: &Commit| {
            let (name, step, files) = (&it.name, it.step, it.files.keys());
            format!("\n  {name} {step:?} {:?}\n    {files:?}", it.lineage)
        };
        assert!(
            condition,
            "{}\nafter operation {}, `{}`, with the trainer {:?}. The store has:{}",
            fault(),
            self.played,
            match &self.script.operations[self.played.saturating_sub(1)] {
                Operation::Write(path, _) => format!("Write({path:?})"),
                other => format!("{other:?}"),
            },
            self.trainer,
            String::from_iter(self.store.commits.values().map(describe)),
        );
    }

    fn complete_saves(&self) -> impl DoubleEndedIterator<Item = &'a Save> {
        (self.script.saves.iter()).filter(|it| it.complete_at <= self.played)
    }

    fn settled_saves(&self) -> impl DoubleEndedIterator<Item = &'a Save> {
        (self.script.saves.iter()).filter(|it| it.complete_at <= self.settled)
    }

    /// The save that `commit` is named after.
    fn main_save(&self, commit: &Commit) -> Option<&'a Save> {
        let is_named = |path: &String| path.starts_with(commit.name.as_str());
        let mut saves = self.complete_saves();
        saves.find(|it| commit.has_all(&it.files) && it.files.keys().any(is_named))
    }

    /// Each file belongs to a save that is there whole. Only a `best` or a `last` may be from an earlier
    /// save, or bytes would grow with the square of the saves.
    pub fn check_files(&self, commit: &Commit) {
        let (name, main) = (&commit.name, self.main_save(commit));
        self.require(main.is_some(), || format!("{name} is half a save"));
        let main = main.unwrap();
        self.require(commit.step == main.step, || {
            format!("{name} should have the step {:?}", main.step)
        });
        let is_state =
            |path| !self.script.pointers.contains(path) && !self.script.others.contains(path);
        for (path, _) in commit.files.iter().filter(|(path, _)| is_state(*path)) {
            let mut saves = self.complete_saves();
            let save = saves.rfind(|it| it.files.contains_key(path) && commit.has_all(&it.files));
            self.require(save.is_some(), || {
                format!("{name} has {path} without the rest of its save")
            });
            let (save, is_kept) = (
                save.unwrap(),
                path.contains("best") || path.contains("last"),
            );
            self.require(
                save.trial == main.trial && (save.round >= main.round || is_kept),
                || format!("{name} has {path}, which is from another save"),
            );
        }
    }

    /// Each pointer names a checkpoint of its own commit, by its name or by its step.
    pub fn check_pointers(&self, commit: &Commit) {
        let files = commit.files.iter();
        for (path, bytes) in files.filter(|(path, _)| self.script.pointers.contains(*path)) {
            let text = String::from_utf8_lossy(bytes);
            let line = text.lines().next().unwrap_or_default();
            let target = line
                .trim_end_matches('"')
                .rsplit(['/', '"'])
                .next()
                .unwrap();
            let folder = &path[..path.rfind('/').map_or(0, |at| at + 1)];
            let is_named = |it: &String| it.starts_with(&format!("{folder}{target}"));
            self.require(
                target
                    .parse()
                    .ok()
                    .is_some_and(|it| commit.step == Some(it))
                    || commit.files.keys().any(is_named),
                || format!("{path} in {} names {target}", commit.name),
            );
        }
    }

    /// Once the trainer has gone on, each save is in a commit, and so is each pointer. A save under a
    /// fixed name may have been replaced by a later one.
    pub fn check_settled_saves(&self) {
        let commits = || self.store.commits.values();
        for save in self.settled_saves() {
            let is_replaced = self.settled_saves().any(|later| {
                later.complete_at > save.complete_at && later.files.keys().eq(save.files.keys())
            });
            self.require(
                is_replaced || commits().any(|it| it.has_all(&save.files)),
                || format!("no commit has all of {:?}", save.files.keys()),
            );
        }
        let pointers = self.script.pointers.iter();
        for path in pointers.filter(|it| self.dir.path(it).exists()) {
            self.require(
                commits()
                    .last()
                    .is_some_and(|it| it.files.contains_key(path)),
                || format!("the newest commit lacks {path}"),
            );
        }
    }

    /// The commits of one trial share a series, so that `--keep` prunes them, and no other trial has it.
    pub fn check_series(&self) {
        let series = |commit: &Commit| match &commit.lineage.series[..] {
            [] => BTreeSet::from([format!("{:?}", commit.lineage.trial)]),
            series => series.iter().cloned().collect(),
        };
        let is_resumable = |commit: &&Commit| {
            (self.complete_saves()).any(|it| it.resume.is_some() && commit.has_all(&it.files))
        };
        let commits = Vec::from_iter(self.store.commits.values().filter(is_resumable));
        for (index, one) in commits.iter().enumerate() {
            for other in &commits[..index] {
                let trial = |commit| self.main_save(commit).map(|it| &it.trial);
                let is_same = trial(one) == trial(other);
                // Any later commit of the trial supersedes a fixed name.
                let is_superseded = is_same && other.lineage.series.is_empty();
                self.require(
                    is_superseded || is_same != series(one).is_disjoint(&series(other)),
                    || format!("{} and {} are in the wrong series", other.name, one.name),
                );
            }
        }
    }

    /// The saves that the trainer may resume from: the last that it trained on from, and those since.
    fn resumable_saves(&self) -> impl Iterator<Item = &'a Save> {
        let last = self.settled_saves().rfind(|it| it.resume.is_some());
        let since = last.map_or(0, |it| it.complete_at);
        (self.complete_saves()).filter(move |it| it.resume.is_some() && it.complete_at >= since)
    }

    pub fn check_resume_point(&self, found: Option<Key>, place: &str) {
        let expected = Vec::from_iter(self.resumable_saves().map(|it| it.resume.as_deref()));
        let is_too_early = self.settled_saves().all(|it| it.resume.is_none())
            && (found.is_none() || expected.is_empty());
        self.require(
            is_too_early || expected.contains(&found.as_ref().map(Key::as_str)),
            || format!("{place} it resumes from {found:?}, and not from one of {expected:?}"),
        );
    }

    /// On the next machine, the path to resume from leads to a whole save, and pointers open.
    pub fn check_restore(&self) {
        if self.store.commits.is_empty() {
            return;
        }
        let dir = self.store.restore();
        let found = dir.watcher.resume_point();
        self.check_resume_point(found.clone(), "after a restore");
        let is_restored = |save: &Save| {
            let mut files = save.files.iter();
            files.all(|(path, bytes)| fs::read(dir.path(path)).is_ok_and(|it| it == *bytes))
        };
        let is_found = |it: &&Save| it.resume.as_deref() == found.as_ref().map(Key::as_str);
        let named = Vec::from_iter(self.resumable_saves().filter(is_found));
        self.require(
            named.is_empty() || named.into_iter().any(is_restored),
            || format!("{found:?} is not whole after a restore"),
        );
        for path in &self.script.pointers {
            let text = fs::read_to_string(dir.path(path)).unwrap_or_default();
            self.require(
                !text.contains(self.dir.path("").to_str().unwrap())
                    && (dir.path(path).exists() || !dir.path(path).is_symlink()),
                || format!("{path} does not open after a restore: {text}"),
            );
        }
    }
}
