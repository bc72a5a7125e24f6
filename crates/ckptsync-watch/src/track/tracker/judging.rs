//! Gathers the facts for a unit's verdict, and remembers those that the next checkpoint is compared
//! with.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Instant;

use ckptsync_core::Key;

use super::Tracker;
use crate::recognise::{Finish, Pointer, Row, Table, UnitId, names};
use crate::track::serial::Serial;
use crate::track::series_history::Predecessor;
use crate::track::tracked::{Phase, Tracked};
use crate::verdict::{self, Facts, FixedName, TrainerState, Verdict, WaitReason};

impl Tracker {
    /// Judges a unit that is not settled, and records the verdict.
    pub fn judge(&mut self, id: &UnitId, trainer: TrainerState, now: Instant) -> Option<Verdict> {
        let mut verdict = self.judge_alone(id, trainer, now)?;
        if matches!(verdict, Verdict::Finished(_))
            && let Some(reason) = self.missing_part(id, trainer, now)
        {
            verdict = Verdict::Waiting(reason);
            self.units.get_mut(id)?.verdict = verdict.clone();
        }
        Some(verdict)
    }

    /// Judges it without waiting for the other parts of its save.
    pub(super) fn judge_alone(
        &mut self,
        id: &UnitId,
        trainer: TrainerState,
        now: Instant,
    ) -> Option<Verdict> {
        let tracked = self.units.get_mut(id)?;
        let unreadable = tracked.failure.clone().or_else(|| match tracked.phase() {
            Phase::Shrinking => None,
            _ => tracked
                .check_files(&self.dir)
                .err()
                .map(|error| error.to_string()),
        });
        let is_quiet = trainer == TrainerState::Running && tracked.is_quiet(now, self.rules.settle);
        let is_repeated = tracked.finished.is_some() && tracked.is_rewritten_again(is_quiet);
        let tracked = &self.units[id];
        let mut verdict = match (unreadable, tracked.phase()) {
            (Some(reason), _) => Verdict::Waiting(WaitReason::Unreadable(reason)),
            (None, Phase::Shrinking) => Verdict::Waiting(WaitReason::BeingDeleted),
            (None, _) => self.judge_files(tracked, trainer, is_repeated, now),
        };
        if matches!(
            verdict,
            Verdict::Finished(_) | Verdict::Waiting(WaitReason::NoEvidence)
        ) {
            let entries = tracked.entries.clone();
            if let Some(open) = entries.iter().find(|it| it.is_file() && self.is_open(it)) {
                let open = self.units[id].inner(&open.path);
                verdict = Verdict::Waiting(WaitReason::Open(open.to_owned()));
            }
        }
        let tracked = self.units.get_mut(id)?;
        if matches!(verdict, Verdict::Waiting(WaitReason::Open(_))) {
            tracked.last_open = Some(now);
        }
        tracked.was_marked_unfinished |=
            matches!(verdict, Verdict::Waiting(WaitReason::MarkedUnfinished(_)));
        tracked.verdict = verdict.clone();
        Some(verdict)
    }

    fn judge_files(
        &self,
        tracked: &Tracked,
        trainer: TrainerState,
        is_repeated: bool,
        now: Instant,
    ) -> Verdict {
        let unit = &tracked.unit;
        let series = self.series.get(&unit.sequence());
        let series = series.filter(|_| !unit.is_numbered_companion());
        let before = series.and_then(|series| series.last.as_ref());
        let next = self.successor(tracked);
        // The oldest checkpoint has no predecessor and may be half deleted, so it is compared with
        // the next one.
        let other_names = match (&tracked.finished, before, next) {
            (Some(version), ..) => Some(tracked.masked_names(&version.entries)),
            (None, None, Some(next)) => Some(next.masked_names(&next.entries)),
            (None, ..) => None,
        };
        let expected = other_names
            .as_deref()
            .or(before.map(|before| &before.masked_names[..]));
        let is_quiet = |tracked: &Tracked| tracked.is_quiet(now, self.rules.settle);
        // A save that has only begun may not show its framework yet. But one with another kind of
        // weights, such as a final export, will never get that framework's marker.
        let is_unlike = |before: &&Predecessor| {
            let mut weights = tracked
                .masked_names(&tracked.entries)
                .into_iter()
                .filter(|it| names::is_pretrained(it));
            trainer == TrainerState::Succeeded
                && weights.any(|it| !before.masked_names.contains(&it))
        };
        let inherited = || before.filter(|it| !is_unlike(it))?.row;
        let framework = tracked.row().or_else(inherited).unwrap_or(Table::plain());
        let beside = (framework.unfinished_suffix.iter()).map(|it| format!("{}{it}", unit.name));
        if let Some(marker) = beside.into_iter().find(|it| self.dir.join(it).exists()) {
            return Verdict::Waiting(WaitReason::MarkedUnfinished(marker));
        }
        let is_marked = |tracked| self.is_marked(tracked, framework);
        // Two saves may overlap before the first pointer is written. A script that exits or begins a
        // third without one only uses the framework's names.
        let writes_no_pointer = framework.finish() == Finish::Pointer
            && (trainer == TrainerState::Succeeded
                || before.is_some_and(|it| !it.was_marked)
                || next.is_some_and(|it| self.successor(it).is_some()));
        let is_presumed = (framework.may_be_unmarked || writes_no_pointer) && !is_marked(tracked);
        let had_or_has = |marker: &str| {
            expected.is_some_and(|masked_names| masked_names.contains(&names::mask_numbers(marker)))
                || tracked.has_file(marker)
        };
        let is_part = self.rules.is_part;
        // An exported model may never get the user's marker. But once a name has had the marker,
        // each later save under that name needs it too.
        let always_needs_marker =
            !is_part && unit.is_folder && (unit.step.is_some() || !unit.is_companion);
        let marker = self.rules.marker.as_ref().map(Key::as_str);
        let marker = marker.filter(|marker| always_needs_marker || had_or_has(marker));
        let is_left_to_node_0 = is_part
            && framework.finish() != Finish::Rename
            && !is_marked(tracked)
            && !framework.finish().marker().is_some_and(had_or_has);
        let (finish, is_finish_presumed) = match (marker, before) {
            (Some(marker), _) => (Finish::Marker(marker), false),
            _ if is_left_to_node_0 => (Finish::Unmarked, false),
            (_, Some(before)) if is_presumed && !before.was_marked => (Finish::Unmarked, false),
            _ => (
                framework.finish(),
                is_presumed && before.is_none() && !next.is_some_and(is_marked),
            ),
        };
        let is_named = match finish {
            Finish::Pointer => self.pointer_of(tracked, framework).is_some_and(|pointer| {
                pointer.points_to(unit) || pointer.has_passed(unit, tracked.mtime_ns())
            }),
            // A script may write its own pointer before the save, so it counts only if it is no
            // older than the checkpoint.
            _ => self.pointers.values().any(|pointer| {
                pointer.points_to(unit) && pointer.entry.stamp.mtime_ns >= tracked.mtime_ns()
            }),
        };
        let is_marked_on_node_0 = is_left_to_node_0
            && (framework.finish() != Finish::Unmarked || self.rules.marker.is_some())
            && (unit.step).is_some_and(|step| self.finished_on_node_0.contains(&step));
        let facts = Facts {
            files: tracked.file_facts(),
            is_folder: unit.is_folder,
            fixed_name: (unit.is_folder && unit.step.is_none()).then(|| FixedName {
                word: names::fixed_word(unit.name.name()),
                newest_checkpoint: self.masked_names_of_newest(),
            }),
            is_part,
            is_among_nodes: self.rules.is_among_nodes,
            is_marked_on_node_0,
            finish,
            in_progress: &framework.unfinished.0,
            was_marked_unfinished: tracked.was_marked_unfinished,
            pointer: (
                framework.pointers.0.first().map_or("", String::as_str),
                is_named,
            ),
            is_finish_presumed,
            expected,
            bytes: (tracked.bytes(), before.map(|before| before.bytes)),
            last_written: tracked.last_written(),
            is_repeated,
            has_successor: next.is_some(),
            quiet_successor: next
                .filter(|next| is_quiet(next) && self.successor(next).is_some())
                .map(|next| next.masked_names(&next.entries)),
            is_quiet: is_quiet(tracked),
            first_save_wait: self.awaited_marker(tracked).or_else(|| {
                let is_series = unit.step.is_some() && (before.is_some() || next.is_some());
                self.awaited_rename(tracked, is_series || is_quiet(tracked))
            }),
            may_get_more: framework.more_may_follow
                && before.is_none()
                && tracked.finished.is_none(),
            trainer,
        };
        match tracked.phase() {
            Phase::Growing => verdict::judge_additions(&facts),
            _ => verdict::judge(&facts),
        }
    }

    fn masked_names_of_newest(&self) -> Option<Vec<String>> {
        let newest = self.units.get(self.newest.as_ref()?)?;
        let version = newest.finished.as_ref()?;
        (newest.unit.step).map(|_| newest.masked_names(&version.entries))
    }

    /// The next checkpoint in its series, if that was written after it.
    pub(super) fn successor(&self, tracked: &Tracked) -> Option<&Tracked> {
        let unit = Some(&tracked.unit).filter(|unit| !unit.is_numbered_companion())?;
        let series = self.series.get(&unit.sequence())?;
        let mut later = series
            .by_position
            .range((Excluded(unit.position()?), Unbounded));
        let next = self.units.get(later.next()?.1)?;
        (next.mtime_ns() >= tracked.mtime_ns()).then_some(next)
    }

    fn pointer_of(&self, tracked: &Tracked, framework: &Row) -> Option<&Pointer> {
        let name = Key::new(framework.pointers.0.first()?).ok()?;
        self.pointers.get(&tracked.unit.name.parent()?.join(&name))
    }

    /// Whether the framework's marker or pointer is really in use. Some scripts use a framework's
    /// names without writing either.
    fn is_marked(&self, tracked: &Tracked, framework: &Row) -> bool {
        match framework.finish().marker() {
            Some(marker) => tracked.has_file(marker),
            None => self.pointer_of(tracked, framework).is_some(),
        }
    }

    /// Whether it is named like the checkpoint before it, but is smaller and holds only a model in
    /// another format. torchtitan's last `step-N/` is such an export.
    pub fn is_export(&self, tracked: &Tracked) -> bool {
        let series = self.series.get(&tracked.unit.sequence());
        let Some(before) = series.and_then(|it| it.last.as_ref()) else {
            return false;
        };
        let mut weights = tracked.masked_names(&tracked.entries);
        weights.retain(|it| names::is_weights(it));
        tracked.unit.is_folder
            && tracked.bytes() < before.bytes
            && !before
                .masked_names
                .iter()
                .any(|it| names::is_pretrained(it))
            && !weights.is_empty()
            && weights.iter().all(|it| names::is_pretrained(it))
    }

    /// Whether a later checkpoint of its series was written after it and has already finished.
    pub fn is_superseded(&self, tracked: &Tracked) -> bool {
        let last = self
            .series
            .get(&tracked.unit.sequence())
            .and_then(|series| series.last.as_ref());
        last.is_some_and(|last| {
            last.position > tracked.unit.position() && last.mtime_ns > tracked.mtime_ns()
        })
    }

    /// Records that the unit, as it was last seen, has finished and has been handled. Returns an
    /// example name from each series that should have been part of the same save but is missing.
    pub fn accept(&mut self, id: &UnitId, serial: Option<Serial>) -> Vec<Key> {
        if self
            .units
            .get(id)
            .is_some_and(|it| self.may_be_a_part(it) && !self.joins_last_save(it))
        {
            self.learn_from(id);
        }
        let Some(tracked) = self.units.get_mut(id) else {
            return Vec::new();
        };
        // A revision keeps its serial.
        let is_new_save =
            tracked.phase() != Phase::Growing && (serial.is_none() || serial != tracked.serial());
        self.has_permanent_save |= !tracked.unit.is_in_temporary_run();
        let is_addition = tracked.phase() == Phase::Growing;
        tracked.accept(serial, self.rules.marker.as_ref().map(Key::as_str));
        let tracked = &self.units[id];
        let series = self
            .series
            .get(&tracked.unit.sequence())
            .and_then(|series| series.last.as_ref());
        let is_last = series.is_none_or(|last| last.position == tracked.unit.position());
        if (is_addition && !is_last)
            || tracked.is_empty()
            || self.is_superseded(tracked)
            || tracked.unit.is_numbered_companion()
        {
            return Vec::new();
        }
        let framework = tracked.row();
        let last = Predecessor {
            masked_names: tracked.masked_names(&tracked.entries),
            unit: tracked.unit.clone(),
            was_stored: !self.is_watching,
            row: framework,
            was_marked: framework.is_some_and(|framework| self.is_marked(tracked, framework)),
            position: tracked.unit.position(),
            bytes: tracked.bytes(),
            mtime_ns: tracked.mtime_ns(),
        };
        if !tracked.unit.is_companion {
            self.newest = Some(id.clone());
        }
        self.series.entry(tracked.unit.sequence()).or_default().last = Some(last);
        match is_new_save {
            true => self.record_save(id),
            false => Vec::new(),
        }
    }
}
