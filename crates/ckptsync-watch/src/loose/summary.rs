//! What a save of loose files consists of: the path to resume from, and what the next one should have.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use ckptsync_core::Key;
use ckptsync_tree::{Entry, path_and_parents};

use super::files::{LooseFile, LooseFiles};
use super::numbers::{masked, number_in, number_of};
use super::role::Role;
use crate::recognise::{Pointer, Table, names, words};

/// A file larger than this is not read to see whether it names a checkpoint.
const LARGEST_POINTER: u64 = 4096;

#[derive(Clone, Debug, Default)]
pub(crate) struct SaveSummary {
    /// The file or folder that stands for the save.
    pub name: Key,
    pub step: Option<u64>,
    /// How many files have each masked name.
    pub shape: BTreeMap<String, usize>,
    /// The size of those files.
    pub bytes: u64,
    /// The masked name of the largest.
    pub main: String,
    /// Whether the trainer has written such a save before.
    pub is_repeated: bool,
    /// Whether it may just as well be an input. See [`Self::is_confirmed_after`].
    pub is_tentative: bool,
    /// Whether an earlier run saved it.
    pub is_stored: bool,
    /// See [`LooseFile::is_model`].
    pub has_model: bool,
    /// The masked names of the notes that are not known to change with every save.
    pub passing: BTreeSet<String>,
}

impl SaveSummary {
    /// `files` have changed together in `trial`. It is `None` if they do not amount to a save.
    pub fn of(files: &[&LooseFile], trial: &Key, all: &LooseFiles, dir: &Path) -> Option<Self> {
        let masked = |file: &LooseFile| masked(file.path());
        let leading = || files.iter().copied().filter(|it| it.is_leading());
        let is_extra = |it: &LooseFile| names::has_word(it.path().as_str(), words::EXPORT);
        let largest = leading().max_by_key(|it| {
            (
                it.is_model(),
                !is_extra(it),
                it.size(),
                Reverse(it.mtime_ns()),
            )
        })?;
        let main = masked(largest);
        // A fast trainer may have saved several times without a pause.
        let alike = leading().filter(|it| masked(it) == main);
        let latest = alike.max_by_key(|it| (number_in(it.path(), trial), it.mtime_ns()))?;
        let step = number_in(latest.path(), trial);
        let began_ns = leading().map(LooseFile::mtime_ns).min()?;
        let is_own = |file: &&&LooseFile| {
            // What a script writes at its start must not be expected of every save.
            let is_setup = file.role == Role::Setup || (file.is_text && file.mtime_ns() < began_ns);
            (file.is_leading() || !is_setup)
                && (masked(file) == main || !is_extra(file))
                && number_in(file.path(), trial).is_none_or(|it| Some(it) == step)
        };
        // A link may just as well point at a note that has changed with the save.
        let holds_a_model = |path: &Key| {
            let mut models = files.iter().filter(|it| it.is_model());
            !largest.is_model() || models.any(|it| it.path().strip_prefix(path).is_some())
        };
        let mut summary = Self {
            name: pointed_at(files, dir)
                .filter(holds_a_model)
                .unwrap_or_else(|| outermost(latest, files, trial, all)),
            step,
            is_repeated: latest.is_repeated || latest.rewrites > 0,
            has_model: largest.is_model(),
            ..Self::default()
        };
        for file in files.iter().filter(is_own) {
            *summary.shape.entry(masked(file)).or_default() += 1;
            summary.bytes += file.size();
            summary
                .passing
                .extend((!file.is_model()).then(|| masked(file)));
        }
        Some(Self { main, ..summary })
    }

    /// Only the name and the step of a save that `file` might be part of.
    pub fn around(file: &LooseFile, trial: &Key) -> Self {
        let paths = std::iter::successors(Some(file.path().clone()), Key::parent);
        let numbered = paths
            .take_while(|it| it != trial)
            .filter(|it| number_of(it.name()).is_some());
        Self {
            name: numbered.last().unwrap_or_default(),
            step: number_in(file.path(), trial),
            ..Self::default()
        }
    }

    /// The summary of the save `name` in `trial`, which an earlier run stored with `entries`.
    pub fn of_stored(name: &Key, entries: &[Entry], trial: &Key, all: &LooseFiles) -> Self {
        let step = number_in(name, trial);
        let is_own = |it: &&Entry| {
            it.is_file()
                && matches!(
                    Role::of(&it.path, Table::default()),
                    Role::Neutral | Role::Save
                )
                && number_in(&it.path, trial).is_none_or(|it| Some(it) == step)
        };
        let (files, masked) = (entries.iter().filter(is_own), |it: &Entry| masked(&it.path));
        let is_model = |it: &Entry| all.was_model(it);
        let named = files
            .clone()
            .filter(|it| it.path.strip_prefix(name).is_some());
        let mut summary = Self {
            name: name.clone(),
            step,
            is_stored: true,
            main: named
                .max_by_key(|it| (is_model(it), it.stamp.size))
                .map(masked)
                .unwrap_or_default(),
            ..Self::default()
        };
        for file in files {
            *summary.shape.entry(masked(file)).or_default() += 1;
            summary.bytes += file.stamp.size;
            summary.has_model |= is_model(file);
            summary
                .passing
                .extend((!is_model(file)).then(|| masked(file)));
        }
        summary
    }

    /// Whether both are saves of the same kind, and not, say, a checkpoint and an export.
    pub fn resembles(&self, other: &Self) -> bool {
        self.has_model == other.has_model
            && (other.shape.contains_key(&self.main) || self.shape.contains_key(&other.main))
    }

    /// The masked names of which `earlier` had more files.
    pub fn lacking<'a>(&self, earlier: &'a Self) -> impl Iterator<Item = &'a str> {
        let expected = earlier.shape.iter();
        let lacking = expected.filter(|(masked, count)| self.shape.get(*masked) < Some(count));
        lacking.map(|(masked, _)| masked.as_str())
    }

    /// Whether a trainer should resume from this save and not from `earlier`. A small or a one-off save
    /// after regular ones is an export or a by-product.
    pub fn displaces(&self, earlier: &Self) -> bool {
        let is_extra = |it: &Self| names::has_word(it.name.as_str(), words::EXPORT);
        if self.has_model != earlier.has_model {
            return self.has_model;
        }
        if self.resembles(earlier) || (is_extra(earlier) && !is_extra(self)) {
            return true;
        }
        let is_as_large = self.bytes >= earlier.bytes - earlier.bytes / 10;
        !is_extra(self)
            && match earlier.is_repeated {
                true => self.is_repeated && is_as_large,
                false => self.is_repeated || is_as_large,
            }
    }

    /// Whether this is surely a save, given the `earlier` one of its trial. A trainer that was told to
    /// resume from a data set would fail at every start, which is worse than losing its first save.
    pub fn is_confirmed_after(&self, earlier: Option<&Self>) -> bool {
        if earlier.is_some_and(|it| !it.is_tentative) {
            return true;
        }
        // Scripts write some inputs anew at each start.
        let is_rewritten_at_start = earlier.is_some_and(|it| it.is_stored && self.step <= it.step);
        names::has_word(self.name.as_str(), words::CHECKPOINT)
            || names::is_weights(self.name.name())
            || (self.is_repeated && !is_rewritten_at_start && !is_named_like_input(&self.name))
    }

    /// The value of `--pattern` that would make saves like this one a series.
    pub fn pattern(&self) -> Option<String> {
        let masked = names::mask_numbers(self.name.name());
        let is_plain = !masked.contains(['*', '?', '[', ']', '{', '}', '\\', '\'']);
        (self.step.is_some() && is_plain && masked.contains('#')).then(|| {
            let (start, rest) = masked.split_once('#').unwrap_or_default();
            let end = rest.rsplit('#').next().unwrap_or_default();
            format!("{start}[0-9]*{end}")
        })
    }
}

pub(crate) fn is_named_like_input(name: &Key) -> bool {
    names::has_word(name.as_str(), words::INPUT)
}

/// The path that a link or a small text file of the save names, if it belongs to the save.
fn pointed_at(files: &[&LooseFile], dir: &Path) -> Option<Key> {
    let paths: HashSet<&str> = files
        .iter()
        .flat_map(|it| path_and_parents(it.path().as_str()))
        .collect();
    let small = files
        .iter()
        .filter(|it| it.is_text && it.size() <= LARGEST_POINTER);
    let mut pointers = small
        .filter(|it| names::fixed_word(it.path().name()) != Some("best"))
        .take(16);
    pointers.find_map(|file| {
        let text = Pointer::read(dir, file.path())?.text;
        let (target, folder) = (text.trim().trim_end_matches('/'), file.path().parent()?);
        let mut ends = [target]
            .into_iter()
            .chain(target.match_indices('/').map(|(at, _)| &target[at + 1..]));
        ends.find_map(|end| {
            let path = folder.join(&Key::new(end).ok()?);
            (paths.contains(path.as_str()) && file.path().strip_prefix(&path).is_none())
                .then_some(path)
        })
    })
}

/// The outermost folder above `file` that holds this save and no other, or else the file itself.
fn outermost(file: &LooseFile, save: &[&LooseFile], trial: &Key, all: &LooseFiles) -> Key {
    let own: HashSet<&Key> = save.iter().map(|it| it.path()).collect();
    let folders = std::iter::successors(file.path().parent(), Key::parent);
    let folders: Vec<Key> = folders.take_while(|it| it != trial).collect();
    let is_only_this_save = |folder: &&Key| {
        let mut inside = all.below(folder).filter(|it| it.is_leading());
        inside.all(|it| own.contains(it.path()))
    };
    let mut numbered = folders
        .iter()
        .rev()
        .filter(|it| number_of(it.name()).is_some());
    let counted = numbered.find(is_only_this_save);
    let has_several = |folder: &&Key| {
        number_of(file.path().name()).is_none() && all.below(folder).nth(1).is_some()
    };
    let shared = || {
        folders
            .first()
            .filter(has_several)
            .filter(is_only_this_save)
    };
    counted.or_else(shared).unwrap_or(file.path()).clone()
}
