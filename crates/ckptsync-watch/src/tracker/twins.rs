//! Twins: units of different series that make up one save, such as `actor/step_20.pt` and
//! `critic/step_20.pt`. They are known by finishing one after the other with the same step.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use ckptsync_core::Key;

use super::Tracker;
use crate::layout::{Unit, UnitId, is_self_contained};
use crate::tracked::{Phase, Tracked};
use crate::{TrainerState, Verdict, WaitReason, names};

#[derive(Default)]
pub(super) struct Twins {
    last_save: Vec<Unit>,
    /// The series that wait for one another, each with the name of one of its units.
    awaited: BTreeMap<String, Key>,
    /// Those that have missed a save, and are not waited for again.
    irregular: HashSet<String>,
}

impl Twins {
    pub fn is_awaited(&self, unit: &Unit) -> bool {
        !self.awaited.is_empty() && self.awaited.contains_key(&unit.series())
    }

    /// The series that `unit` waits for.
    fn others(&self, unit: &Unit) -> Vec<(String, Key)> {
        let mut others = self.awaited.clone();
        match others.remove(&unit.series()) {
            Some(_) => others.into_iter().collect(),
            None => Vec::new(),
        }
    }
}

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

fn are_twins(one: &Unit, other: &Unit) -> bool {
    // Each of Lightning's files is a whole checkpoint, with scores of its own.
    let stands_alone = |unit: &Unit| {
        is_self_contained(&unit.name) && names::matches_any(&["*=*", "*-v#.*"], unit.name.as_str())
    };
    let run = |unit: &Unit| {
        let folder = unit.name.parent().unwrap_or_default();
        let runs = folder
            .as_str()
            .split('/')
            .filter(|name| names::says_run(name));
        runs.collect::<Vec<_>>().join("/")
    };
    let count_alike = |step| names::is_further((&one.name, step), (&other.name, step)).is_some();
    one.step == other.step
        && one.series() != other.series()
        && one.step.is_some_and(count_alike)
        && run(one) == run(other)
        && !stands_alone(one)
        && !stands_alone(other)
}

/// `samples/step_20.pt` is stored with its step, but no resume needs it.
fn is_result(unit: &Unit) -> bool {
    let folder = unit.name.parent().unwrap_or_default();
    names::says_results(folder.name()) || names::says_results(unit.name.name())
}

/// Whether it is saved only at some steps, going by a `best` or a score in its path.
pub(crate) fn is_occasional(unit: &Unit) -> bool {
    let path = unit.name.as_str();
    names::fixed_word(path) == Some("best") || names::matches("*?.?*", unit.name.name())
}
