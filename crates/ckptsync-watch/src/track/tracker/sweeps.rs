//! Learns from the saves which folders are trials.

use ckptsync_core::Key;

use super::Tracker;
use crate::recognise::{Unit, UnitId};
use crate::track::trials::sibling_folders;

impl Tracker {
    pub fn trial_of(&self, path: &Key) -> Key {
        self.trials.of(path, &self.rules)
    }

    /// The series that `unit` has in the store. Several nodes have one for everything.
    pub fn series_of(&self, unit: &Unit) -> Vec<String> {
        match self.rules.is_alone() {
            true => self.trials.series_of(unit),
            false => Vec::new(),
        }
    }

    /// Makes `folder` a trial.
    pub fn learn_trial(&mut self, folder: &Key) {
        if !self.trials.learn(folder) {
            return;
        }
        self.has_learnt_trials = true;
        for tracked in self.units.values_mut() {
            if tracked.unit.name.strip_prefix(folder).is_some() {
                tracked.unit.trial = self.trials.of(&tracked.unit.name, &self.rules);
            }
        }
        let above = self.trial_of(folder);
        let is_inside = |unit: &Unit| unit.name.strip_prefix(folder).is_some();
        if self.last_save(&above).first().is_some_and(is_inside) {
            let save = self.last_saves.remove(&above).unwrap_or_default();
            self.last_saves.insert(folder.clone(), save);
        }
    }

    /// Call it for a finished unit that is no part of another's save. If it is the first of its series
    /// and a sibling folder has one like it, that folder is another trial or an earlier start.
    pub(super) fn learn_from(&mut self, id: &UnitId) {
        let unit = self.units[id].unit.clone();
        let is_known = self
            .series
            .get(&unit.sequence())
            .is_some_and(|it| it.last.is_some());
        if is_known || !self.rules.is_alone() {
            return;
        }
        let earlier = self.series.values().filter_map(|it| it.last.as_ref());
        let alike = earlier.filter_map(|last| {
            let (ours, theirs) = sibling_folders(&unit.name, &last.unit.name)?;
            let is_new = ours != unit.trial && ours.strip_prefix(&unit.trial).is_some();
            (is_new && last.unit.step.is_some()).then_some((last, ours, theirs))
        });
        let Some((last, ours, theirs)) = alike.max_by_key(|(last, ..)| last.mtime_ns) else {
            return;
        };
        let is_restart = |folder: &Key| self.rules.table.lists(|row| &row.restarts, folder.name());
        let is_restart = is_restart(&ours) && is_restart(&theirs);
        let (earlier, was_stored) = (last.unit.clone(), last.was_stored);
        let series = self.trials.series_of(&earlier).into_iter().next();
        match series.filter(|_| is_restart && unit.step > earlier.step) {
            Some(series) => {
                // Should the earlier folder save again, it was another run after all.
                self.trials
                    .continue_as(&earlier.name, format!("{theirs}/#"));
                self.trials.continue_as(&unit.name, series);
            }
            None => {
                if is_restart && was_stored && self.is_watching {
                    tracing::warn!(
                        "steps went backwards, from {} to {}: did the trainer resume? It may need \
                         --resume-arg. Both are kept, as separate runs",
                        earlier.name,
                        unit.name
                    );
                }
                self.learn_trial(&ours);
            }
        }
        self.learn_trial(&theirs);
    }
}
