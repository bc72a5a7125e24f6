//! Which checkpoints DIR needs in order to come back as it was.

use std::collections::{BTreeMap, HashSet};

use super::Checkpoint;
use crate::lineage::{Series, series_of, trials_of};

/// A checkpoint that no later one supersedes, or that such a checkpoint needs.
#[derive(Clone, Copy, Debug)]
pub struct Current<'a> {
    /// The checkpoint.
    pub checkpoint: &'a Checkpoint,
    /// The folder of its trial, which is empty for DIR itself.
    pub trial: &'a str,
    /// Whether it is the newest of that trial.
    pub is_newest: bool,
}

impl<'a> Current<'a> {
    /// The newest undamaged checkpoint of each series, what those name as their best, and what they
    /// need. They come oldest first, as `checkpoints` must.
    pub fn among(checkpoints: &'a [Checkpoint]) -> Vec<Self> {
        let trials = Self::trials(checkpoints);
        let newest_of = |series: Series| {
            let mut members = series.members.into_iter();
            members.rfind(|&index| !checkpoints[index].damaged)
        };
        let all = series_among(checkpoints.iter()).into_iter();
        let mut newest: Vec<usize> = all.filter_map(newest_of).collect();
        newest.sort_unstable();
        let (mut chosen, mut seen_trials) = (BTreeMap::new(), HashSet::new());
        for index in newest.into_iter().rev() {
            let (earlier, own) = (&checkpoints[..index], &checkpoints[index]);
            *chosen.entry(index).or_default() |= seen_trials.insert(trials[index]);
            let best = (own.best.as_ref())
                .and_then(|best| earlier.iter().rposition(|it| it.name == *best));
            let is_needed = |&other: &usize| {
                let other = &earlier[other];
                own.lineage.refers_to(other.id, &other.lineage)
            };
            for other in (0..index).filter(is_needed).chain(best) {
                chosen.entry(other).or_insert(false);
            }
        }
        let current = |(index, is_newest): (usize, bool)| Self {
            checkpoint: &checkpoints[index],
            trial: trials[index],
            is_newest,
        };
        chosen.into_iter().map(current).collect()
    }

    /// The trial of each of `checkpoints`.
    pub fn trials(checkpoints: &[Checkpoint]) -> Vec<&str> {
        let described = checkpoints.iter().map(|it| (it.name.as_str(), &it.lineage));
        trials_of(&described.collect::<Vec<_>>())
    }
}

pub(crate) fn series_among<'a>(checkpoints: impl Iterator<Item = &'a Checkpoint>) -> Vec<Series> {
    let described = checkpoints.map(|it| (it.name.as_str(), &it.lineage));
    series_of(&described.collect::<Vec<_>>())
}
