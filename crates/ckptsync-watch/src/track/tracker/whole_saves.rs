//! Joins the units that are written together with one step, and makes each wait until the save has
//! all that the one before it had.

use std::time::Instant;

use ckptsync_core::Key;
use ckptsync_tree::EntryKind;

use super::Tracker;
use crate::formats::Integrity;
use crate::loose::{LooseFile, PATIENCE};
use crate::recognise::{Unit, UnitId, names, patterns, position};
use crate::track::last_save::is_occasional;
use crate::track::tracked::{Phase, Tracked};
use crate::verdict::{TrainerState, Verdict, WaitReason};

/// Files that are written further apart than this are not one save, unless they have been before.
const LONGEST_GAP_NS: u64 = 30_000_000_000;

impl Tracker {
    /// The units of the save that finished last in `trial`.
    pub fn last_save(&self, trial: &Key) -> &[Unit] {
        self.last_saves.get(trial).map_or(&[], |save| &save.parts)
    }

    /// Whether `tracked` is a further part of its trial's last save.
    pub fn joins_last_save(&self, tracked: &Tracked) -> bool {
        let Some(save) = self.last_saves.get(&tracked.unit.trial) else {
            return false;
        };
        let is_same_save = |part: &Unit| {
            let part = self.units.get(&part.id);
            part.is_some_and(|part| self.are_one_save(part, tracked))
        };
        let is_in_time = tracked.began_ns().abs_diff(save.mtime_ns) <= LONGEST_GAP_NS
            || save.regular.contains_key(&tracked.unit.sequence())
            || save
                .parts
                .iter()
                .any(|it| it.name.parent() == tracked.unit.name.parent());
        !save.parts.is_empty() && save.parts.iter().all(is_same_save) && is_in_time
    }

    pub(super) fn may_be_a_part(&self, tracked: &Tracked) -> bool {
        let unit = &tracked.unit;
        unit.step.is_some() && !unit.is_companion && tracked.is_recognised(&self.rules)
    }

    fn are_one_save(&self, ours: &Tracked, theirs: &Tracked) -> bool {
        let (one, other) = (&ours.unit, &theirs.unit);
        // `G_step_10.ckpt` has Lightning's extension, but not its kind of name.
        let is_standalone = |it: &Tracked| {
            let name = it.unit.name.as_str();
            it.row().is_some_and(|row| row.standalone)
                && (!name.ends_with(".ckpt") || patterns::matches_any(&["*=*", "*-v#.*"], name))
        };
        let run = |unit: &Unit| {
            let names = unit.name.as_str().split('/');
            let folders = names.rev().skip(1).filter(|name| names::suggests_run(name));
            String::from_iter(folders) + &names::run_label(unit.name.name())
        };
        let count_alike =
            |step| position::is_further((&one.name, step), (&other.name, step)).is_some();
        (one.step, &one.trial) == (other.step, &other.trial)
            && one.sequence() != other.sequence()
            && one.step.is_some_and(count_alike)
            && run(one) == run(other)
            && [ours, theirs]
                .iter()
                .all(|it| self.may_be_a_part(it) && !is_standalone(it))
    }

    /// For a unit that has itself finished, reports a part of its save that has not.
    pub(super) fn missing_part(
        &mut self,
        id: &UnitId,
        trainer: TrainerState,
        now: Instant,
    ) -> Option<WaitReason> {
        let tracked = &self.units[id];
        let step = tracked.unit.step?;
        if tracked.phase() != Phase::Saving
            || !self.may_be_a_part(tracked)
            || self.joins_last_save(tracked)
        {
            return None;
        }
        let may_finish_without =
            trainer == TrainerState::Succeeded || self.successor(tracked).is_some();
        let (expected, expected_files) = self.expected_with(&tracked.unit);
        let is_under_way = |other: &&Tracked| {
            let is_expected = expected
                .iter()
                .any(|it| it.sequence() == other.unit.sequence());
            // A kill may have interrupted it, but nothing more will come after an exit with 0.
            let is_active = !matches!(trainer, TrainerState::Succeeded | TrainerState::Unwatched)
                && now - other.changed < self.rules.settle * PATIENCE;
            other.phase() == Phase::Saving
                && other.unit.step == Some(step)
                && (is_expected || (is_active && self.are_one_save(tracked, other)))
        };
        let recent = self.recent.iter().filter_map(|id| self.units.get(id));
        let others: Vec<Unit> = recent
            .filter(is_under_way)
            .map(|it| it.unit.clone())
            .collect();
        let unit = tracked.unit.clone();

        let is_absent = |it: &&Unit| !others.iter().any(|other| other.sequence() == it.sequence());
        let absent = expected
            .iter()
            .find(is_absent)
            .filter(|_| !may_finish_without);
        let is_finished = |verdict| matches!(verdict, Some(Verdict::Finished(_)));
        let unfinished = || {
            others
                .iter()
                .find(|it| !is_finished(self.judge_alone(&it.id, trainer, now)))
        };
        if let Some(part) = absent.or_else(unfinished) {
            let masked = Key::new(names::mask_numbers(part.name.name())).ok()?;
            return Some(WaitReason::Lacks(
                part.name.parent()?.join(&masked).to_string(),
            ));
        }
        if expected_files.is_empty() || may_finish_without {
            return None;
        }
        let present = self.finished_files_of(&unit, self.units[id].mtime_ns(), trainer, now);
        let is_absent = |masked: &String| {
            !present
                .iter()
                .any(|it| names::mask_numbers(it.as_str()) == *masked)
        };
        expected_files
            .into_iter()
            .find(is_absent)
            .map(WaitReason::Lacks)
    }

    /// The other units and the masked loose files that every save like that of `unit` has had.
    fn expected_with(&self, unit: &Unit) -> (Vec<Unit>, Vec<String>) {
        let own = unit.sequence();
        let save = self.last_saves.get(&unit.trial);
        let has_had_it = |parts: &[Unit]| parts.iter().any(|it| it.sequence() == own);
        let Some(save) = save.filter(|it| it.regular.contains_key(&own) || has_had_it(&it.parts))
        else {
            return Default::default();
        };
        let others = save
            .regular
            .iter()
            .filter(|(sequence, _)| **sequence != own);
        let others = others.map(|(_, unit)| unit.clone()).collect();
        (others, save.regular_files.iter().cloned().collect())
    }

    /// The loose files beside `unit` that were written with it, are finished, and either carry its step
    /// or are a link to it, such as NeMo's `NAME-last`.
    pub fn finished_files_of(
        &mut self,
        unit: &Unit,
        mtime_ns: i64,
        trainer: TrainerState,
        now: Instant,
    ) -> Vec<Key> {
        let (Some(step), Some(folder)) = (unit.step, unit.name.parent()) else {
            return Vec::new();
        };
        let belongs = |file: &&LooseFile| {
            let below = file.path().strip_prefix(&folder);
            let top = below.as_ref().and_then(|it| it.as_str().split('/').next());
            let is_link =
                matches!(&file.entry.kind, EntryKind::Symlink(to) if to == unit.name.name());
            let is_its = |top: &str| match is_link {
                true => names::says_latest(top),
                false => names::carries_step(top, step) && !names::suggests_run(top),
            };
            file.mtime_ns().abs_diff(mtime_ns) <= LONGEST_GAP_NS && top.is_some_and(is_its)
        };
        let is_finished = |file: &&LooseFile| match (file.integrity, trainer) {
            (Integrity::Torn(_), _) => false,
            (Integrity::Whole, _)
            | (_, TrainerState::Succeeded | TrainerState::Terminated { is_clean: true }) => true,
            // The file of a trainer that has just been killed is closed too, so it must outlast a poll.
            (Integrity::Unknown, trainer) => trainer == TrainerState::Running && file.changed < now,
        };
        let files = self.loose.touched().filter(belongs).filter(is_finished);
        let entries = Vec::from_iter(files.map(|it| it.entry.clone()));
        let closed = entries.into_iter().filter(|it| !self.is_open(it));
        closed.map(|it| it.path).collect()
    }

    /// Records that loose files with this masked name come with every save of `trial`.
    pub fn expect_file(&mut self, trial: &Key, masked: String) {
        let save = self.last_saves.entry(trial.clone()).or_default();
        if !save.irregular.contains(&masked) {
            save.regular_files.insert(masked);
        }
    }

    /// Records a new save of `id`, and returns a name for each regular part that it lacks.
    pub(super) fn record_save(&mut self, id: &UnitId) -> Vec<Key> {
        let tracked = &self.units[id];
        let (unit, mtime_ns) = (tracked.unit.clone(), tracked.mtime_ns());
        let Some(step) = unit.step.filter(|_| self.may_be_a_part(tracked)) else {
            return Vec::new();
        };
        let joins = self.joins_last_save(tracked);
        let (mut absent, mut absent_files) = if joins {
            Default::default()
        } else {
            self.expected_with(&unit)
        };
        let is_coming = |sequence: &str| {
            let mut units = self
                .series
                .get(sequence)
                .into_iter()
                .flat_map(|it| &it.by_position);
            units.any(|(position, id)| {
                position.step() == step
                    && self
                        .units
                        .get(id)
                        .is_some_and(|it| it.phase() == Phase::Saving)
            })
        };
        absent.retain(|it| !is_coming(&it.sequence()));
        absent_files.retain(|masked| {
            let mut paths = self.loose.touched().map(|it| it.path().as_str());
            !paths.any(|it| names::mask_numbers(it) == *masked && names::carries_step(it, step))
        });
        let save = self.last_saves.entry(unit.trial.clone()).or_default();
        for missed in absent.iter().map(Unit::sequence).chain(absent_files) {
            save.regular.remove(&missed);
            save.regular_files.remove(&missed);
            save.irregular.insert(missed);
        }
        if !joins {
            save.parts.clear();
        }
        save.parts.push(unit);
        save.mtime_ns = mtime_ns;
        if joins {
            let parts = save.parts.iter().filter(|it| !is_occasional(it));
            let regular = parts.map(|it| (it.sequence(), it.clone()));
            save.regular
                .extend(regular.filter(|(it, _)| !save.irregular.contains(it)));
        }
        absent.into_iter().map(|it| it.name).collect()
    }
}
