//! What can be told from a name alone, such as its step, whether the file holds weights, and
//! whether it is a temporary name.

use super::frameworks;
use super::patterns::matches_any;
use crate::formats::{extension, stem};

/// A number that follows one of these words is a step. If a name has several, the word from the
/// earliest group wins.
pub(super) const STEP_WORDS: [&[&str]; 4] = [
    &["step", "iter", "iteration", "update"],
    &["epoch", "ep"],
    &["checkpoint", "ckpt", "chkpt", "snapshot"],
    &["model", "weights", "optim", "optimizer", "scheduler"],
];
/// Extensions of weights files, in addition to those in the table of frameworks.
const WEIGHTS: &[&str] = &["safetensors", "pdparams", "nemo", "gguf", "distcp"];
/// Extensions that mean weights only if the name also has a word such as `model` or `best`.
const BINARY: &[&str] = &[
    "bin", "pkl", "pickle", "npz", "npy", "msgpack", "joblib", "onnx", "zip", "tar",
];
/// Words for the results that a trainer writes at each step, beside its checkpoints.
const RESULT_WORDS: &[&str] = &[
    "eval",
    "evals",
    "evaluation",
    "val",
    "validation",
    "test",
    "sample",
    "samples",
    "predictions",
    "generations",
    "images",
    "videos",
    "media",
    "plots",
    "figures",
    "logs",
    "results",
];
/// Words for a folder that holds one run of several.
const RUN_WORDS: &[&str] = &[
    "version", "run", "trial", "fold", "seed", "attempt", "exp", "stage", "phase", "task",
];
const MEDIA: &[&str] = &[
    "png", "jpg", "jpeg", "gif", "webp", "svg", "pdf", "wav", "mp3", "flac", "mp4", "webm",
];
pub(super) const DATES: &[&str] = &[
    "*20??????_????*",
    "*20??????-????*",
    "*20??-??-??*",
    "*20??_??_??*",
];
const FIXED_WORDS: &[&str] = &["last", "latest", "best", "final"];

/// A run of letters or of digits, and what follows it in the name.
pub(super) struct Token<'a> {
    pub text: &'a str,
    pub rest: &'a str,
}

impl Token<'_> {
    pub fn is_any(&self, words: &[&str]) -> bool {
        words
            .iter()
            .any(|word| self.text.eq_ignore_ascii_case(word))
    }

    /// Whether this number is the start of a size, a decimal or a shard number: `7b`, `0.51`,
    /// `1-of-2`.
    pub fn is_part_of_more(&self) -> bool {
        let mut rest = self.rest.chars();
        match rest.next() {
            Some('.') => rest.next().is_some_and(|next| next.is_ascii_digit()),
            Some(next) => next.is_ascii_alphabetic() || self.rest.starts_with("-of-"),
            None => false,
        }
    }
}

pub(super) fn tokens(name: &str) -> Vec<Token<'_>> {
    let mut found = Vec::new();
    let mut rest = name;
    while let Some(start) = rest.find(|letter: char| letter.is_ascii_alphanumeric()) {
        let run = &rest[start..];
        let same_kind = match run.starts_with(|letter: char| letter.is_ascii_digit()) {
            true => char::is_ascii_digit,
            false => char::is_ascii_alphabetic,
        };
        let text;
        (text, rest) = run.split_at(run.find(|next| !same_kind(&next)).unwrap_or(run.len()));
        found.push(Token { text, rest });
    }
    found
}

/// The number that follows a step word in `name`: 10 for `epoch=1-step=10.ckpt`, and none for
/// `version_0`.
pub(crate) fn step(name: &str) -> Option<u64> {
    ranked_step(name).map(|(_, step)| step)
}

/// The index of the group in [`STEP_WORDS`] whose word precedes the step, and the step.
pub(super) fn ranked_step(name: &str) -> Option<(usize, u64)> {
    let tokens = tokens(name);
    let weakest = STEP_WORDS.len() - 1;
    STEP_WORDS.iter().enumerate().find_map(|(rank, words)| {
        let mut pairs = tokens.windows(2).filter(|pair| pair[0].is_any(words));
        pairs.find_map(|pair| {
            let number = &pair[1];
            let is_step = rank < weakest || !number.is_part_of_more();
            Some((rank, number.text.parse().ok().filter(|_| is_step)?))
        })
    })
}

/// Whether the number in `name` could just as well count models as steps, as in `model_1`.
pub(crate) fn is_weakly_numbered(name: &str) -> bool {
    ranked_step(name).is_some_and(|(rank, _)| rank == STEP_WORDS.len() - 1)
}

/// Whether `name` is a small JSON file in which a script records the step of its weights.
pub(crate) fn is_state_file(name: &str) -> bool {
    matches_any(&["*state*.json", "meta*.json"], name) && last_number(name).is_none()
}

/// Like [`step`], but returns `None` for a folder that is named after a run's settings, such as
/// `bert_epoch3_lr0.1`.
pub(crate) fn folder_step(name: &str) -> Option<u64> {
    let step = step(name)?;
    let tokens = tokens(name);
    let leads = STEP_WORDS.iter().any(|words| tokens[0].is_any(words));
    let ends = tokens.last()?.text.parse() == Ok(step);
    // `step=10-val` is only the first half of a file's name, which was split because its metric is
    // called `val/loss`.
    let is_half = name
        .rsplit_once('=')
        .is_some_and(|(_, last)| last.ends_with(|end: char| end.is_ascii_alphabetic()));
    ((leads || ends) && !is_half).then_some(step)
}

/// Whether a folder called `name` is likely to hold results, as `samples/` and `eval_step_5/` do.
pub(crate) fn suggests_results(name: &str) -> bool {
    tokens(name)
        .first()
        .is_some_and(|first| first.is_any(RESULT_WORDS))
}

/// Whether a folder called `name` holds one run of several, as `version_1` and `2026-01-31` do.
pub(crate) fn suggests_run(name: &str) -> bool {
    let is_counted =
        |pair: &[Token]| pair[0].is_any(RUN_WORDS) && pair[1].text.parse::<u64>().is_ok();
    matches_any(DATES, name) || tokens(name).windows(2).any(is_counted)
}

/// Whether a file called `name` is an image, audio or video file.
pub(crate) fn is_media(name: &str) -> bool {
    MEDIA.contains(&extension(name))
}

/// The last number in `name`, whatever it may mean.
pub(crate) fn last_number(name: &str) -> Option<u64> {
    let tokens = tokens(name);
    tokens
        .iter()
        .rev()
        .find_map(|token| token.text.parse().ok())
}

/// Whether a file called `name` holds a model's or an optimizer's state.
pub(crate) fn is_weights(name: &str) -> bool {
    let extension = extension(name);
    let has_weights_word = || {
        let mut groups = STEP_WORDS.iter().chain([&FIXED_WORDS]);
        let tokens = tokens(name);
        groups.any(|words| tokens.iter().any(|token| token.is_any(words)))
    };
    WEIGHTS.contains(&extension)
        || frameworks::of_file(name).is_some()
        || (BINARY.contains(&extension) && has_weights_word())
}

/// Whether `name` is one that `save_pretrained` gives to a model's weights.
pub(crate) fn is_pretrained(name: &str) -> bool {
    matches_any(&["*.safetensors", "*_model*.bin"], name)
}

/// Whether `name` is that of the optimizer's or the scheduler's part of a checkpoint.
pub(crate) fn is_secondary(name: &str) -> bool {
    let words = ["opt", "optim", "optimizer", "scheduler", "rng", "args"];
    tokens(name).iter().any(|token| token.is_any(&words))
}

/// Which of `last`, `latest`, `best` and `final` is in `name`.
pub(crate) fn fixed_word(name: &str) -> Option<&'static str> {
    let tokens = tokens(name);
    let mut words = FIXED_WORDS.iter().copied();
    words.find(|word| tokens.iter().any(|token| token.is_any(&[word])))
}

/// Whether `name` consists only of one of those words, and perhaps a word such as `model` or
/// `checkpoint`.
pub(crate) fn is_only_fixed_word(name: &str) -> bool {
    let is_known = |token: &Token| {
        token.is_any(FIXED_WORDS) || STEP_WORDS.iter().any(|words| token.is_any(words))
    };
    fixed_word(name).is_some() && tokens(name).iter().all(is_known)
}

/// Whether `name` has `last` or `latest` in it, in which case a script may resume from it.
pub(crate) fn says_latest(name: &str) -> bool {
    matches!(fixed_word(name), Some("last" | "latest"))
}

/// Whether `name` is a temporary name, which its writer will rename when it has finished.
pub(crate) fn is_staging(name: &str) -> bool {
    // Python's `tempfile` makes these.
    let is_random = name.starts_with("tmp") && stem(name).len() == "tmp".len() + 8;
    is_random || frameworks::lists(|row| row.staging, name)
}

/// Whether a folder with a temporary name may hold a whole run, as `tmp_trainer` does. If the name
/// has a number, or a word such as `ckpt` or `last`, the folder holds a single save.
pub(crate) fn is_temporary_run(name: &str) -> bool {
    let is_of_a_save = |token: &Token| {
        token.text.parse::<u64>().is_ok()
            || token.is_any(FIXED_WORDS)
            || STEP_WORDS.iter().any(|words| token.is_any(words))
    };
    matches_any(&["tmp_*", "tmp-*", "*_tmp", "*-tmp", "*_temp"], name)
        && !tokens(name).iter().any(is_of_a_save)
}

/// `path` with `#` in place of each number, so that it is the same from one checkpoint to the next.
pub(crate) fn mask_numbers(path: &str) -> String {
    replace_numbers(path, "#")
}

/// `path` with `mask` in place of each run of digits.
pub(super) fn replace_numbers(path: &str, mask: &str) -> String {
    let mut masked = String::with_capacity(path.len());
    for letter in path.chars() {
        if !letter.is_ascii_digit() {
            masked.push(letter);
        } else if !masked.ends_with(mask) {
            masked.push_str(mask);
        }
    }
    masked
}

/// The total number of shards, if `name` gives one: 2 for `model-00001-of-00002.safetensors`.
pub(crate) fn shard_count(name: &str) -> Option<usize> {
    let (before, after) = name.rsplit_once("-of-")?;
    let numbered = before.ends_with(|letter: char| letter.is_ascii_digit());
    tokens(after)
        .first()?
        .text
        .parse()
        .ok()
        .filter(|_| numbered)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_after_a_step_word_is_a_step() {
        for (name, expected) in [
            ("checkpoint-500", Some(500)),
            ("global_step20", Some(20)),
            ("iter_0000100", Some(100)),
            ("epoch=1-step=10-val_loss=0.51.ckpt", Some(10)),
            ("model_40.pt", Some(40)),
            ("weights.03-0.51.h5", Some(3)),
            ("version_0", None),
            ("last-v1.ckpt", None),
            ("resnet50.pt", None),
            ("model_7b.pt", None),
            ("model_0.51.pt", None),
            ("model-00001-of-00002.safetensors", None),
            ("step_99999999999999999999999", None),
        ] {
            assert_eq!(step(name), expected, "{name}");
        }
    }

    #[test]
    fn a_folder_named_after_its_settings_has_no_step() {
        assert_eq!(folder_step("bert_epoch3_lr0.1"), None);
        assert_eq!(folder_step("bert-step-30"), Some(30));
        assert_eq!(folder_step("epoch=3-loss=0.1"), Some(3));
    }

    #[test]
    fn data_files_are_not_mistaken_for_weights() {
        for name in ["last.ckpt", "model.pkl", "pytorch_model.bin", "a.pth.tar"] {
            assert!(is_weights(name), "{name}");
        }
        for name in ["train.bin", "images.zip", "model.json", "step_3.png"] {
            assert!(!is_weights(name), "{name}");
        }
    }

    #[test]
    fn names_that_will_be_renamed_are_staging() {
        for name in [
            "tmp-checkpoint-49",
            ".tmpAb3dE9",
            "7.orbax-checkpoint-tmp-0",
            "last.pt.tmp",
            "last.tmp.pt",
            "ckpt-3_temp",
            "tmpk2_x9a0b.pt",
        ] {
            assert!(is_staging(name), "{name}");
        }
        for name in ["checkpoint-49", "template.pt", "tmp"] {
            assert!(!is_staging(name), "{name}");
        }
    }
}
