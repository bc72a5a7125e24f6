//! What can be told from a name alone, such as its step and whether the file holds weights.

use super::words;

use super::patterns::matches_any;
use crate::formats::extension;

/// A number that follows one of these words is a step. If a name has several, the word from the
/// earliest group wins.
pub(super) const STEP_WORDS: [&[&str]; 4] = [
    &["step", "iter", "iteration", "update"],
    &["epoch", "ep"],
    &["checkpoint", "ckpt", "chkpt", "snapshot"],
    &["model", "weights", "optim", "optimizer", "scheduler"],
];
const WEIGHTS: &[&str] = &[
    "safetensors",
    "pt",
    "pth",
    "ckpt",
    "keras",
    "h5",
    "hdf5",
    "ubj",
    "pdparams",
    "nemo",
    "gguf",
    "distcp",
];
const OTHER_WEIGHTS: &[&str] = &[
    "*.pt.tar",
    "*.pth.tar",
    "*-#.index",
    "*-#.data-#-of-#",
    "*-#.meta",
    "*_#_steps.zip",
    "*_#_steps.pkl",
];
/// Files that belong to a final model, if they lie beside its weights.
const MODEL_FILES: &[&str] = &[
    "*config.json",
    "*.index.json",
    "training_args.bin",
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "*.model",
    "chat_template.*",
];
/// A number after one of these words tells apart the files of one checkpoint.
pub(super) const PART_WORDS: &[&str] = &[
    "rank", "shard", "part", "of", "data", "layer", "expert", "gpu", "worker", "node", "proc",
    "dp", "agent",
];
/// Extensions that mean weights only if the name also has a word such as `model` or `best`.
const BINARY: &[&str] = &[
    "bin", "pkl", "pickle", "npz", "npy", "msgpack", "joblib", "onnx", "zip", "tar",
];
/// Words for a folder that holds one run of several.
const RUN_WORDS: &[&str] = &[
    "version", "run", "trial", "fold", "seed", "attempt", "exp", "stage", "phase", "task",
];
/// What a sweep varies, and puts before the step in its names.
const SETTING_WORDS: &[&str] = &["lr", "wd", "bs", "dropout", "alpha", "beta", "gamma"];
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

    pub fn is_number(&self) -> bool {
        self.text.starts_with(|it: char| it.is_ascii_digit())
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
        .is_some_and(|first| first.is_any(words::RESULT))
}

/// Whether a folder called `name` holds one run of several, as `version_1` and `2026-01-31` do.
pub(crate) fn suggests_run(name: &str) -> bool {
    matches_any(DATES, name) || !run_label(name).is_empty()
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

/// The last number in `name` that is not half of a decimal: 5 for `weights-05-0.8`. If there is none,
/// it is the last of all.
pub(crate) fn last_whole_number(name: &str) -> Option<u64> {
    let tokens = tokens(name);
    let begins_decimal =
        |it: &Token| it.is_number() && it.rest.starts_with('.') && it.is_part_of_more();
    let mut whole = tokens.iter().enumerate().rev().filter(|(index, token)| {
        !begins_decimal(token) && !tokens[..*index].last().is_some_and(begins_decimal)
    });
    let number = whole.find_map(|(_, token)| token.text.parse().ok());
    number.or_else(|| last_number(name))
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
        || matches_any(OTHER_WEIGHTS, name)
        || (BINARY.contains(&extension) && has_weights_word())
}

/// Whether `name` is one that `save_pretrained` gives to a model's weights.
pub(crate) fn is_pretrained(name: &str) -> bool {
    matches_any(&["*.safetensors", "*_model*.bin"], name)
}

/// Whether `name` is that of a model's configuration or tokenizer.
pub(crate) fn is_model_file(name: &str) -> bool {
    matches_any(MODEL_FILES, name)
}

/// Whether `name` has any of `words`.
pub(crate) fn has_word(name: &str, words: &[&str]) -> bool {
    tokens(name).iter().any(|token| token.is_any(words))
}

/// Whether `name` has a number that tells apart the parts of one save, as `rank_1` does.
pub(crate) fn names_a_part(name: &str) -> bool {
    let is_part = |pair: &[Token]| pair[0].is_any(PART_WORDS) && pair[1].is_number();
    tokens(name).windows(2).any(is_part)
}

/// The first number in `name` that may count saves, although no word says so. The 50 in `resnet50`
/// and the 7 in `llama-7b` do not.
pub(crate) fn counter(name: &str) -> Option<u64> {
    let tokens = tokens(name);
    let mut numbers = tokens.iter().enumerate().filter(|(index, token)| {
        let before = index.checked_sub(1).map(|it| &tokens[it]);
        let is_apart = before.is_none_or(|it| !it.rest.starts_with(token.text));
        let is_size = token.rest.starts_with(char::is_alphabetic) || token.rest.starts_with("-of-");
        (is_apart || token.text.len() > 3)
            && !is_size
            && !before.is_some_and(|it| it.is_any(PART_WORDS))
    });
    numbers.find_map(|(_, token)| token.text.parse().ok())
}

/// Whether `step` is one of the whole numbers in `name`.
pub(crate) fn carries_step(name: &str, step: u64) -> bool {
    let tokens = tokens(name);
    tokens.iter().enumerate().any(|(index, token)| {
        let before = index.checked_sub(1).map(|it| &tokens[it]);
        let is_other =
            |it: &Token| it.is_any(PART_WORDS) || (it.is_number() && it.is_part_of_more());
        token.text.parse() == Ok(step) && !token.is_part_of_more() && !before.is_some_and(is_other)
    })
}

/// What tells the files of one run from those of another in the same folder: `fold0` for
/// `fold0_epoch3.pt`. It is empty for most names.
pub(crate) fn run_label(name: &str) -> String {
    let tokens = tokens(name);
    let is_step_word = |it: &Token| STEP_WORDS[..2].iter().any(|words| it.is_any(words));
    // After the step, a learning rate is that of the moment and not that of the run.
    let step_at = tokens.iter().position(is_step_word).unwrap_or(0);
    let mut label = String::new();
    for (index, pair) in tokens.windows(2).enumerate() {
        let is_setting = index < step_at && pair[0].is_any(SETTING_WORDS);
        if pair[1].is_number() && (is_setting || pair[0].is_any(RUN_WORDS)) {
            label.extend([pair[0].text, pair[1].text]);
            let rest = tokens[index + 2..].iter();
            let rest = rest.take_while(|it| is_setting && (it.is_number() || it.is_any(&["e"])));
            label.extend(rest.flat_map(|it| [".", it.text]));
        }
    }
    label
}

/// Whether `name` is that of the optimizer's or the scheduler's part of a checkpoint.
pub(crate) fn is_secondary(name: &str) -> bool {
    has_word(
        name,
        &["opt", "optim", "optimizer", "scheduler", "rng", "args"],
    )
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
pub fn mask_numbers(path: &str) -> String {
    let mut masked = String::with_capacity(path.len());
    for letter in path.chars() {
        if !letter.is_ascii_digit() {
            masked.push(letter);
        } else if !masked.ends_with('#') {
            masked.push('#');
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
    fn a_number_counts_saves_unless_it_names_a_model_or_a_shard() {
        for (name, expected) in [
            ("cp-0001.keras", Some(1)),
            ("weights-improvement-03-0.8.keras", Some(3)),
            ("net_g_1000.pth", Some(1000)),
            ("net5000.pth", Some(5000)),
            ("resnet50.h5", None),
            ("llama-7b.gguf", None),
            ("model-00001-of-00002.safetensors", None),
            ("mp_rank_00_model_states.pt", None),
        ] {
            assert_eq!(counter(name), expected, "{name}");
        }
    }
}
