//! Decides whether what `run` put into DIR is right.

use std::collections::BTreeSet;
use std::fmt::Write;

use crate::history::{History, Moment};
use crate::layout::{self, LARGE, LAST};
use crate::state::{Entry, State, is_within};

/// DIR as the command found it, and what the oracle knows about how it got there.
pub struct Restore<'a> {
    pub found: &'a State,
    /// What was on this disk before `run` started.
    pub before: &'a State,
    /// The paths that ckptsync lists as left out. Each stands for all that is below it.
    pub left_out: &'a [String],
    /// The paths that some tree is known to have had.
    pub ever_stored: &'a BTreeSet<String>,
}

/// How a restore compares with one logged state.
#[derive(Default)]
pub struct Comparison {
    /// What is wrong. The state matches if this is empty.
    pub differences: Vec<String>,
    /// Whether a file was left out that a tree normally has.
    pub lacks_changing_file: bool,
    /// Whether a finished checkpoint was left out that is later than the restored one.
    pub lacks_later_checkpoint: bool,
    pub has_longer_log: bool,
}

impl Restore<'_> {
    /// The logged states that match, with their indices, or else a report on the nearest one.
    pub fn matches(&self, history: &History) -> Result<Vec<(usize, Comparison)>, String> {
        let moments = history.moments();
        let (matches, others): (Vec<_>, Vec<_>) = (0..moments.len())
            .filter(|index| moments[*index].may_be_stored)
            .map(|index| (index, self.compare(history, index)))
            .partition(|(_, comparison)| comparison.differences.is_empty());
        if !matches.is_empty() {
            return Ok(matches);
        }

        let (nearest, comparison) = (others.iter())
            .min_by_key(|(_, comparison)| comparison.differences.len())
            .expect("the store holds some state");
        let mut report = format!(
            "DIR equals none of the {} states that it may have. It differs from the nearest in:\n  \
             {}\nLeft out: {:?}\nThe changes around that state, which is marked, were:",
            others.len(),
            comparison.differences.join("\n  "),
            self.left_out,
        );
        let around = moments.iter().enumerate().skip(nearest.saturating_sub(12));
        for (index, moment) in around.take(30) {
            let mark = if index == *nearest { '>' } else { ' ' };
            let _ = write!(report, "\n{mark} {}", moment.describe());
        }
        Err(report)
    }

    fn compare(&self, history: &History, index: usize) -> Comparison {
        let (moment, later) = history.moments()[index..].split_first().expect("a state");
        let (saves, mut result) = (&history.saves, Comparison::default());
        let resumed = saves.newest_finished(self.found);
        let is_save_apart = !saves.is_known() && !moment.is_final && self.is_save_apart(history);
        for path in moment.state.paths_with(self.found) {
            let (logged, found) = (moment.state.get(path), self.found.get(path));
            let step = layout::step_of(path);
            let is_left_out = self.left_out.iter().any(|top| is_within(path, top));
            if !saves.is_known() && saves.owns(path) {
                if logged == found || self.may_stay(history, path, logged, resumed) {
                } else if is_save_apart {
                    result.lacks_changing_file = true;
                } else {
                    result.differences.push(difference(path, logged, found));
                }
            } else if path == LAST && logged == found {
                // It is listed if it is in the commit of another trial than the one that saved last.
            } else if is_left_out && step.is_none() && !layout::is_never_stored(path) {
                // A listing must not hide a quiet file, even if the disk happens to have it.
                let mut tops = self.left_out.iter().filter(|top| is_within(path, top));
                if may_be_left_out(history, moment, path)
                    || tops.any(|top| may_be_left_out(history, moment, top))
                {
                    result.lacks_changing_file = true;
                } else {
                    let problem = format!("{path} is listed as left out, although it was quiet");
                    result.differences.push(problem);
                }
            } else if logged == found || self.may_stay(history, path, logged, resumed) {
            } else if is_left_out && (step.is_none() || (step != resumed && found.is_none())) {
                result.lacks_later_checkpoint |=
                    step > resumed && step.is_some_and(|it| layout::is_finished(&moment.state, it));
            } else if is_left_out && step == resumed && !moment.is_final {
                // The trainer had deleted the checkpoint by the time that its tree was captured.
                result.lacks_changing_file = true;
            } else if has_grown(path, logged, found, later) {
                result.has_longer_log = true;
            } else {
                result.differences.push(difference(path, logged, found));
            }
        }
        result
    }

    /// Whether the unknown saves are listed as being from another moment than the other files, and
    /// equal those of some logged state.
    fn is_save_apart(&self, history: &History) -> bool {
        let (saves, resumed) = (&history.saves, history.saves.newest_finished(self.found));
        // The tree may be from after the trainer had deleted an older save.
        let was_rotated = |path: &str| {
            let later = history
                .moments()
                .iter()
                .filter(|it| saves.newest_finished(&it.state) > resumed);
            saves.step_of(path).is_some_and(|it| Some(it) < resumed)
                && self.found.get(path).is_none()
                && later.into_iter().any(|it| it.state.get(path).is_none())
        };
        let has_them = |moment: &Moment| {
            let mut paths = moment.state.paths_with(self.found).into_iter();
            paths.all(|path| {
                let logged = moment.state.get(path);
                !saves.owns(path)
                    || logged == self.found.get(path)
                    || self.may_stay(history, path, logged, resumed)
                    || was_rotated(path)
            })
        };
        self.left_out.iter().any(|path| saves.owns(path)) && history.moments().iter().any(has_them)
    }

    /// Whether `path` was on the disk already, and the store has no reason to replace it.
    fn may_stay(
        &self,
        history: &History,
        path: &str,
        logged: Option<&Entry>,
        resumed: Option<u64>,
    ) -> bool {
        let Some(found) = self.found.get(path) else {
            return false;
        };
        if self.before.get(path) != Some(found) {
            return false;
        }
        // Until one has been reported, an unknown save is a file like any other.
        let is_save = history.saves.is_known() || history.saved_step().is_some();
        if let Some(step) = history.saves.step_of(path)
            && (is_save || Some(step) < resumed)
        {
            return Some(step) < resumed;
        }
        // A deleted folder has to stay if it holds something that stays. Its contents are judged
        // by themselves.
        logged.is_none() && (!self.ever_stored.contains(path) || self.found.subtree(path).len() > 1)
    }
}

/// How `found` differs from what the trainer left on the same disk, apart from unfinished saves.
/// Nothing shows that an unknown save had finished until it is reported, so until then it may give way
/// to an earlier one. If any trial's `may_roll_back`, the small files and links that were saved with that earlier
/// one may come back with it, each in the folders that it had.
pub fn changes_since(
    left: &State,
    found: &State,
    history: &History,
    may_roll_back: bool,
) -> Vec<String> {
    let saves = &history.saves;
    let is_unreported = history.has_unreported_save(left);
    let is_rolled_back = |path: &str| {
        let file = found
            .get(path)
            .filter(|it| !it.is_folder() && !saves.owns(path) && !layout::is_log(path));
        may_roll_back
            && file.is_some()
            && history
                .moments()
                .iter()
                .any(|it| it.state.get(path) == file)
    };
    let came_back_around_one = |path: &str| {
        let mut inside = found.paths().filter(|it| is_within(it, path));
        !left.get(path).is_some_and(Entry::is_folder) && inside.any(is_rolled_back)
    };
    let is_unfinished = |path: &str| match layout::step_of(path) {
        _ if !saves.is_known() && saves.owns(path) => {
            let is_finished = |step| saves.is_finished(left, step);
            let is_reported = |step| Some(step) <= history.saved_step() && is_finished(step);
            is_unreported && !saves.step_of(path).is_some_and(is_reported)
        }
        Some(step) => found.get(path).is_none() && !layout::is_finished(left, step),
        None if path == LAST => layout::last_is_torn(left),
        None => found.get(path).is_none() && path == format!("{LAST}{}", layout::TEMPORARY),
    };
    (left.paths_with(found).into_iter())
        .filter(|path| {
            left.get(path) != found.get(path)
                && !is_unfinished(path)
                && !is_rolled_back(path)
                && !came_back_around_one(path)
        })
        .map(|path| difference(path, left.get(path), found.get(path)))
        .collect()
}

pub fn difference(path: &str, expected: Option<&Entry>, found: Option<&Entry>) -> String {
    match (expected, found) {
        (Some(expected), Some(found)) => format!("{path} should be {expected}, but is {found}"),
        (Some(expected), None) => format!("{path} is missing, and should be {expected}"),
        (None, Some(found)) => format!("{path} should not exist, but is {found}"),
        (None, None) => unreachable!("{path} is in neither state"),
    }
}

/// A file may be left out if it could have been changing while it was read, or if it is so large
/// that its upload may not have ended. Neither applies once `run` has exited with 0.
fn may_be_left_out(history: &History, moment: &Moment, path: &str) -> bool {
    let size = moment
        .state
        .get(path)
        .and_then(Entry::bytes)
        .map(<[u8]>::len);
    !moment.is_final && (history.was_changing(moment, path) || size > Some(LARGE))
}

/// Whether `found` is the logged file with more of the bytes that were written to it later.
///
/// A log may have any number of them. Any other file may only have a part of the very next write,
/// since a reader can see a file grow during a write, and that state cannot be logged.
fn has_grown(path: &str, logged: Option<&Entry>, found: Option<&Entry>, later: &[Moment]) -> bool {
    let Some((logged, found)) = logged.zip(found) else {
        return false;
    };
    let Some((start, bytes)) = logged.bytes().zip(found.bytes()) else {
        return false;
    };
    if logged.mode() != found.mode() || !bytes.starts_with(start) {
        return false;
    }
    let horizon = if layout::is_log(path) { usize::MAX } else { 1 };
    (later.iter().take(horizon))
        .flat_map(|moment| &moment.state.0)
        .filter(|(other, entry)| &***other == path || entry.inode() == logged.inode())
        .any(|(_, entry)| entry.bytes().is_some_and(|all| all.starts_with(bytes)))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::saves::Saves;

    type Files<'a> = &'a [(&'a str, &'a str)];

    fn state(files: Files) -> State {
        let entries = files.iter().map(|(path, text)| {
            let file = Entry::File {
                bytes: Arc::new(text.as_bytes().to_vec()),
                mode: 0o644,
                inode: path.len() as u64,
            };
            (Arc::from(*path), file)
        });
        State(entries.collect())
    }

    /// Judges a restore of a job that changed `cursor` and `train.log`, and deleted `STOP`.
    fn is_accepted(before: Files, found: Files, left_out: &[&str]) -> bool {
        let mut history = History::new(Saves::Known);
        history.begin_run();
        let first = [("STOP", ""), ("cursor", "1"), ("train.log", "a")];
        history.record(state(&first), "start", []);
        let second = [("cursor", "2"), ("train.log", "ab")];
        history.record(state(&second), "step", ["cursor".into()]);
        let restore = Restore {
            found: &state(found),
            before: &state(before),
            left_out: &Vec::from_iter(left_out.iter().map(|path| path.to_string())),
            ever_stored: &["STOP".to_owned()].into(),
        };
        restore.matches(&history).is_ok()
    }

    #[test]
    fn a_mixture_of_two_states_is_refused() {
        let found = [("STOP", ""), ("cursor", "2"), ("train.log", "ab")];
        assert!(is_accepted(&[], &found[1..], &[]));
        assert!(!is_accepted(&[], &found, &[]));
    }

    #[test]
    fn a_log_may_be_longer_but_not_shorter_or_different() {
        let first_with = |log| [("STOP", ""), ("cursor", "1"), ("train.log", log)];
        assert!(is_accepted(&[], &first_with("ab"), &[]));
        assert!(!is_accepted(&[], &first_with(""), &[]));
        assert!(!is_accepted(&[], &first_with("ax"), &[]));
    }

    #[test]
    fn only_a_file_that_was_changing_and_is_listed_may_be_missing() {
        assert!(is_accepted(&[], &[("train.log", "ab")], &["cursor"]));
        assert!(!is_accepted(&[], &[("train.log", "ab")], &[]));
        assert!(!is_accepted(&[], &[("cursor", "2")], &["train.log"]));
    }

    #[test]
    fn an_old_disk_keeps_only_the_files_that_no_tree_had() {
        let last_with = |name| [(name, ""), ("cursor", "2"), ("train.log", "ab")];
        assert!(is_accepted(&[("input", "")], &last_with("input"), &[]));
        assert!(!is_accepted(&[("STOP", "")], &last_with("STOP"), &[]));
    }
}
