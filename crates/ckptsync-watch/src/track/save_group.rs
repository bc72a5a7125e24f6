//! A save group is a set of units from different series that make up one save, such as
//! `actor/step_20.pt` and `critic/step_20.pt`. They are recognised by finishing one after the other
//! with the same step.

use std::collections::{BTreeMap, HashSet};

use ckptsync_core::Key;

use crate::recognise::frameworks::is_self_contained;
use crate::recognise::{Unit, names, patterns, position};

#[derive(Default)]
pub(super) struct SaveGroup {
    /// The units of the save that finished last.
    pub last_save: Vec<Unit>,
    /// The series that wait for one another, each with the name of one of its units.
    pub awaited: BTreeMap<String, Key>,
    /// The series that have missed a save, and are not waited for again.
    pub irregular: HashSet<String>,
}

impl SaveGroup {
    pub fn is_awaited(&self, unit: &Unit) -> bool {
        !self.awaited.is_empty() && self.awaited.contains_key(&unit.series())
    }

    /// The series that `unit` waits for.
    pub fn others(&self, unit: &Unit) -> Vec<(String, Key)> {
        let mut others = self.awaited.clone();
        match others.remove(&unit.series()) {
            Some(_) => others.into_iter().collect(),
            None => Vec::new(),
        }
    }
}

/// Whether two units may be members of the same save group.
pub(super) fn are_one_save(one: &Unit, other: &Unit) -> bool {
    // Each of Lightning's files is a whole checkpoint, with scores of its own.
    let is_standalone = |unit: &Unit| {
        is_self_contained(&unit.name)
            && patterns::matches_any(&["*=*", "*-v#.*"], unit.name.as_str())
    };
    let run = |unit: &Unit| {
        let folder = unit.name.parent().unwrap_or_default();
        let runs = folder
            .as_str()
            .split('/')
            .filter(|name| names::suggests_run(name));
        runs.collect::<Vec<_>>().join("/")
    };
    let count_alike = |step| position::is_further((&one.name, step), (&other.name, step)).is_some();
    one.step == other.step
        && one.series() != other.series()
        && one.step.is_some_and(count_alike)
        && run(one) == run(other)
        && !is_standalone(one)
        && !is_standalone(other)
}

/// Whether it is a result such as `samples/step_20.pt`, which is stored with its step but is not
/// needed to resume.
pub(super) fn is_result(unit: &Unit) -> bool {
    let folder = unit.name.parent().unwrap_or_default();
    names::suggests_results(folder.name()) || names::suggests_results(unit.name.name())
}

/// Whether it is saved only at some steps, judging by the word `best` or a score in its path.
pub(crate) fn is_occasional(unit: &Unit) -> bool {
    let path = unit.name.as_str();
    names::fixed_word(path) == Some("best") || patterns::matches("*?.?*", unit.name.name())
}
