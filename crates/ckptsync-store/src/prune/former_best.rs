//! A writer prunes unattended, so a `--best` that was mistyped or forgotten on a new machine must
//! not cost the checkpoint that an earlier run kept as its best.

use super::PruneDecision;
use crate::catalog::series_among;
use crate::retention::{KeepReason, Policy, Score};
use crate::{Checkpoint, Store};

impl Store {
    /// Also keeps the best checkpoint of each series by each score that an earlier commit recorded, other than the
    /// score in `policy`.
    pub(crate) fn keep_former_bests(&self, decisions: &mut [PruneDecision], policy: &Policy) {
        let mut scores = Vec::new();
        for score in decisions
            .iter()
            .filter_map(|it| it.checkpoint.score.as_ref())
        {
            if policy.best.as_ref() != Some(score) && !scores.contains(score) {
                scores.push(score.clone());
            }
        }
        let all = series_among(decisions.iter().map(|it| &it.checkpoint));
        let main = all.iter().filter(|series| series.is_main);
        for (series, score) in main.flat_map(|it| scores.iter().map(move |score| (it, score))) {
            let members: Vec<_> = series.members.iter().map(|&it| &decisions[it]).collect();
            for place in to_keep(&members, score).into_iter().flatten() {
                let index = series.members[place];
                let PruneDecision { checkpoint, kept } = &mut decisions[index];
                if kept.is_none() && self.is_first_warning(format!("former best {}", checkpoint.id))
                {
                    let now = policy.best.as_ref().map_or("none".into(), Score::to_string);
                    tracing::warn!(
                        "{} is kept too: an earlier run had --best {score}, and this one has {now}",
                        checkpoint.name
                    );
                }
                kept.get_or_insert(KeepReason::Best);
            }
        }
    }
}

/// The indices of two checkpoints to keep: the best that `score` has ranked, and one that records
/// `score` for the next prune. They are the same, unless the best was committed without that score.
fn to_keep(decisions: &[&PruneDecision], score: &Score) -> Option<[usize; 2]> {
    let checkpoints = decisions.iter().map(|it| &it.checkpoint);
    let names_it = |checkpoint: &Checkpoint| checkpoint.score.as_ref() == Some(score);
    let last = checkpoints.clone().rposition(names_it)?;
    let (best, checkpoint) = checkpoints
        .take(last + 1)
        .enumerate()
        .filter(|(index, _)| decisions[*index].kept != Some(KeepReason::Unsettled))
        .filter(|(_, it)| !it.damaged && score.value(&it.metrics).is_some())
        .max_by(|(_, a), (_, b)| score.compare(&a.metrics, &b.metrics))?;
    Some([best, if names_it(checkpoint) { best } else { last }])
}
