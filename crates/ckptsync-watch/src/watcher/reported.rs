//! What the watcher remembers of a checkpoint that it may have to revise.

use std::collections::{BTreeMap, BTreeSet};

use ckptsync_core::Key;

use crate::hold::{CompanionEntry, HeldCompanions};
use crate::recognise::{Scores, Unit, scores_of};
use crate::track::{Phase, Serial, Tracker};

/// A checkpoint that was reported, and the companions that were reported with it.
pub(super) struct Reported {
    pub serial: Serial,
    pub unit: Unit,
    /// The other units of the same save.
    pub group_members: Vec<Unit>,
    pub has_weights: bool,
    /// When the last of its own files was written.
    pub mtime_ns: i64,
    pub scores: Scores,
    pub companions: BTreeMap<Key, CompanionEntry>,
    /// The paths and sizes of the companions that an earlier run stored with it, until we hold them.
    pub unheld: BTreeMap<Key, u64>,
    /// Companions and pointers that the trainer has deleted, and that its commit still has.
    pub deleted: BTreeSet<Key>,
}

impl Reported {
    /// The record for the store's newest checkpoint, `name`. Returns `None` if that is not in DIR.
    pub fn of_stored(name: &Key, tracker: &mut Tracker) -> Option<Self> {
        let mut units = tracker.units.values_mut();
        let known =
            units.find(|tracked| tracked.unit.name == *name || tracked.unit.members.contains(name));
        let (unit, has_weights, mtime_ns) = match known {
            Some(tracked) => {
                tracked.finished.as_mut()?.serial = Some(Serial::STORED);
                let unit = Unit {
                    name: name.clone(),
                    ..tracked.unit.clone()
                };
                (unit, tracked.has_weights(), tracked.mtime_ns())
            }
            // `ckptsync save` can commit a name that we do not recognise. The run resumes from it,
            // and it counts as a companion so that the next save of any kind supersedes it.
            None => {
                let is_folder = tracker.dir.join(name).metadata().ok()?.is_dir();
                (
                    Unit {
                        is_companion: true,
                        ..Unit::single(name, None, is_folder)
                    },
                    false,
                    i64::MIN,
                )
            }
        };
        let mut group_members = tracker.last_save().to_vec();
        match group_members.iter().position(|part| part.id == unit.id) {
            Some(own) => drop(group_members.remove(own)),
            None => group_members.clear(),
        }
        for member in &group_members {
            tracker.units.get_mut(&member.id)?.finished.as_mut()?.serial = Some(Serial::STORED);
        }
        let unheld = tracker.units.values().filter(|tracked| {
            tracked.unit.is_companion
                && tracked.phase() == Phase::Settled
                && tracked.serial().is_none()
        });
        let unheld = unheld.flat_map(|tracked| tracked.entries.iter());
        Some(Self {
            unheld: unheld.map(|it| (it.path.clone(), it.stamp.size)).collect(),
            deleted: BTreeSet::new(),
            serial: Serial::STORED,
            scores: scores_of(&unit, &tracker.dir),
            companions: HeldCompanions::default()
                .set_for(&unit, &group_members, tracker)
                .entries,
            unit,
            group_members,
            has_weights,
            mtime_ns,
        })
    }
}
