//! A checkpoint's metrics, from its name and from JSON inside it. A pickle is never opened.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use ckptsync_core::Key;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::frameworks::{self, MetricsFile};
use super::names;
use super::unit::Unit;
use crate::formats::{self, json};

/// Metrics go into the manifest, which must stay small.
const MOST_METRICS: usize = 1000;
const LONGEST_NAME: usize = 200;
/// Parsed JSON takes many times as much memory as its text, so larger objects are skipped.
const OBJECT_LIMIT: usize = 4 << 20;
/// How many entries at the end of a `log_history` are read. The checkpoint's own step has only a
/// few, and they come last.
const LAST_ENTRIES: usize = 1000;

/// The metrics that a checkpoint records, and which checkpoint it names as the best.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scores {
    /// The metrics of its own step, and not those of earlier steps.
    pub metrics: BTreeMap<String, f64>,
    /// The earlier checkpoint that it names as the best so far.
    pub best: Option<Key>,
}

#[derive(Deserialize)]
struct TrainerState {
    global_step: Option<u64>,
    best_model_checkpoint: Option<String>,
    #[serde(default)]
    log_history: Vec<Box<RawValue>>,
}

/// Reads the step and the metrics of the checkpoint at `path`, from its name and its JSON files.
pub fn describe(path: &Path) -> (Option<u64>, BTreeMap<String, f64>) {
    let name = path
        .file_name()
        .and_then(|name| Key::new(name.to_str()?).ok());
    let Some((root, name)) = path.parent().zip(name) else {
        return Default::default();
    };
    let step = names::step(name.as_str()).or_else(|| formats::stem(name.as_str()).parse().ok());
    (step, read_scores(root, &name, step).metrics)
}

/// The scores of `unit`, whose files are below `root`.
pub(crate) fn scores_of(unit: &Unit, root: &Path) -> Scores {
    let mut scores = read_scores(root, &unit.name, unit.step);
    let siblings = unit
        .members
        .iter()
        .filter(|path| !unit.is_companion && formats::extension(path.name()) == "json");
    for path in siblings {
        add_sibling(&mut scores, &root.join(path), &unit.name, unit.step);
    }
    scores
}

/// Reads the scores of the checkpoint `root/name`. What is missing or malformed is left out.
fn read_scores(root: &Path, name: &Key, step: Option<u64>) -> Scores {
    let mut scores = Scores::default();
    scores.add(in_name(name.as_str()));
    for file in frameworks::metrics_files() {
        let (MetricsFile::Object(path)
        | MetricsFile::Nested(path)
        | MetricsFile::TrainerState(path)) = file;
        if let Some(text) = read_bounded(&root.join(name).join(path)) {
            scores.add_file(file, &text, name, step);
        }
    }
    scores
}

/// Adds the metrics from a JSON file beside the weights, such as `meta_40.json`.
fn add_sibling(scores: &mut Scores, file: &Path, name: &Key, step: Option<u64>) {
    if let Some(text) = read_bounded(file) {
        scores.add_file(&MetricsFile::Object(""), &text, name, step);
    }
}

fn read_bounded(path: &Path) -> Option<Vec<u8>> {
    // Opening a pipe would block.
    let file = path.is_file().then(|| File::open(path).ok())??;
    let mut text = Vec::new();
    file.take(json::SIZE_LIMIT).read_to_end(&mut text).ok()?;
    Some(text)
}

fn small<T: DeserializeOwned>(text: &[u8]) -> Option<T> {
    (text.len() <= OBJECT_LIMIT).then(|| json::parse(text))?
}

impl Scores {
    pub(crate) fn add_file(
        &mut self,
        file: &MetricsFile,
        text: &[u8],
        name: &Key,
        step: Option<u64>,
    ) {
        match file {
            MetricsFile::Object(_) => self.add_object(&small(text).unwrap_or_default()),
            MetricsFile::Nested(_) => {
                let outer: Value = small(text).unwrap_or_default();
                if let Some(inner) = outer.get("metrics").and_then(Value::as_object) {
                    self.add_object(inner);
                }
            }
            MetricsFile::TrainerState(_) => {
                if let Some(state) = json::parse(text) {
                    self.add_trainer_state(&state, name, step);
                }
            }
        }
    }

    fn add_trainer_state(&mut self, state: &TrainerState, name: &Key, step: Option<u64>) {
        let step = step.or(state.global_step);
        let skipped = state.log_history.len().saturating_sub(LAST_ENTRIES);
        for entry in &state.log_history[skipped..] {
            let mut entry: Map<String, Value> = small(entry.get().as_bytes()).unwrap_or_default();
            // The last `eval_loss` in the history may belong to an earlier step.
            if step.is_some() && entry.remove("step").and_then(|at| at.as_u64()) == step {
                self.add_object(&entry);
            }
        }
        // The script may have written this path on another machine, so only its last name is used.
        let best = state.best_model_checkpoint.as_deref().unwrap_or_default();
        let best = Key::new(
            best.trim_end_matches('/')
                .rsplit('/')
                .next()
                .unwrap_or(best),
        );
        let best = best
            .ok()
            .map(|best| name.parent().unwrap_or_default().join(&best));
        self.best = best.filter(|best| best != name);
    }

    fn add_object(&mut self, object: &Map<String, Value>) {
        let values = object.iter();
        self.add(values.filter_map(|(name, value)| Some((name.clone(), json::as_number(value)?))));
    }

    fn add(&mut self, metrics: impl IntoIterator<Item = (String, f64)>) {
        for (name, value) in metrics {
            let is_printable = name.len() <= LONGEST_NAME && !name.chars().any(char::is_control);
            if is_printable && self.metrics.len() < MOST_METRICS {
                self.metrics.insert(name, value);
            }
        }
    }
}

/// The `name=value` pairs in a path such as `epoch=1-val/loss=0.51.ckpt`, where the `/` in a
/// metric's name has made a folder.
pub(crate) fn in_name(path: &str) -> Vec<(String, f64)> {
    let mut found = Vec::new();
    let mut pieces = path.split('=');
    let first = pieces.next().unwrap_or_default();
    let mut name = first.rsplit(['/', '-']).next().unwrap_or_default();
    for piece in pieces {
        let (value, rest) = leading_number(piece);
        if let Some(value) = value.filter(|_| !name.is_empty()) {
            found.push((name.to_owned(), value));
        }
        // If the value ends a folder's name, the pairs so far were the run's settings and not
        // metrics.
        if rest.starts_with('/') {
            found.clear();
        }
        let rest = rest.trim_start_matches(['_', '.', '/']);
        name = rest.rsplit(['-', ',', ' ']).next().unwrap_or_default();
    }
    found
}

fn leading_number(text: &str) -> (Option<f64>, &str) {
    let ends = (1..=text.len().min(32)).rev();
    let mut numbers = ends.filter_map(|end| Some((text.get(..end)?.parse().ok()?, &text[end..])));
    match numbers.next() {
        Some((number, rest)) if !rest.starts_with(char::is_alphabetic) => (Some(number), rest),
        // The dot in `step=10.ckpt` is not part of the number.
        _ => numbers
            .find(|(_, rest)| rest.starts_with('.'))
            .map_or((None, text), |(number, rest)| (Some(number), rest)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_are_read_from_name_value_pairs_in_a_path() {
        for (path, expected) in [
            ("epoch=1-step=10.ckpt", "epoch 1, step 10"),
            (
                "a/m-epoch=01-val_loss=0.51-v1.ckpt",
                "epoch 1, val_loss 0.51",
            ),
            ("epoch=1-val/loss=-1e-3.ckpt", "epoch 1, val/loss -0.001"),
            ("lr=0.1/epoch=2_loss=nan.ckpt", "epoch 2, loss NaN"),
            ("mode=infer-é=é=.ckpt", ""),
        ] {
            let pairs = in_name(path).into_iter();
            let pairs: Vec<_> = pairs
                .map(|(name, value)| format!("{name} {value}"))
                .collect();
            assert_eq!(pairs.join(", "), expected);
        }
    }

    #[test]
    fn only_the_checkpoints_own_step_is_read_from_a_trainer_state() {
        let text = br#"{"best_model_checkpoint": "/elsewhere/out/checkpoint-100", "log_history": [
            {"step": 100, "eval_loss": 0.5}, {"step": 200, "loss": NaN, "note": "NaN"}]}"#;
        let (mut scores, name) = (Scores::default(), Key::new("a/checkpoint-200").unwrap());
        scores.add_file(&MetricsFile::TrainerState(""), text, &name, Some(200));
        assert_eq!(scores.metrics.keys().collect::<Vec<_>>(), ["loss"]);
        assert!(scores.metrics["loss"].is_nan());
        assert_eq!(scores.best.unwrap().as_str(), "a/checkpoint-100");
    }
}
