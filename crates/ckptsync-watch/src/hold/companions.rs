//! The last whole version of each companion. A checkpoint may finish while `last.ckpt` is half
//! written, and its commit must have one all the same.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ckptsync_core::{Key, Result};
use ckptsync_tree::Entry;

use super::folder::Hold;
use crate::recognise::{Pointer, Scores, Unit, UnitId};
use crate::track::{Phase, Tracker};

/// A companion that was deleted is kept this long, since it is often about to be written again.
const KEPT_WHEN_GONE: Duration = Duration::from_secs(10);

pub(crate) struct Companion {
    pub unit: Unit,
    pub hold: Hold,
    pub entries: Vec<Entry>,
    pub scores: Scores,
    pub gone_since: Option<Instant>,
}

/// One path that a commit has beside its checkpoint, in a form that shows when it changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Carried {
    Held(UnitId, Entry),
    Pointer(String),
}

/// What a commit of some checkpoint should have beside it.
#[derive(Default)]
pub(crate) struct Escort {
    pub carried: BTreeMap<Key, Carried>,
    pointers: BTreeMap<Key, Pointer>,
    /// The other checkpoint that a `best` link names.
    pub best: Option<Key>,
}

#[derive(Default)]
pub(crate) struct Companions(pub BTreeMap<UnitId, Companion>);

impl Companions {
    pub fn forget_deleted(&mut self, tracker: &Tracker, now: Instant) {
        self.0.retain(|id, companion| {
            // Its files now belong to another unit.
            if !tracker.units.contains_key(id) && tracker.dir.join(&companion.unit.name).exists() {
                return false;
            }
            let is_there = tracker
                .units
                .get(id)
                .is_some_and(|tracked| !tracked.is_empty());
            companion.gone_since = (!is_there).then(|| companion.gone_since.unwrap_or(now));
            companion
                .gone_since
                .is_none_or(|since| now - since < KEPT_WHEN_GONE)
        });
    }

    /// The escort of `unit`, which is committed together with `twins`.
    pub fn escort(&self, unit: &Unit, twins: &[Unit], tracker: &Tracker) -> Escort {
        let mut escort = Escort::default();
        for (id, companion) in self.0.iter().filter(|(id, _)| **id != unit.id) {
            let held =
                |entry: &Entry| (entry.path.clone(), Carried::Held(id.clone(), entry.clone()));
            escort.carried.extend(companion.entries.iter().map(held));
        }
        for (path, pointer) in &tracker.pointers {
            let is_there = tracker.survey.pointers.contains(path);
            let aimed = if self
                .0
                .values()
                .any(|companion| pointer.names(&companion.unit))
            {
                Some(pointer.clone())
            } else if pointer.is_best() {
                let mut units = tracker.units.values();
                let best =
                    units.find(|best| pointer.names(&best.unit) && best.phase() != Phase::Saving);
                let best = best
                    .map(|best| &best.unit)
                    .or(pointer.names(unit).then_some(unit));
                escort.best = best
                    .map(|best| best.name.clone())
                    .filter(|best| *best != unit.name);
                best.filter(|_| is_there).map(|_| pointer.clone())
            } else {
                let parts = || [unit].into_iter().chain(twins);
                let named = parts().filter(|part| pointer.names(part));
                named.chain(parts()).find_map(|part| pointer.aimed_at(part))
            };
            // A link may have given way to a file of its name.
            let is_replaced = escort.carried.contains_key(path) || unit.members.contains(path);
            if let Some(aimed) = aimed.filter(|_| !is_replaced) {
                escort
                    .carried
                    .insert(path.clone(), Carried::Pointer(aimed.text.clone()));
                escort.pointers.insert(path.clone(), aimed);
            }
        }
        escort
    }

    /// Puts those of `escort`'s paths into `hold` that are not in `already`, or differ there.
    pub fn place(
        &self,
        escort: &Escort,
        already: &BTreeMap<Key, Carried>,
        hold: &Hold,
    ) -> Result<Vec<Entry>> {
        let carried = escort.carried.iter();
        let new = carried.filter(|(path, carried)| already.get(*path) != Some(*carried));
        new.map(|(path, carried)| match carried {
            Carried::Held(id, entry) => hold.share(&self.0[id].hold, entry),
            Carried::Pointer(_) => hold.write(&escort.pointers[path]),
        })
        .collect()
    }
}
