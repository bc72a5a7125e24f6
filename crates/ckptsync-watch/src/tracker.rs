//! Looks at the units in DIR as often as each deserves, and gathers the facts to judge them by.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use ckptsync_core::Key;
use ckptsync_tree::{Entry, Stamp};

use crate::frameworks::{Finish, Framework, PLAIN};
use crate::layout::UnitId;
use crate::open_files::OpenFiles;
use crate::pointer::Pointer;
use crate::survey::{Sighting, Survey};
use crate::tracked::{Phase, Tracked, Version};
use crate::verdict::{self, Facts};
use crate::{Evidence, Obstacle, Rules, Serial, Trainer, Verdict};

/// How many entries of old checkpoints are looked at in one poll, in turn.
const OLD_ENTRIES_PER_POLL: i64 = 150;
/// An unfinished unit is looked at in every poll for this long after it changed.
const BUSY_FOR: Duration = Duration::from_secs(10);
/// After this long without a change, an unfinished unit counts as old.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// The time between two looks at a recent unit, for each entry in it.
const REST_PER_ENTRY: Duration = Duration::from_micros(500);

/// What the store already holds of DIR, so that it is not reported again.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    /// Checkpoints and companions that are taken as they are, unread.
    pub names: HashSet<Key>,
    /// The newest commit, which later changes revise.
    pub newest: Option<Key>,
    /// Its files and companions, with only their sizes and mtimes.
    pub files: Vec<Entry>,
}

/// Checkpoints that follow one another.
#[derive(Default)]
struct Series {
    by_step: BTreeMap<u64, UnitId>,
    /// The last that finished, which may have been deleted since.
    last: Option<Predecessor>,
}

struct Predecessor {
    shapes: Vec<String>,
    framework: Option<&'static Framework>,
    /// Whether it had the marker or pointer that its framework should write.
    was_marked: bool,
    step: Option<u64>,
    mtime_ns: i64,
}

pub(crate) struct Tracker {
    pub dir: PathBuf,
    pub rules: Rules,
    pub survey: Survey,
    pub units: BTreeMap<UnitId, Tracked>,
    pub pointers: BTreeMap<Key, Pointer>,
    series: HashMap<String, Series>,
    /// Units that are not left to the slow round of old checkpoints.
    recent: BTreeSet<UnitId>,
    newest: Option<UnitId>,
    last_old: Option<UnitId>,
    old_budget: i64,
    open_files: Option<OpenFiles>,
}

/// What one [`Tracker::refresh`] found.
#[derive(Default)]
pub(crate) struct Refresh {
    /// Those that were looked at and have changed since they last finished, oldest first.
    pub unsettled: Vec<UnitId>,
    pub gone: Vec<Tracked>,
    pub have_pointers_moved: bool,
}

impl Tracker {
    pub fn new(dir: PathBuf, rules: Rules, stored: &Stored, now: Instant) -> Self {
        let mut tracker = Self {
            dir,
            rules,
            survey: Survey::default(),
            units: BTreeMap::new(),
            pointers: BTreeMap::new(),
            series: HashMap::new(),
            recent: BTreeSet::new(),
            newest: None,
            last_old: None,
            old_budget: 0,
            open_files: None,
        };
        let settled_before = SystemTime::now().checked_sub(tracker.rules.settle);
        let settled_before =
            settled_before.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let settled_before = settled_before.unwrap_or_default().as_nanos() as i64;
        for id in tracker.refresh(now, true).unsettled {
            let Some(tracked) = tracker.units.get_mut(&id) else {
                continue;
            };
            tracked.was_quiet = tracked
                .entries
                .iter()
                .all(|entry| entry.stamp.ctime_ns <= settled_before);
            if !stored.names.contains(&tracked.unit.name) {
                tracked.finished = stored.version_of(&tracked.unit.members);
                tracked.compare();
            }
            if stored.names.contains(&tracked.unit.name) || tracked.phase() == Phase::Settled {
                tracked.verdict = Verdict::Finished(Evidence::Stored);
                tracker.accept(&id, None);
            }
        }
        tracker
    }

    /// Unless `thorough`, a change to an old checkpoint may be found only by a later call.
    pub fn refresh(&mut self, now: Instant, thorough: bool) -> Refresh {
        let mut refresh = Refresh::default();
        let mut due = BTreeSet::new();
        self.open_files = None;
        self.update_survey(now, thorough, &mut due, &mut refresh.gone);
        // Files are listed after the pointer is read, so none that it vouches for is missed.
        refresh.have_pointers_moved = self.read_pointers();
        if refresh.have_pointers_moved {
            self.update_survey(now, true, &mut due, &mut refresh.gone);
        }
        if thorough {
            due.extend(self.units.keys().cloned());
        } else {
            due.extend(self.due_recent(now, refresh.have_pointers_moved));
            due.extend(self.due_old());
        }
        for id in due {
            let Some(tracked) = self.units.get_mut(&id) else {
                continue;
            };
            tracked.look(&self.dir, now);
            if tracked.phase() != Phase::Settled {
                self.recent.insert(id.clone());
                refresh.unsettled.push(id);
            }
        }
        self.sort_oldest_first(&mut refresh.unsettled);
        refresh
    }

    fn update_survey(
        &mut self,
        now: Instant,
        thorough: bool,
        due: &mut BTreeSet<UnitId>,
        gone: &mut Vec<Tracked>,
    ) {
        for sighting in self.survey.refresh(&self.dir, &self.rules, now, thorough) {
            match sighting {
                Sighting::Seen(unit) => {
                    let series = self.series.entry(unit.series()).or_default();
                    series
                        .by_step
                        .extend(unit.step.map(|step| (step, unit.id.clone())));
                    due.insert(unit.id.clone());
                    let tracked = self.units.entry(unit.id.clone());
                    let tracked = tracked.or_insert_with(|| Tracked::new(unit.clone(), now));
                    tracked.unit = unit;
                }
                Sighting::Gone(id) => {
                    let Some(tracked) = self.units.remove(&id) else {
                        continue;
                    };
                    if let (Some(series), Some(step)) = (
                        self.series.get_mut(&tracked.unit.series()),
                        tracked.unit.step,
                    ) {
                        series.by_step.remove(&step);
                    }
                    gone.push(tracked);
                }
            }
        }
    }

    /// One that is being replaced keeps its last text.
    fn read_pointers(&mut self) -> bool {
        let mut have_moved = false;
        for path in &self.survey.pointers {
            if let Some(pointer) = Pointer::read(&self.dir, path) {
                have_moved |= self
                    .pointers
                    .get(path)
                    .is_none_or(|old| old.text != pointer.text);
                self.pointers.insert(path.clone(), pointer);
            }
        }
        have_moved
    }

    fn due_recent(&mut self, now: Instant, all: bool) -> Vec<UnitId> {
        let mut due = Vec::new();
        self.recent.retain(|id| {
            let Some(tracked) = self.units.get(id) else {
                return false;
            };
            let (is_settled, idle) = (tracked.phase() == Phase::Settled, now - tracked.changed);
            let entries = u32::try_from(tracked.entries.len()).unwrap_or(u32::MAX);
            let has_new_names = || {
                let top = std::fs::metadata(self.dir.join(&tracked.unit.name)).ok();
                top.map(|found| Stamp::of(&found))
                    != tracked.entries.first().map(|entry| entry.stamp)
            };
            let is_rested = now - tracked.looked >= REST_PER_ENTRY * entries;
            if all
                || is_rested
                || (!is_settled && idle < BUSY_FOR)
                || (tracked.unit.is_folder && has_new_names())
            {
                due.push(id.clone());
            }
            let is_pending = matches!(tracked.phase(), Phase::Saving | Phase::Growing);
            tracked.unit.is_companion
                || self.newest.as_ref() == Some(id)
                || (is_pending && idle < ABANDONED_AFTER)
        });
        due
    }

    fn due_old(&mut self) -> Vec<UnitId> {
        self.old_budget = OLD_ENTRIES_PER_POLL.min(self.old_budget + OLD_ENTRIES_PER_POLL);
        let after = self.last_old.clone().map_or(Unbounded, Excluded);
        let mut due = Vec::new();
        for (id, tracked) in self
            .units
            .range((after, Unbounded))
            .chain(&self.units)
            .take(self.units.len())
        {
            if self.old_budget <= 0 {
                break;
            }
            self.old_budget -= tracked.entries.len() as i64 + 1;
            self.last_old = Some(id.clone());
            due.push(id.clone());
        }
        due
    }

    /// Within a series the step decides, since copied files have any mtimes.
    pub fn sort_oldest_first(&self, ids: &mut [UnitId]) {
        let mut latest: HashMap<String, i64> = HashMap::new();
        for tracked in ids.iter().map(|id| &self.units[id]) {
            let mtime = latest.entry(tracked.unit.series()).or_insert(i64::MIN);
            *mtime = tracked.mtime_ns().max(*mtime);
        }
        ids.sort_by_cached_key(|id| {
            let (tracked, unit) = (&self.units[id], &self.units[id].unit);
            (latest[&unit.series()], unit.step, tracked.mtime_ns())
        });
    }

    /// Judges a unit that is not settled, and records the verdict.
    pub fn judge(&mut self, id: &UnitId, trainer: Trainer, now: Instant) -> Option<Verdict> {
        let tracked = self.units.get_mut(id)?;
        let unreadable = tracked.failure.clone().or_else(|| match tracked.phase() {
            Phase::Shrinking => None,
            _ => tracked
                .check_files(&self.dir)
                .err()
                .map(|error| error.to_string()),
        });
        let is_repeated = tracked.finished.is_some() && tracked.is_rewritten_again();
        let tracked = &self.units[id];
        let mut verdict = match (unreadable, tracked.phase()) {
            (Some(reason), _) => Verdict::Waiting(Obstacle::Unreadable(reason)),
            (None, Phase::Shrinking) => Verdict::Waiting(Obstacle::BeingDeleted),
            (None, _) => self.weigh(tracked, trainer, is_repeated, now),
        };
        if matches!(verdict, Verdict::Finished(_)) {
            let open_files = self.open_files.get_or_insert_with(OpenFiles::now);
            if let Some(open) = tracked.files().find(|file| open_files.contains(file)) {
                verdict = Verdict::Waiting(Obstacle::Open(tracked.inner(&open.path).to_owned()));
            }
        }
        self.units.get_mut(id)?.verdict = verdict.clone();
        Some(verdict)
    }

    fn weigh(
        &self,
        tracked: &Tracked,
        trainer: Trainer,
        is_repeated: bool,
        now: Instant,
    ) -> Verdict {
        let unit = &tracked.unit;
        let series = self.series.get(&unit.series());
        let before = series.and_then(|series| series.last.as_ref());
        let next = series.zip(unit.step).and_then(|(series, step)| {
            let mut later = series.by_step.range((Excluded(step), Unbounded));
            later.next().and_then(|(_, id)| self.units.get(id))
        });
        let next = next.filter(|next| next.mtime_ns() >= tracked.mtime_ns());
        // The oldest has no predecessor, and may be half deleted.
        let other_shapes = match (&tracked.finished, before, next) {
            (Some(version), ..) => Some(tracked.shapes(&version.entries)),
            (None, None, Some(next)) => Some(next.shapes(&next.entries)),
            (None, ..) => None,
        };
        let framework = tracked
            .framework()
            .or(before.and_then(|before| before.framework));
        let framework = framework.unwrap_or(&PLAIN);
        let is_marked = |tracked| self.is_marked(tracked, framework);
        let is_presumed =
            matches!(framework.finish, Finish::Marker(_) | Finish::Pointer) && !is_marked(tracked);
        let (finish, is_finish_presumed) = match (&self.rules.marker, before) {
            (Some(marker), _) if unit.is_folder && !unit.is_companion => {
                (Finish::Marker(marker.as_str()), false)
            }
            (Some(marker), _)
                if tracked
                    .files()
                    .any(|file| tracked.inner(&file.path) == marker.as_str()) =>
            {
                (Finish::Marker(marker.as_str()), false)
            }
            (_, Some(before)) if is_presumed && !before.was_marked => (Finish::Unmarked, false),
            _ => (
                framework.finish,
                is_presumed && before.is_none() && !next.is_some_and(is_marked),
            ),
        };
        let pointer = self.pointer_of(tracked, framework);
        let facts = Facts {
            files: tracked.file_facts(),
            is_folder: unit.is_folder,
            finish,
            in_progress: framework.in_progress,
            pointer: (
                framework.pointers.first().unwrap_or(&""),
                pointer.is_some_and(|pointer| {
                    pointer.names(unit) || pointer.has_passed(unit, tracked.mtime_ns())
                }),
            ),
            is_finish_presumed,
            expected: other_shapes
                .as_deref()
                .or(before.map(|before| &before.shapes[..])),
            last_written: tracked.last_written(),
            has_successor: is_repeated || next.is_some(),
            is_quiet: tracked.was_quiet || now - tracked.changed >= self.rules.settle,
            trainer,
        };
        match tracked.phase() {
            Phase::Growing => verdict::judge_additions(&facts),
            _ => verdict::judge(&facts),
        }
    }

    fn pointer_of(&self, tracked: &Tracked, framework: &Framework) -> Option<&Pointer> {
        let name = Key::new(*framework.pointers.first()?).ok()?;
        self.pointers.get(&tracked.unit.name.parent()?.join(&name))
    }

    /// Whether the framework's marker or pointer is in use. Other scripts borrow its names only.
    fn is_marked(&self, tracked: &Tracked, framework: &Framework) -> bool {
        match framework.finish.marker() {
            Some(marker) => tracked
                .files()
                .any(|file| tracked.inner(&file.path) == marker),
            None => self.pointer_of(tracked, framework).is_some(),
        }
    }

    /// Whether a later checkpoint of its series was written after it and has already finished.
    pub fn is_overtaken(&self, tracked: &Tracked) -> bool {
        let last = self
            .series
            .get(&tracked.unit.series())
            .and_then(|series| series.last.as_ref());
        last.is_some_and(|last| last.step > tracked.unit.step && last.mtime_ns > tracked.mtime_ns())
    }

    /// Records that the unit, as last looked at, is finished and dealt with.
    pub fn accept(&mut self, id: &UnitId, serial: Option<Serial>) {
        let Some(tracked) = self.units.get_mut(id) else {
            return;
        };
        let is_addition = tracked.phase() == Phase::Growing;
        tracked.accept(serial);
        let tracked = &self.units[id];
        let series = self
            .series
            .get(&tracked.unit.series())
            .and_then(|series| series.last.as_ref());
        let is_last = series.is_none_or(|last| last.step == tracked.unit.step);
        if (is_addition && !is_last) || self.is_overtaken(tracked) {
            return;
        }
        let framework = tracked.framework();
        let last = Predecessor {
            shapes: tracked.shapes(&tracked.entries),
            framework,
            was_marked: framework.is_some_and(|framework| self.is_marked(tracked, framework)),
            step: tracked.unit.step,
            mtime_ns: tracked.mtime_ns(),
        };
        if !tracked.unit.is_companion {
            self.newest = Some(id.clone());
        }
        self.series.entry(tracked.unit.series()).or_default().last = Some(last);
    }
}

impl Stored {
    fn version_of(&self, members: &[Key]) -> Option<Version> {
        let is_member = |entry: &&Entry| {
            members
                .iter()
                .any(|member| entry.path.strip_prefix(member).is_some())
        };
        let entries: Vec<Entry> = self.files.iter().filter(is_member).cloned().collect();
        (!entries.is_empty()).then(|| Version {
            entries: entries.into(),
            ..Version::default()
        })
    }
}
