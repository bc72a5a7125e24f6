//! Where a checkpoint stands in its series, going by the numbers in its path.

use std::collections::HashMap;

use ckptsync_core::Key;

use super::names::{
    DATES, PART_WORDS, STEP_WORDS, folder_step, is_weights, mask_numbers, ranked_step, tokens,
};
use super::patterns::matches_any;
use crate::formats::stem;

/// A number with no word before it is a counter if it is at least this large. A smaller one may be
/// a rank.
const MOST_RANKS: u64 = 100;
/// Ranks go up by one, and saves nearly always by a multiple of this.
const ROUND: u64 = 5;

/// A checkpoint's place in its series. The step alone is not enough, because it may start again in
/// each epoch, as in `epoch_2_step_100` and `epoch_2/step_100`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Position {
    epoch: Option<u64>,
    step: u64,
    /// Other numbers that grow from save to save, such as a batch or the time. Ranks and metrics
    /// are not among them.
    counters: Vec<u64>,
}

/// A number in a name that is not its step, and is not clearly a rank or a metric.
enum Number {
    Epoch(u64),
    Counter(u64),
    /// A small number after the step: the 10 in `ckpt_1_10.pt`, or the 3 in `model_40_3.pt`.
    RankOrCounter(u64),
}

fn other_numbers(name: &str, step: u64) -> Vec<Number> {
    let is_dated = matches_any(DATES, name);
    let (mut numbers, mut has_passed_step) = (Vec::new(), false);
    // Leave out the extension, or the 5 in `.h5` would be read as a number.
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

    /// Like [`Self::of`], but if `are_ranks` is set, small numbers after the step are ranks and not
    /// counters. [`are_ranks_guessed`] decides that.
    pub fn among(path: &Key, step: u64, are_ranks: bool) -> Self {
        let folder = path.parent().filter(|_| !counts_epochs(path.name()));
        let mut epoch = folder.and_then(|folder| epoch_of_folder(folder.name()));
        let mut counters = Vec::new();
        for number in other_numbers(path.name(), step) {
            match number {
                Number::Epoch(number) => epoch = Some(number),
                Number::Counter(number) => counters.push(number),
                // 0 is never a counter, so that rank 0's position does not change when the files of
                // the other ranks appear.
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

    /// Whether two positions with the same step may belong to one save: they are equal, or one of
    /// them has no other number.
    pub fn may_be(&self, other: &Self) -> bool {
        let is_bare = |it: &Self| it.epoch.is_none() && it.counters.is_empty();
        self == other || is_bare(self) || is_bare(other)
    }
}

/// Whether files with the same step look like ranks: they differ in a small number that is not a
/// multiple of [`ROUND`].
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

/// The epoch in a folder's name: 3 for `epoch_3`.
pub(crate) fn epoch_of_folder(name: &str) -> Option<u64> {
    folder_step(name).filter(|_| counts_epochs(name))
}

/// Whether `one` comes after `other`, each given as a path and its step. Returns `None` if one
/// counts epochs and the other steps.
pub(crate) fn is_further(one: (&Key, u64), other: (&Key, u64)) -> Option<bool> {
    let (ours, theirs) = (Position::of(one.0, one.1), Position::of(other.0, other.1));
    let is_further = match ours.may_be(&theirs) {
        true => ours.step > theirs.step,
        false => ours > theirs,
    };
    (counts_epochs(one.0.name()) == counts_epochs(other.0.name())).then_some(is_further)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recognise::names::step;

    fn numbered(path: &str) -> (Key, u64) {
        let path = Key::new(path).unwrap();
        let step = step(path.name()).unwrap();
        (path, step)
    }

    fn position(path: &str) -> Position {
        let (path, step) = numbered(path);
        Position::of(&path, step)
    }

    fn comes_after(one: &str, other: &str) -> Option<bool> {
        let (one, other) = (numbered(one), numbered(other));
        is_further((&one.0, one.1), (&other.0, other.1))
    }

    #[test]
    fn the_epoch_counts_first_then_the_step_and_then_other_counters() {
        for (earlier, later) in [
            ("step_9", "step_10"),
            ("epoch_1_step_200.pt", "epoch_2_step_100.pt"),
            ("epoch_9/step_200", "epoch_10/step_100"),
            ("epoch1_batch3.pt", "epoch1_batch4.pt"),
            ("ckpt_1_100.pt", "ckpt_2_10.pt"),
            ("ckpt_1_10.pt", "ckpt_1_15.pt"),
            ("ckpt_20261225_0011.pt", "ckpt_20261225_0012.pt"),
            // Only one has an epoch, so the steps decide.
            ("epoch_5_step_100.pt", "step_200.pt"),
        ] {
            assert_eq!(comes_after(later, earlier), Some(true), "{later}");
            assert_eq!(comes_after(earlier, later), Some(false), "{earlier}");
            assert_eq!(comes_after(later, later), Some(false), "{later}");
        }
    }

    #[test]
    fn an_epoch_cannot_be_compared_with_a_step() {
        assert_eq!(comes_after("epoch_3.pt", "step_2.pt"), None);
        assert_eq!(comes_after("step_2.pt", "epoch_3.pt"), None);
    }

    #[test]
    fn ranks_shards_metrics_and_extensions_do_not_change_the_position() {
        for name in [
            "step_40_3.pt",
            "step_40_0.pt",
            "step_40_rank100.pt",
            "step_40-00100-of-00200.pt",
            "step_40_loss_0.125.pt",
            "step_40.h5",
        ] {
            assert_eq!(position(name), position("step_40.pt"), "{name}");
        }
    }

    #[test]
    fn a_round_number_is_a_rank_if_its_siblings_show_that_they_are_ranks() {
        let are_ranks =
            |names: [&str; 2]| are_ranks_guessed(&names.map(|name| numbered(name).0), 40);
        assert!(are_ranks(["model_40_4.pt", "model_40_5.pt"]));
        assert!(!are_ranks(["model_40_5.pt", "model_40_10.pt"]));
        assert!(!are_ranks(["model_40_1.pt", "optim_40_2.pt"]));

        let (path, step) = numbered("model_40_5.pt");
        assert_eq!(Position::among(&path, step, true), position("model_40.pt"));
        assert_ne!(Position::among(&path, step, false), position("model_40.pt"));
    }
}
