//! Checks what the command finds when it starts.

use super::{Job, Standing};
use crate::judge::{self, Restore};
use crate::layout;
use crate::state::{Entry, State};
use crate::tally::Count;

impl Job {
    /// `CKPTSYNC_RESUME` must be a path from the newest save of its trial. It may be empty, or some other
    /// loose file, only while DIR has no save that ckptsync could know of. It may also be empty if a part
    /// has a save that the store had not `confirmed`.
    pub(super) fn check_resume(
        &self,
        found: &[State],
        confirmed: &[bool],
        stdout: &str,
    ) -> Result<(), String> {
        let Some(resume) = stdout.trim_end().strip_prefix("resume=") else {
            return Ok(());
        };
        let saves = &self.plan.saves;
        let (part, path) = self
            .plan
            .locate(resume.split_once("/out/").map_or("", |it| it.1));
        let (state, history) = (&found[part], &self.histories[part]);
        let newest = saves.newest_finished(state);
        let is_right = if self.is_in_a_save(part, path) {
            let is_newest = saves.step_of(path).is_none_or(|it| Some(it) == newest);
            let is_there = path.is_empty() || state.get(path).is_some();
            let is_top = !saves.is_known() || !path.contains('/');
            is_there && is_top && (is_newest || history.is_excused(state))
        } else if saves.is_known() {
            found.iter().all(|it| saves.newest_finished(it).is_none())
        } else {
            let is_tentative = |(state, is_confirmed): (&State, &bool)| {
                !is_confirmed && saves.newest_finished(state).is_some()
            };
            self.histories.iter().all(|it| it.saved_step().is_none())
                || (resume.is_empty() && found.iter().zip(confirmed).any(is_tentative))
        };
        is_right.then_some(()).ok_or_else(|| {
            format!(
                "CKPTSYNC_RESUME is {resume:?}, but the newest finished step there is {newest:?}."
            )
        })
    }

    /// A folder that ckptsync does not know to be a trial may stand for the fixed names in it.
    pub(super) fn is_in_a_save(&self, part: usize, path: &str) -> bool {
        let saves = &self.plan.saves;
        saves.owns(path) && !path.is_empty() || (part > 0 && path.is_empty() && saves.is_fixed())
    }

    /// Nothing tells such a file from one whose rewrite was cut short.
    fn has_emptied_an_inferred_file(&self) -> bool {
        self.store.inferred_files().iter().any(|path| {
            let (part, path) = self.plan.locate(path);
            let left = self.disks[self.disk].left[part].get(path);
            left.and_then(Entry::bytes).is_some_and(<[u8]>::is_empty)
        })
    }

    pub(super) fn check_part(
        &mut self,
        part: usize,
        found: &State,
        before: &State,
        left_out: &[String],
    ) -> Result<(), String> {
        let mut parts = self.histories.iter().zip(&self.disks[self.disk].left);
        let may_roll_back = parts.any(|(history, left)| history.has_unreported_save(left))
            || self.has_emptied_an_inferred_file();
        let (saves, history) = (&self.plan.saves, &mut self.histories[part]);
        let (disk, saved) = (&self.disks[self.disk], history.saved_step());
        let (left, newest) = (&disk.left[part], saves.newest_finished(found));
        if layout::last_is_torn(found) {
            return Err(format!("{} is torn.", layout::LAST));
        }
        // Nothing tells the first of the unknown saves from an input, so it stays on its disk.
        if saved.is_none() && saves.last_of(before) == saves.last_of(found) {
            history.excuse(found);
        }
        if saves.is_torn(found) && history.is_excused(found) {
            self.tally.add(Count::ExcusedTornSave);
            history.forget_saved_step();
        } else if saves.is_torn(found) {
            let paths = Vec::from_iter(
                saves
                    .last_of(found)
                    .0
                    .iter()
                    .map(|(path, it)| format!("{path} is {it}")),
            );
            return Err(format!(
                "DIR is in the middle of a save:\n  {}\n{}",
                paths.join("\n  "),
                history.describe_end()
            ));
        } else if newest < saved {
            return Err(format!(
                "Step {saved:?} was reported saved, but the newest finished step in DIR is {newest:?}."
            ));
        }
        let changes = judge::changes_since(left, found, history, may_roll_back);
        if disk.standing != Standing::Behind && changes.is_empty() {
            self.tally.add(Count::LeftAlone);
            return Ok(());
        }
        // A DIR without any file looks as if it had been emptied, and so gets the stored files back.
        let has_file =
            |part: &State| (part.0.iter()).any(|(path, it)| !path.starts_with('.') && it.is_file());
        if !disk.left.iter().any(has_file)
            && disk.standing != Standing::Behind
            && left.paths().all(|it| left.get(it) == found.get(it))
        {
            return Ok(());
        }
        if disk.standing == Standing::Current {
            let changes = changes.join("\n  ");
            return Err(format!(
                "A disk that was up to date was changed:\n  {changes}"
            ));
        }

        let restore = Restore {
            found,
            before,
            left_out,
            ever_stored: &self.ever_stored[part],
        };
        let (indices, comparisons): (Vec<_>, Vec<_>) =
            restore.matches(history)?.into_iter().unzip();
        history.store_holds_one_of(&indices);
        let all = |has: fn(&judge::Comparison) -> bool| comparisons.iter().all(has);
        for (count, happened) in [
            (Count::Restores, true),
            (Count::RestoresOnOldDisk, before.0.len() > 1),
            (Count::LongerLog, all(|it| it.has_longer_log)),
            (Count::LacksChangingFile, all(|it| it.lacks_changing_file)),
            (
                Count::LacksLaterCheckpoint,
                all(|it| it.lacks_later_checkpoint),
            ),
        ] {
            self.tally.add_if(count, happened);
        }
        Ok(())
    }
}
