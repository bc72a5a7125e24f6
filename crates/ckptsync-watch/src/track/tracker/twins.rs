//! Makes the members of a save group wait for one another, and learns which series form one.

use std::time::Instant;

use ckptsync_core::Key;

use super::Tracker;
use crate::recognise::{Unit, UnitId, names};
use crate::track::tracked::{Phase, Tracked};
use crate::track::twins::{Twins, are_twins, is_occasional, is_result};
use crate::verdict::{TrainerState, Verdict, WaitReason};

impl Tracker {
    /// The units of the save that finished last.
    pub fn last_save(&self) -> &[Unit] {
        &self.twins.last_save
    }

    /// Whether `tracked` is a further part of [`Self::last_save`].
    pub fn joins_last_save(&self, tracked: &Tracked) -> bool {
        let is_twin =
            |part: &Unit| are_twins(part, &tracked.unit) && self.units.contains_key(&part.id);
        !self.last_save().is_empty()
            && self.last_save().iter().all(is_twin)
            && self.may_be_twin(tracked)
    }

    fn may_be_twin(&self, tracked: &Tracked) -> bool {
        let unit = &tracked.unit;
        unit.step.is_some() && !unit.is_companion && tracked.is_vouched_for(&self.rules)
    }

    /// What a unit that is finished in itself still lacks of its twins.
    pub(super) fn awaited_twin(
        &mut self,
        id: &UnitId,
        trainer: TrainerState,
        now: Instant,
    ) -> Option<WaitReason> {
        let tracked = &self.units[id];
        let others = self.twins.others(&tracked.unit);
        if others.is_empty() || tracked.phase() != Phase::Saving || self.joins_last_save(tracked) {
            return None;
        }
        let step = tracked.unit.step?;
        let may_go_alone = trainer == TrainerState::Succeeded || self.successor(tracked).is_some();
        let (_, name) =
            others
                .into_iter()
                .find(|(series, _)| match self.unsaved_at(series, step) {
                    Some(twin) => !matches!(
                        self.judge_alone(&twin, trainer, now),
                        Some(Verdict::Finished(_))
                    ),
                    None => !may_go_alone,
                })?;
        let folder = name.parent().unwrap_or_default();
        let shape = Key::new(names::shape(name.name())).ok()?;
        Some(WaitReason::Lacks(folder.join(&shape).to_string()))
    }

    fn unsaved_at(&self, series: &str, step: u64) -> Option<UnitId> {
        let mut units = self.series.get(series)?.by_position.iter();
        let (_, id) = units.rfind(|(position, _)| position.step() == step)?;
        (self.units.get(id)?.phase() == Phase::Saving).then(|| id.clone())
    }

    /// Notes a new save of `id`, and returns a name from each awaited series that it goes without.
    pub(super) fn note_twins(&mut self, id: &UnitId) -> Vec<Key> {
        let tracked = &self.units[id];
        let unit = tracked.unit.clone();
        let Some(step) = unit.step.filter(|_| self.may_be_twin(tracked)) else {
            return Vec::new();
        };
        if self.joins_last_save(tracked) {
            let Twins {
                last_save,
                awaited,
                irregular,
            } = &mut self.twins;
            last_save.push(unit);
            let regular = last_save.iter().filter(|part| {
                !is_occasional(part) && !is_result(part) && !irregular.contains(&part.series())
            });
            awaited.extend(regular.map(|part| (part.series(), part.name.clone())));
            return Vec::new();
        }
        let mut absent = self.twins.others(&unit);
        absent.retain(|(series, _)| self.unsaved_at(series, step).is_none());
        for (series, _) in &absent {
            self.twins.awaited.remove(series);
            self.twins.irregular.insert(series.clone());
        }
        self.twins.last_save = vec![unit];
        absent.into_iter().map(|(_, name)| name).collect()
    }
}
