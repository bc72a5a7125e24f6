//! The last save of a trial, which shows what the next one should have.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::recognise::{Unit, names, patterns};

#[derive(Default)]
pub(super) struct LastSave {
    /// Its numbered units, such as `actor/step_20.pt` and `critic/step_20.pt`.
    pub parts: Vec<Unit>,
    /// When the last of them was written.
    pub mtime_ns: i64,
    /// The sequences that every save has had, each with one of its units.
    pub regular: BTreeMap<String, Unit>,
    /// The masked names of the loose files that have carried the step of more than one save.
    pub regular_files: BTreeSet<String>,
    /// The sequences and masked names that have missed a save, and are not waited for again.
    pub irregular: HashSet<String>,
}

/// Whether it is saved only at some steps, judging by a score or a word such as `best` or `samples`.
pub(super) fn is_occasional(unit: &Unit) -> bool {
    let (name, folder) = (unit.name.name(), unit.name.parent().unwrap_or_default());
    let has_score = patterns::matches("*?.?*", name) && !names::says_latest(name);
    has_score
        || names::fixed_word(unit.name.as_str()) == Some("best")
        || names::suggests_results(folder.name())
        || names::suggests_results(name)
}
