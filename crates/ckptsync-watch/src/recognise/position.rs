//! Where a checkpoint stands in its series, going by the numbers in its path.

use std::collections::HashMap;

use ckptsync_core::Key;

use super::names::{DATES, STEP_WORDS, folder_step, is_weights, mask_numbers, ranked_step, tokens};
use super::patterns::matches_any;
use crate::formats::stem;

/// Words whose number tells the files of one checkpoint apart.
const PART_WORDS: &[&str] = &[
    "rank", "shard", "part", "of", "data", "layer", "expert", "gpu", "worker", "node", "proc", "dp",
];
/// A number that no word explains is a counter from here up. Below, it may be a rank.
const MOST_RANKS: u64 = 100;
/// Ranks go up by one, and saves nearly always by a multiple of this.
const ROUND: u64 = 5;

/// A step alone may come again, as in `epoch_2_step_100` and `epoch_2/step_100`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Position {
    epoch: Option<u64>,
    step: u64,
    /// The other numbers that move on, such as a batch or the time. Ranks and metrics do not.
    counters: Vec<u64>,
}

/// A number in a name that is neither its step, nor explained as a rank or a metric.
enum Number {
    Epoch(u64),
    Counter(u64),
    /// A small one after the step: the 10 of `ckpt_1_10.pt`, or the 3 of `model_40_3.pt`.
    RankOrCounter(u64),
}

fn other_numbers(name: &str, step: u64) -> Vec<Number> {
    let is_dated = matches_any(DATES, name);
    let (mut numbers, mut has_passed_step) = (Vec::new(), false);
    // The 5 of `.h5` counts nothing.
    let words = tokens(if is_weights(name) { stem(name) } else { name });
    for pair in words.windows(2) {
        let (word, token) = (&pair[0], &pair[1]);
        let Ok(number) = token.text.parse::<u64>() else {
            continue;
        };
        let is_fraction = word.text.parse::<u64>().is_ok() && word.rest.starts_with('.');
        let is_counted =
            word.is_any(&["batch"]) || [0, 2].iter().any(|group| word.is_any(STEP_WORDS[*group]));
        let may_count = !is_fraction && !token.is_part_of_more() && !word.is_any(PART_WORDS);
        if word.is_any(STEP_WORDS[1]) && !counts_epochs(name) {
            numbers.push(Number::Epoch(number));
        } else if number == step && !has_passed_step {
            has_passed_step = true;
        } else if is_counted || (may_count && (is_dated || number >= MOST_RANKS)) {
            numbers.push(Number::Counter(number));
        } else if may_count && has_passed_step {
            numbers.push(Number::RankOrCounter(number));
        }
    }
    numbers
}

impl Position {
    pub fn of(path: &Key, step: u64) -> Self {
        Self::among(path, step, false)
    }

    /// With `are_ranks`, as [`are_ranks_guessed`] tells it, no small number is taken for a counter.
    pub fn among(path: &Key, step: u64, are_ranks: bool) -> Self {
        let folder = path.parent().filter(|_| !counts_epochs(path.name()));
        let mut epoch = folder.and_then(|folder| epoch_of_folder(folder.name()));
        let mut counters = Vec::new();
        for number in other_numbers(path.name(), step) {
            match number {
                Number::Epoch(number) => epoch = Some(number),
                Number::Counter(number) => counters.push(number),
                // 0 is left out, so that rank 0 keeps its place when the others come.
                Number::RankOrCounter(number) => {
                    let is_counter = !are_ranks && number > 0 && number % ROUND == 0;
                    counters.extend(is_counter.then_some(number));
                }
            }
        }
        Self {
            epoch,
            step,
            counters,
        }
    }

    pub fn step(&self) -> u64 {
        self.step
    }

    /// Whether nothing but a step is known of one of the two, or all is the same.
    pub fn may_be(&self, other: &Self) -> bool {
        let is_bare = |it: &Self| it.epoch.is_none() && it.counters.is_empty();
        self == other || is_bare(self) || is_bare(other)
    }
}

/// Whether files of one step differ in a small number that is not round, as ranks would.
pub(crate) fn are_ranks_guessed<'a>(files: impl IntoIterator<Item = &'a Key>, step: u64) -> bool {
    let mut by_masked_name = HashMap::new();
    files.into_iter().any(|file| {
        let numbers = other_numbers(file.name(), step).into_iter();
        let uneven: Vec<_> = numbers
            .filter_map(|number| match number {
                Number::RankOrCounter(number) if number % ROUND != 0 => Some(number),
                _ => None,
            })
            .collect();
        *by_masked_name
            .entry(mask_numbers(file.name()))
            .or_insert_with(|| uneven.clone())
            != uneven
    })
}

fn counts_epochs(name: &str) -> bool {
    ranked_step(name).is_some_and(|(rank, _)| rank == 1)
}

/// 3 for a folder called `epoch_3`.
pub(crate) fn epoch_of_folder(name: &str) -> Option<u64> {
    folder_step(name).filter(|_| counts_epochs(name))
}

/// Whether one path and step come after another. `None` if only one of them counts epochs.
pub(crate) fn is_further(one: (&Key, u64), other: (&Key, u64)) -> Option<bool> {
    let (ours, theirs) = (Position::of(one.0, one.1), Position::of(other.0, other.1));
    let is_further = match ours.may_be(&theirs) {
        true => ours.step > theirs.step,
        false => ours > theirs,
    };
    (counts_epochs(one.0.name()) == counts_epochs(other.0.name())).then_some(is_further)
}
