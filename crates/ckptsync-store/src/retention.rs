//! Which checkpoints a policy keeps, as a pure function.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::num::{NonZeroU64, NonZeroUsize};
use std::str::FromStr;

use ckptsync_core::{Error, ErrorKind, Result};

use crate::lineage::RolledBackTo;
use crate::lineage::{Series, series_of};
use crate::{CheckpointId, Lineage, Metrics};

/// What to keep of each series. The default keeps everything.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Keep this many of the newest checkpoints. With `best`, keep this many of the best instead,
    /// and also the newest one.
    pub keep: Option<NonZeroUsize>,
    /// The score that ranks checkpoints.
    pub best: Option<Score>,
    /// Also keep each checkpoint whose step is a multiple of this.
    pub keep_every: Option<NonZeroU64>,
}

/// A metric and its direction: `accuracy` (higher wins) or `min-eval_loss` (lower wins).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Score {
    metric: String,
    lower_wins: bool,
}

impl Score {
    /// The metric's name.
    pub fn metric(&self) -> &str {
        &self.metric
    }

    /// The metric's value, unless it is missing or NaN.
    pub fn value(&self, metrics: &Metrics) -> Option<f64> {
        metrics
            .get(&self.metric)
            .copied()
            .filter(|value| !value.is_nan())
    }

    /// `Greater` if `a` is better. Having no value is worst.
    pub fn compare(&self, a: &Metrics, b: &Metrics) -> Ordering {
        let merit = |metrics| {
            self.value(metrics)
                .map(|value| if self.lower_wins { -value } else { value })
        };
        merit(a).partial_cmp(&merit(b)).unwrap_or(Ordering::Equal)
    }

    /// The best of the `items` that have a value. The later one wins a tie.
    pub(crate) fn best_of<'a, T>(
        &self,
        items: impl Iterator<Item = &'a T>,
        metrics: impl Fn(&T) -> &Metrics,
    ) -> Option<&'a T> {
        let valued = items.filter(|it| self.value(metrics(it)).is_some());
        valued.max_by(|a, b| self.compare(metrics(a), metrics(b)))
    }
}

impl FromStr for Score {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.strip_prefix("min-");
        let metric = lower.or_else(|| text.strip_prefix("max-")).unwrap_or(text);
        if metric.is_empty() {
            let message = "a score must name a metric, as in `accuracy` or `min-eval_loss`";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(Self {
            metric: metric.to_owned(),
            lower_wins: lower.is_some(),
        })
    }
}

/// The shortest text that parses to this score.
impl fmt::Display for Score {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_prefix = self.metric.starts_with("min-") || self.metric.starts_with("max-");
        let direction = match (self.lower_wins, has_prefix) {
            (true, _) => "min-",
            (false, true) => "max-",
            (false, false) => "",
        };
        write!(formatter, "{direction}{}", self.metric)
    }
}

/// What retention knows of a checkpoint.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    /// Its id, once it is committed.
    pub id: Option<CheckpointId>,
    /// Its place among the others.
    pub lineage: &'a Lineage,
    /// Its path in DIR.
    pub name: &'a str,
    /// Its step.
    pub step: Option<u64>,
    /// Its metrics.
    pub metrics: &'a Metrics,
    /// The name of the checkpoint that it names as its best.
    pub best: Option<&'a str>,
    /// It is known to be damaged.
    pub damaged: bool,
}

/// Why a checkpoint is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeepReason {
    /// It is the newest.
    Newest,
    /// It is among the best.
    Best,
    /// It is among the newest.
    Recent,
    /// The newest names it as its best.
    NamedBest,
    /// Its step is a multiple of `keep_every`.
    Milestone,
    /// It has the highest step, and a later checkpoint has a lower one.
    Furthest,
    /// The policy keeps everything.
    NoLimit,
    /// It is damaged, and would be kept if it were intact.
    Damaged,
    /// A writer is starting, and may not find it.
    Unsettled,
    /// A checkpoint that is kept cannot be restored without it.
    Needed,
    /// The next one was only inferred to be a whole save.
    Fallback,
    /// It is pinned.
    Pinned,
    /// A follower has not seen it yet.
    Awaited,
}

impl fmt::Display for KeepReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Newest => "the newest",
            Self::Best => "among the best",
            Self::Recent => "among the newest",
            Self::NamedBest => "the newest names it as its best",
            Self::Milestone => "its step is a multiple of --keep-every",
            Self::Furthest => "it has the highest step",
            Self::NoLimit => "there is no limit",
            Self::Damaged => "damaged, and not counted",
            Self::Unsettled => "a new writer is starting",
            Self::Needed => "a later one needs its files",
            Self::Fallback => "the newest may not be a whole save",
            Self::Pinned => "it is pinned",
            Self::Awaited => "it awaits its score",
        })
    }
}

/// For each candidate, oldest first, why it is kept, or `None` if it is to be removed.
pub fn plan(policy: &Policy, candidates: &[Candidate<'_>]) -> Vec<Option<KeepReason>> {
    let mut kept = vec![None; candidates.len()];
    let mut all = series(candidates);
    all.sort_by_key(|series| !series.is_main);
    for Series { members, is_main } in &all {
        // What accompanies the saves of another series, such as an export, does not add to their number.
        let choose = |among: &[usize]| match is_main {
            true => choose(policy, candidates, among),
            false => Vec::from_iter(among.last().map(|&index| (index, KeepReason::Needed))),
        };
        let mut whole = members.clone();
        whole.retain(|&index| !candidates[index].damaged);
        for (index, reason) in choose(&whole) {
            kept[index].get_or_insert(reason);
        }
        // A damaged checkpoint does not count towards the limit. It is kept for as long as an intact
        // one would be, because most of its files may be good.
        for (index, _) in choose(members) {
            if candidates[index].damaged {
                kept[index] = Some(KeepReason::Damaged);
            }
        }
    }
    keep_needed(candidates, &mut kept);
    kept
}

/// The series of `candidates`.
pub fn series(candidates: &[Candidate<'_>]) -> Vec<Series> {
    let described = candidates.iter().map(|it| (it.name, it.lineage));
    series_of(&described.collect::<Vec<_>>())
}

/// What a checkpoint needs is listed in full, so the needs of the needed ones do not count.
pub(crate) fn keep_needed(candidates: &[Candidate<'_>], kept: &mut [Option<KeepReason>]) {
    let lineages = candidates.iter().zip(&*kept).filter(|(_, it)| it.is_some());
    let lineages = lineages.map(|(candidate, _)| candidate.lineage);
    let needing: Vec<_> = lineages.filter(|it| !it.needs.is_empty()).collect();
    for (candidate, reason) in candidates.iter().zip(kept).filter(|(_, it)| it.is_none()) {
        let is_needed = |id| needing.iter().any(|it| it.refers_to(id, candidate.lineage));
        *reason = candidate
            .id
            .is_some_and(is_needed)
            .then_some(KeepReason::Needed);
    }
}

/// The reasons for keeping some of `among`, the most important first.
fn choose(
    policy: &Policy,
    candidates: &[Candidate<'_>],
    among: &[usize],
) -> Vec<(usize, KeepReason)> {
    let Some(&newest) = among.last() else {
        return Vec::new();
    };
    let mut chosen = vec![(newest, KeepReason::Newest)];
    let mut keep = |indices: &mut dyn Iterator<Item = &usize>, reason| {
        chosen.extend(indices.map(|&index| (index, reason)));
    };
    let Some(count) = policy.keep else {
        keep(&mut among.iter(), KeepReason::NoLimit);
        return chosen;
    };

    // A rollback stands for the checkpoint that it repeats, so that they take one place and not two.
    let mut originals = HashSet::new();
    let is_distinct = |index: &&usize| {
        let Candidate { id, lineage, .. } = candidates[**index];
        let original = lineage.rollback.map(RolledBackTo::id).or(id);
        original.is_none_or(|it| originals.insert(it))
    };
    let mut ranked = Vec::from_iter(among.iter().rev().filter(is_distinct).copied());
    ranked.reverse();
    if let Some(score) = &policy.best {
        // The sort is stable, so ties go to the newer.
        ranked.sort_by(|&a, &b| score.compare(candidates[a].metrics, candidates[b].metrics));
    }
    let reason = if policy.best.is_some() {
        KeepReason::Best
    } else {
        KeepReason::Recent
    };
    keep(&mut ranked.iter().rev().take(count.get()), reason);

    let named = among
        .iter()
        .rfind(|&&index| Some(candidates[index].name) == candidates[newest].best);
    keep(&mut named.into_iter(), KeepReason::NamedBest);

    let step = |index: &&usize| candidates[**index].step;
    let is_milestone = |index: &&usize| {
        step(index)
            .zip(policy.keep_every)
            .is_some_and(|(step, every)| step % every == 0)
    };
    keep(
        &mut among.iter().filter(is_milestone),
        KeepReason::Milestone,
    );

    // A checkpoint without a step does not show whether the steps went backwards.
    let last_step = among.iter().rev().find_map(|index| step(&index));
    // The steps before a rollback were given up on purpose.
    let is_rollback = |&index: &usize| candidates[index].lineage.rollback.is_some();
    let furthest = among[among.iter().rposition(is_rollback).unwrap_or(0)..]
        .iter()
        .max_by_key(step)
        .filter(|index| step(index) > last_step);
    keep(&mut furthest.into_iter(), KeepReason::Furthest);

    let is_guess = candidates[newest].lineage.is_inferred();
    let before = among.iter().nth_back(1).filter(|_| is_guess);
    keep(&mut before.into_iter(), KeepReason::Fallback);
    chosen
}
