//! What the watcher remembers of a checkpoint that it may have to revise.

use std::collections::BTreeMap;

use ckptsync_core::Key;

use crate::hold::{Carried, Companions};
use crate::recognise::{Scores, Unit, scores_of};
use crate::track::{Serial, Tracker};

/// A checkpoint that was reported, and what went with it.
pub(super) struct Head {
    pub serial: Serial,
    pub unit: Unit,
    /// The other units of the same save.
    pub twins: Vec<Unit>,
    pub has_weights: bool,
    /// When the last of its own files was written.
    pub mtime_ns: i64,
    pub scores: Scores,
    pub carried: BTreeMap<Key, Carried>,
}

impl Head {
    /// `None` if the store's newest checkpoint, `name`, is not in DIR.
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
            // `save` commits under any name. It is resumed from, and gives way to whatever comes next.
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
        let mut twins = tracker.last_save().to_vec();
        match twins.iter().position(|part| part.id == unit.id) {
            Some(own) => drop(twins.remove(own)),
            None => twins.clear(),
        }
        for twin in &twins {
            tracker.units.get_mut(&twin.id)?.finished.as_mut()?.serial = Some(Serial::STORED);
        }
        Some(Self {
            serial: Serial::STORED,
            scores: scores_of(&unit, &tracker.dir),
            carried: Companions::default().escort(&unit, &twins, tracker).carried,
            unit,
            twins,
            has_weights,
            mtime_ns,
        })
    }
}
