//! Decides which rows of a log belong to a checkpoint, by their step or epoch.

use std::collections::BTreeMap;

use super::{Metrics, Source, name};

const STEP: &[&str] = &["step", "global_step", "steps", "iteration", "iter"];
const EPOCH: &[&str] = &["epoch", "ep"];

/// Where a checkpoint stands. Counters are floats because logs have epochs such as 2.5.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub step: Option<f64>,
    pub epoch: Option<f64>,
    /// The number in a name such as `checkpoint-3`, which does not say what it counts.
    number: Option<f64>,
    is_newest: bool,
}

pub(super) fn is_counter(name: &str) -> bool {
    is_any(name, STEP) || is_any(name, EPOCH)
}

/// Whether a step or an epoch follows its word with nothing between them, as in `epoch3`.
pub(super) fn has_unseparated_counter(name: &str) -> bool {
    let starts = name.match_indices(|any: char| any.is_ascii_digit());
    let mut words =
        starts.filter_map(|(start, _)| name[..start].rsplit(name::is_not_a_letter).next());
    words.any(is_counter)
}

fn is_any(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| name.eq_ignore_ascii_case(word))
}

fn field(row: &Metrics, words: &[&str]) -> Option<f64> {
    let mut fields = row.iter();
    fields.find_map(|(name, value)| is_any(name, words).then_some(*value))
}

pub(super) fn epoch_of(row: &Metrics) -> Option<f64> {
    field(row, EPOCH)
}

impl Position {
    pub fn of(source: &Source) -> Self {
        let pairs = name::pairs(source.name.as_str()).into_iter().collect();
        let last = source.name.name();
        let counter = |words: &[&str]| {
            let mut mentions = words.iter().flat_map(|word| name::mentions(last, word));
            field(&pairs, words).or_else(|| Some(mentions.next()?.value.abs()))
        };
        // timm's `recovery-3-100` is from the middle of an epoch, and has no row.
        let numbers = last.split(|any: char| !any.is_ascii_digit());
        let has_one_number = numbers.filter(|run| !run.is_empty()).count() == 1;
        let (step, epoch) = (counter(STEP), counter(EPOCH));
        let is_bare = has_one_number && step.or(epoch).is_none();
        Self {
            step,
            epoch,
            number: source.step.filter(|_| is_bare).map(|step| step as f64),
            is_newest: source.is_newest,
        }
    }

    /// Adds what the checkpoint's own files say.
    pub fn learn(&mut self, step: Option<u64>, epoch: Option<f64>) {
        self.step = step.map(|step| step as f64).or(self.step);
        self.epoch = epoch.or(self.epoch);
    }

    /// The metrics in the rows at this position. A resumed run may log a step again, so later rows
    /// win.
    pub fn select(&self, rows: &[Metrics]) -> Metrics {
        let here = self.labelled(rows);
        let (mut metrics, mut seen_at) = (Metrics::new(), BTreeMap::new());
        for row in rows.iter().filter(|row| here.agrees_with(row)) {
            let step = field(row, STEP);
            for (name, value) in row {
                // If an epoch has a metric at several steps, any of them may be the checkpoint's.
                if *seen_at.entry(name).or_insert(step) == step && !is_any(name, STEP) {
                    metrics.insert(name.clone(), *value);
                } else {
                    metrics.remove(name);
                }
            }
        }
        metrics
    }

    /// Settles whether a bare number is a step or an epoch, if the rows leave only one choice.
    fn labelled(mut self, rows: &[Metrics]) -> Self {
        if self.number.is_none() || self.step.or(self.epoch).is_some() {
            return self;
        }
        let with_number = |words| {
            rows.iter()
                .filter(move |row| field(row, words) == self.number)
        };
        let has_steps = rows.iter().any(|row| field(row, STEP).is_some());
        if with_number(STEP).next().is_none() {
            // Otherwise it may be a step that was not logged, from long before that epoch.
            self.epoch = self.number.filter(|_| !has_steps || self.is_newest);
        } else if with_number(EPOCH).all(|row| field(row, STEP) == self.number) {
            self.step = self.number;
        }
        self
    }

    fn agrees_with(&self, row: &Metrics) -> bool {
        let counters = [(self.step, STEP), (self.epoch, EPOCH)].into_iter();
        let comparisons = counters.filter_map(|(own, words)| Some(own? == field(row, words)?));
        comparisons.reduce(|all, next| all && next) == Some(true)
    }
}
