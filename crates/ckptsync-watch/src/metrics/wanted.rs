//! Finds the metric that `--best` names, however the script spelled it.

use ckptsync_core::Key;

use super::name::{self, Mention, SEPARATORS};
use super::{Found, Source, position};

/// Words that make another metric of the one that follows: `val_loss` is not `loss`.
const SPLITS: &[&str] = &[
    "train",
    "training",
    "val",
    "valid",
    "validation",
    "dev",
    "eval",
    "test",
];
/// Words that leave the metric that follows as it is.
const NEUTRAL: &[&str] = &["", "best", "model", "weights", "checkpoint", "ckpt"];
/// Objects that merely hold metrics, unlike `train/` and `val/`.
const GROUPS: &[&str] = &["metrics", "metric", "results", "scores"];
/// A `-` before the value of such a metric is not a minus sign.
const NEVER_NEGATIVE: &[&str] = &["loss", "acc", "err"];

/// The possible values from one file or from the name, each with its spelling.
struct Candidates<'a> {
    origin: &'a Key,
    values: Vec<(String, f64)>,
}

/// Whether the key `name` is another spelling of `wanted`, as `metrics/mAP50(B)` is of `map50`.
pub(super) fn means(name: &str, wanted: &str) -> bool {
    let letters = |text: &str| text.to_lowercase().replace(SEPARATORS, "");
    let parts = name.split_once(SEPARATORS);
    let short = parts.and_then(|(group, rest)| GROUPS.contains(&&*letters(group)).then_some(rest));
    let forms = [name].into_iter().chain(short);
    let mut forms = forms.flat_map(|form| [form, form.split('(').next().unwrap_or(form)]);
    forms.any(|form| letters(form) == letters(wanted))
}

/// The value of `wanted`, or a warning if there are several. The last of `own` holds the pairs in
/// the checkpoint's name.
pub(super) fn find(
    source: &Source,
    wanted: &str,
    own: &[Found],
    shared: &[Found],
) -> Result<Option<f64>, String> {
    let mut own: Vec<_> = own.iter().map(|it| in_keys(it, wanted)).collect();
    let shared = shared.iter().map(|it| in_keys(it, wanted)).collect();
    let is_pair = own.last().is_some_and(|pairs| pairs.has(wanted));
    let (certain, possible) = in_name(source.name, wanted, is_pair);
    // Pairs are split without knowing the metric, so they take `val-loss=1` for `loss`.
    if !certain.values.is_empty() {
        own.pop();
        own.push(certain);
    }

    let chosen = [own, shared, vec![possible]].into_iter().find_map(|rank| {
        let filled = rank.into_iter().filter(|it| !it.values.is_empty());
        filled.min_by_key(|it| !it.has(wanted))
    });
    let Some(mut chosen) = chosen else {
        return Ok(None);
    };
    if chosen.has(wanted) {
        chosen.values.retain(|(spelling, _)| spelling == wanted);
    }
    let values = chosen.values.iter().map(|(_, value)| *value);
    let first = values.clone().next();
    if values
        .map(f64::to_bits)
        .all(|it| Some(it) == first.map(f64::to_bits))
    {
        return Ok(first);
    }
    let listed = chosen.values.iter();
    let listed = Vec::from_iter(listed.map(|(spelling, value)| format!("{spelling:?} ({value})")));
    let cause = format!("{wanted:?} could be {}", listed.join(" or "));
    Err(source.cannot_read(chosen.origin, &cause))
}

fn in_keys<'a>(found: &'a Found, wanted: &str) -> Candidates<'a> {
    let values = found.metrics.iter().filter(|(name, _)| means(name, wanted));
    Candidates {
        origin: &found.origin,
        values: values.map(|(name, value)| (name.clone(), *value)).collect(),
    }
}

/// The certain mentions in the name, and the possible ones. Those follow an unknown word, which may
/// name the model, as in `unet_loss`, or be part of another metric, as in `kl_loss`.
fn in_name<'a>(origin: &'a Key, wanted: &str, is_pair: bool) -> (Candidates<'a>, Candidates<'a>) {
    let lower = wanted.to_lowercase();
    let names_a_split = SPLITS.iter().any(|split| lower.starts_with(split));
    // In `epoch3_reward-1.5` the script seems to put nothing between a word and its number.
    let dash_may_be_minus = position::has_unseparated_counter(origin.name())
        && !NEVER_NEGATIVE.iter().any(|word| lower.contains(word));

    let (mut certain, mut possible) = (Vec::new(), Vec::new());
    for mention in name::mentions(origin.as_str(), wanted) {
        let Mention {
            spelling,
            word_before,
            value,
            follows_dash,
        } = mention;
        let word = word_before.to_lowercase();
        let (list, spelling) = if NEUTRAL.contains(&word.as_str()) {
            (&mut certain, spelling.to_owned())
        } else if is_pair || names_a_split || !SPLITS.contains(&word.as_str()) {
            (&mut possible, format!("{word_before} {spelling}"))
        } else {
            continue;
        };
        if follows_dash && dash_may_be_minus {
            list.push((spelling.clone(), -value));
        }
        list.push((spelling, value));
    }
    if is_pair && certain.is_empty() {
        certain.append(&mut possible);
    }
    let candidates = |values| Candidates { origin, values };
    (candidates(certain), candidates(possible))
}

impl Candidates<'_> {
    fn has(&self, wanted: &str) -> bool {
        self.values.iter().any(|(spelling, _)| spelling == wanted)
    }
}
