//! Applies a retention policy to a store.

use std::collections::BTreeSet;

use ckptsync_core::{Error, ErrorKind, Result};

use crate::catalog::View;
use crate::paths::Record;
use crate::retention::{self, KeepReason, Policy, Score};
use crate::{Catalog, Checkpoint, Store};

/// What a prune does with one checkpoint.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PruneDecision {
    /// The checkpoint.
    pub checkpoint: Checkpoint,
    /// Why it is kept, or `None` if it is removed.
    pub kept: Option<KeepReason>,
}

/// The decisions, oldest first, and the listing that they were made on.
pub(crate) struct Decisions {
    pub(crate) list: Vec<PruneDecision>,
    pub(crate) view: View,
}

impl Store {
    /// What [`Self::prune`] would do, oldest first.
    pub async fn plan_prune(&self, policy: &Policy) -> Result<Vec<PruneDecision>> {
        Ok(self.decide(self.catalog().await?, policy)?.list)
    }

    /// Removes what `policy` does not keep, and collects leftovers. It may run beside a writer.
    pub async fn prune(&self, policy: &Policy) -> Result<Vec<PruneDecision>> {
        if !self.can_remove() {
            let message = format!(
                "cannot prune {}: its backend cannot delete",
                self.location()
            );
            return Err(Error::new(ErrorKind::Unsupported, message)
                .with_hint("give it a `delete` template"));
        }
        let decisions = self.decide(self.catalog().await?, policy)?;
        self.collect(&decisions, &BTreeSet::new(), None).await?;
        Ok(decisions.list)
    }

    pub(crate) fn decide(&self, mut catalog: Catalog, policy: &Policy) -> Result<Decisions> {
        // We cannot tell what an unreadable manifest needs, or how it ranks.
        if let Some(error) = catalog.unreadable.pop() {
            return Err(error.context("nothing is removed"));
        }
        let mut records = catalog.view.records.iter();
        if let Some(guard) = records.find(|record| matches!(record, Record::Guard(_))) {
            let guard = self.location().join(&guard.key());
            let message = format!("nothing is removed: a later version has set {guard}");
            return Err(Error::new(ErrorKind::TooNew, message).with_hint("upgrade ckptsync"));
        }
        let Catalog {
            checkpoints, view, ..
        } = catalog;
        if let Some(score) = &policy.best {
            self.warn_of_missing(score, &checkpoints);
        }
        // One that may yet become void must not stand in for an older one.
        let is_certain = |checkpoint: &Checkpoint| view.is_certain(checkpoint.version);
        let certain = checkpoints
            .iter()
            .filter(|checkpoint| is_certain(checkpoint));
        let candidates: Vec<_> = certain.map(Checkpoint::candidate).collect();
        let mut reasons = retention::plan(policy, &candidates).into_iter();
        let decide = |checkpoint: Checkpoint| PruneDecision {
            kept: if is_certain(&checkpoint) {
                reasons.next().flatten()
            } else {
                Some(KeepReason::Unsettled)
            },
            checkpoint,
        };
        let list = checkpoints.into_iter().map(decide).collect();
        Ok(Decisions { list, view })
    }

    /// Keeps the best of each score that earlier commits were ranked by. A writer prunes unattended,
    /// so a `--best` that was mistyped or forgotten on a new machine must not cost that checkpoint.
    pub(crate) fn spare_former_bests(&self, decisions: &mut [PruneDecision], policy: &Policy) {
        let checkpoints: Vec<_> = decisions.iter().map(|it| &it.checkpoint).collect();
        for (index, score) in former_bests(&checkpoints, policy) {
            let PruneDecision { checkpoint, kept } = &mut decisions[index];
            if kept.is_none() && self.first_mention(format!("former best {}", checkpoint.id)) {
                tracing::warn!(
                    "{} is kept too, as the best of an earlier run with --best {score}; pass that \
                     again, or remove it with `ckptsync prune`",
                    checkpoint.name
                );
            }
            kept.get_or_insert(KeepReason::Best);
        }
    }

    fn warn_of_missing(&self, score: &Score, checkpoints: &[Checkpoint]) {
        let lacking: Vec<&Checkpoint> = checkpoints
            .iter()
            .filter(|checkpoint| score.value(&checkpoint.metrics).is_none())
            .filter(|checkpoint| self.first_mention(format!("score of {}", checkpoint.id)))
            .collect();
        let subject = match lacking.as_slice() {
            [] => return,
            [only] => format!("{} ranks", only.name),
            [others @ .., last] => format!("{} and {} more rank", last.name, others.len()),
        };
        tracing::warn!(
            "{subject} last for --best: {} is missing or NaN ({})",
            score.metric(),
            metrics_found(checkpoints)
        );
    }
}

/// For each score other than `policy`'s, the index of the best that was committed under it.
fn former_bests(checkpoints: &[&Checkpoint], policy: &Policy) -> Vec<(usize, Score)> {
    let mut bests: Vec<(usize, Score)> = Vec::new();
    for (index, checkpoint) in checkpoints.iter().enumerate() {
        let Checkpoint {
            metrics,
            score: Some(score),
            damaged: false,
            ..
        } = checkpoint
        else {
            continue;
        };
        if policy.best.as_ref() == Some(score) || score.value(metrics).is_none() {
            continue;
        }
        match bests.iter_mut().find(|(_, other)| other == score) {
            None => bests.push((index, score.clone())),
            Some((best, _)) if score.compare(metrics, &checkpoints[*best].metrics).is_ge() => {
                *best = index
            }
            Some(_) => {}
        }
    }
    bests
}

pub(crate) fn metrics_found(checkpoints: &[Checkpoint]) -> String {
    let names = checkpoints
        .iter()
        .flat_map(|checkpoint| checkpoint.metrics.keys());
    let names: Vec<&str> = names
        .map(String::as_str)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    if names.is_empty() {
        "the store has no metrics".to_owned()
    } else {
        format!("metrics found in the store: {}", names.join(", "))
    }
}
