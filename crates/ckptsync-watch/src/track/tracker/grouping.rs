//! Makes the members of a save group wait for one another, and learns which series form one.

use std::time::Instant;

use ckptsync_core::Key;

use super::Tracker;
use crate::recognise::{Unit, UnitId, names};
use crate::track::save_group::{SaveGroup, are_one_save, is_occasional, is_result};
use crate::track::tracked::{Phase, Tracked};
use crate::verdict::{TrainerState, Verdict, WaitReason};

impl Tracker {
    /// The units of the save that finished last.
    pub fn last_save(&self) -> &[Unit] {
        &self.group.last_save
    }

    /// Whether `tracked` is a further part of [`Self::last_save`].
    pub fn joins_last_save(&self, tracked: &Tracked) -> bool {
        let is_same_save =
            |part: &Unit| are_one_save(part, &tracked.unit) && self.units.contains_key(&part.id);
        !self.last_save().is_empty()
            && self.last_save().iter().all(is_same_save)
            && self.may_join_a_group(tracked)
    }

    fn may_join_a_group(&self, tracked: &Tracked) -> bool {
        let unit = &tracked.unit;
        unit.step.is_some() && !unit.is_companion && tracked.is_recognised(&self.rules)
    }

    /// For a unit that has itself finished, reports a member of its save group that has not.
    pub(super) fn missing_group_member(
        &mut self,
        id: &UnitId,
        trainer: TrainerState,
        now: Instant,
    ) -> Option<WaitReason> {
        let tracked = &self.units[id];
        let others = self.group.others(&tracked.unit);
        if others.is_empty() || tracked.phase() != Phase::Saving || self.joins_last_save(tracked) {
            return None;
        }
        let step = tracked.unit.step?;
        let may_finish_without =
            trainer == TrainerState::Succeeded || self.successor(tracked).is_some();
        let (_, name) =
            others
                .into_iter()
                .find(|(series, _)| match self.unsaved_at(series, step) {
                    Some(member) => !matches!(
                        self.judge_alone(&member, trainer, now),
                        Some(Verdict::Finished(_))
                    ),
                    None => !may_finish_without,
                })?;
        let folder = name.parent().unwrap_or_default();
        let masked = Key::new(names::mask_numbers(name.name())).ok()?;
        Some(WaitReason::Lacks(folder.join(&masked).to_string()))
    }

    fn unsaved_at(&self, series: &str, step: u64) -> Option<UnitId> {
        let mut units = self.series.get(series)?.by_position.iter();
        let (_, id) = units.rfind(|(position, _)| position.step() == step)?;
        (self.units.get(id)?.phase() == Phase::Saving).then(|| id.clone())
    }

    /// Records a new save of `id`, and returns an example name from each awaited series that has no
    /// unit in that save.
    pub(super) fn update_group(&mut self, id: &UnitId) -> Vec<Key> {
        let tracked = &self.units[id];
        let unit = tracked.unit.clone();
        let Some(step) = unit.step.filter(|_| self.may_join_a_group(tracked)) else {
            return Vec::new();
        };
        if self.joins_last_save(tracked) {
            let SaveGroup {
                last_save,
                awaited,
                irregular,
            } = &mut self.group;
            last_save.push(unit);
            let regular = last_save.iter().filter(|part| {
                !is_occasional(part) && !is_result(part) && !irregular.contains(&part.series())
            });
            awaited.extend(regular.map(|part| (part.series(), part.name.clone())));
            return Vec::new();
        }
        let mut absent = self.group.others(&unit);
        absent.retain(|(series, _)| self.unsaved_at(series, step).is_none());
        for (series, _) in &absent {
            self.group.awaited.remove(series);
            self.group.irregular.insert(series.clone());
        }
        self.group.last_save = vec![unit];
        absent.into_iter().map(|(_, name)| name).collect()
    }
}
