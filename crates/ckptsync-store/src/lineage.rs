//! How a checkpoint relates to the others in its store: which it supersedes, and which it needs.

use std::collections::{BTreeMap, HashMap, HashSet};

use ckptsync_core::Key;
use ckptsync_tree::path_and_parents;
use serde::{Deserialize, Serialize};

use crate::id::{CheckpointId, Version};

/// What the writer knew about a checkpoint's place among the others. Every field is optional, and a
/// store in which no checkpoint has any is one series.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    /// The series of each of its parts, the main one first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub series: Vec<String>,
    /// The folder of its trial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<Key>,
    /// The path to resume from, if that is not its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<Key>,
    /// What showed that the save had finished, as one word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
    /// The earlier checkpoints of its main series that a restore needs too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<IdRange>,
    /// The checkpoint that it repeats, if a rollback made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<RolledBackTo>,
}

/// The checkpoint that a rollback went back to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolledBackTo(pub(crate) Version);

impl RolledBackTo {
    /// Its id.
    pub fn id(self) -> CheckpointId {
        self.0.id
    }
}

/// Consecutive checkpoints of one series. A list of ids would grow with every save of a trainer
/// that never deletes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdRange {
    first: Version,
    last: Version,
    /// How many there were, so that a restore notices if one is lost.
    count: usize,
}

impl IdRange {
    /// The ranges that cover the needed ones among a series' checkpoints, which come oldest first.
    pub fn covering(series: impl IntoIterator<Item = (CheckpointId, bool)>) -> Vec<Self> {
        let series: Vec<_> = series.into_iter().collect();
        let runs = series.chunk_by(|a, b| a.1 == b.1).filter(|run| run[0].1);
        let range = |run: &[(CheckpointId, bool)]| Self {
            first: Version::first(run[0].0),
            last: Version::first(run[run.len() - 1].0),
            count: run.len(),
        };
        runs.map(range).collect()
    }

    /// Makes it cover copies of its checkpoints too, whose ids have other random parts.
    pub(crate) fn cover_copies(&mut self) {
        (self.first.id.suffix, self.last.id.suffix) = (0, u32::MAX);
    }
}

impl Lineage {
    /// The evidence of a save that no name identified, and that was found by what changed.
    pub const INFERRED: &str = "inferred";

    /// The evidence of an inferred save that may just as well be an input, such as a cached data set.
    pub const TENTATIVE: &str = "tentative";

    /// For a checkpoint that no writer has described.
    pub const NONE: &Self = &Self {
        series: Vec::new(),
        trial: None,
        resume: None,
        evidence: None,
        needs: Vec::new(),
        rollback: None,
    };

    /// See [`Self::INFERRED`].
    pub fn is_inferred(&self) -> bool {
        self.evidence.as_deref() == Some(Self::INFERRED) || self.is_tentative()
    }

    /// See [`Self::TENTATIVE`].
    pub fn is_tentative(&self) -> bool {
        self.evidence.as_deref() == Some(Self::TENTATIVE)
    }

    /// Makes a tentative save one to resume from, because a user has chosen it.
    pub(crate) fn confirm(&mut self) {
        if self.is_tentative() {
            self.evidence = Some(Self::INFERRED.to_owned());
        }
    }

    /// Whether a restore of this checkpoint needs `other`, which has the id `id`.
    pub fn refers_to(&self, id: CheckpointId, other: &Self) -> bool {
        let mut ranges = self.needs.iter();
        ranges.any(|range| (range.first.id..=range.last.id).contains(&id))
            && other.series.first() == self.series.first()
    }

    pub(crate) fn needed_count(&self) -> usize {
        let counts = self.needs.iter().map(|range| range.count);
        counts.fold(0, usize::saturating_add)
    }
}

/// Checkpoints of which the newest supersedes the rest.
#[derive(Debug, Default)]
pub struct Series {
    /// Their indices, oldest first.
    pub members: Vec<usize>,
    /// Whether it is the main series of any of them, and does not merely accompany another.
    pub is_main: bool,
}

/// The trial of each checkpoint, given by its name and its lineage. It is empty for DIR itself.
///
/// A folder may turn out to be a trial only when a second one appears beside it, so the folders
/// beside a recorded trial count too.
pub fn trials_of<'a>(checkpoints: &[(&'a str, &'a Lineage)]) -> Vec<&'a str> {
    let parent = |path: &'a str| path.rsplit_once('/').map_or("", |(parent, _)| parent);
    let recorded = |lineage: &'a Lineage| lineage.trial.as_ref().map(Key::as_str);
    let trials = checkpoints.iter().filter_map(|(_, it)| recorded(it));
    let parents: HashSet<&str> = trials.map(parent).collect();
    let trial = |&(name, lineage): &(&'a str, &'a Lineage)| {
        let mut folders = path_and_parents(name).skip(1);
        recorded(lineage).or_else(|| folders.find(|folder| parents.contains(parent(folder))))
    };
    let trials = checkpoints.iter().map(trial);
    trials.map(Option::unwrap_or_default).collect()
}

/// Sorts checkpoints, which come oldest first, into their series. One with several parts is in
/// several.
///
/// A checkpoint that names none is from `save`, from version 0.1.0, or has a fixed name. It joins
/// the next series of its trial, or else the one before it.
pub fn series_of(checkpoints: &[(&str, &Lineage)]) -> Vec<Series> {
    let trials = trials_of(checkpoints);
    // A later checkpoint does not supersede an inferred one, whose files may be needed for ever.
    let joinable = |index: usize| {
        let (_, lineage) = checkpoints[index];
        lineage.series.first().filter(|_| !lineage.is_inferred())
    };
    let mut nearest: HashMap<&str, &str> = HashMap::new();
    for (index, trial) in trials.iter().enumerate() {
        nearest.extend(joinable(index).map(|name| (*trial, name.as_str())));
    }
    let mut all: BTreeMap<(&str, &str), Series> = BTreeMap::new();
    for (index, (_, lineage)) in checkpoints.iter().enumerate().rev() {
        let trial = trials[index];
        nearest.extend(joinable(index).map(|name| (trial, name.as_str())));
        let joined = lineage.series.is_empty().then(|| match nearest.get(trial) {
            Some(name) => (*name, ""),
            None => ("", trial),
        });
        let own = lineage.series.iter().map(|name| (name.as_str(), ""));
        for (place, key) in own.chain(joined).enumerate() {
            let series = all.entry(key).or_default();
            series.is_main |= place == 0;
            if series.members.last() != Some(&index) {
                series.members.push(index);
            }
        }
    }
    let mut all: Vec<Series> = all.into_values().collect();
    all.iter_mut().for_each(|series| series.members.reverse());
    all
}
