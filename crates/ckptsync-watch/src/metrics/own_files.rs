//! What a checkpoint says of itself, in its name and in its own JSON files.

use std::path::Path;

use ckptsync_core::Key;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::position::Position;
use super::{Found, Metrics, Reading, Source, json_file, name, text, wanted};
use crate::formats::{self, json};

/// How many entries at the end of a `log_history` are read. The checkpoint's own step has only a
/// few, and they come last.
const LAST_ENTRIES: usize = 1000;

#[derive(Clone, Copy)]
enum Shape {
    /// An object of numbers.
    Object,
    /// An object whose `metrics` field is an object of numbers.
    MetricsField,
    /// An object whose nested objects mostly hold settings, so only the wanted metric is taken
    /// from those.
    Sibling,
    /// Hugging Face's trainer state, whose `log_history` covers every step so far.
    TrainerState,
}

/// The usual files inside a checkpoint. If two have the same metric, the earlier one wins.
const FILES: &[(&str, Shape)] = &[
    ("metrics.json", Shape::Object),
    ("metrics/metrics", Shape::Object),
    ("_CHECKPOINT_METADATA", Shape::MetricsField),
    ("trainer_state.json", Shape::TrainerState),
    ("metric.json", Shape::Object),
    ("eval_results.json", Shape::Object),
    ("eval_metrics.json", Shape::Object),
    ("all_results.json", Shape::Object),
    ("results.json", Shape::Object),
    ("scores.json", Shape::Object),
];

pub(super) struct Own {
    /// The most trusted comes first, and the name comes last.
    pub found: Vec<Found>,
    pub position: Position,
}

#[derive(Deserialize)]
struct TrainerState {
    global_step: Option<u64>,
    #[serde(default)]
    epoch: Value,
    best_model_checkpoint: Option<String>,
    #[serde(default)]
    log_history: Vec<Box<RawValue>>,
}

pub(super) fn read(source: &Source, reading: &mut Reading) -> Own {
    let siblings = source.members.iter().rev();
    let siblings = siblings.filter(|file| formats::extension(file.name()) == "json");
    let siblings = siblings.map(|file| (file.clone(), Shape::Sibling));
    let extra = source.extra_files.iter();
    let extra = extra.map(|file| (file.as_str(), Shape::Object));
    let inside = extra.chain(FILES.iter().copied());
    let inside =
        inside.filter_map(|(file, shape)| Some((source.name.join(&Key::new(file).ok()?), shape)));

    let (mut found, mut position) = (Vec::new(), Position::of(source));
    for (origin, shape) in siblings.chain(inside) {
        let path = source.root.join(&origin);
        let metrics = match shape {
            Shape::TrainerState => read_state(&path).map(|state| {
                state.map_or_else(Metrics::new, |state| {
                    position.learn(state.global_step, state.epoch.as_f64());
                    reading.scores.best = state.best(source.name);
                    state.metrics(source.step)
                })
            }),
            _ => json_file::read(&path).map(|values| match &values[..] {
                [object] => numbers(object, shape, source.wanted),
                log => position.select(&Vec::from_iter(log.iter().map(json_file::numbers))),
            }),
        };
        match metrics {
            Ok(metrics) => found.push(Found { origin, metrics }),
            Err(cause) => reading.warnings.push(source.cannot_read(&origin, &cause)),
        }
    }
    found.push(Found {
        origin: source.name.clone(),
        metrics: name::pairs(source.name.as_str()).into_iter().collect(),
    });
    Own { found, position }
}

fn numbers(object: &Value, shape: Shape, wanted: Option<&str>) -> Metrics {
    let mut metrics = json_file::numbers(match shape {
        Shape::MetricsField => &object["metrics"],
        _ => object,
    });
    if let Shape::Sibling = shape {
        let is_wanted = |name: &str| wanted.is_some_and(|wanted| wanted::means(name, wanted));
        metrics.retain(|name, _| object.get(name).is_some() || is_wanted(name));
    }
    metrics
}

fn read_state(path: &Path) -> Result<Option<TrainerState>, String> {
    json_file::parse(&text::read(path, 0, json::SIZE_LIMIT)?)
}

impl TrainerState {
    fn metrics(&self, step: Option<u64>) -> Metrics {
        let step = step.or(self.global_step);
        let skipped = self.log_history.len().saturating_sub(LAST_ENTRIES);
        let entries = self.log_history[skipped..].iter();
        let mut metrics: Metrics = entries
            .filter(|entry| entry.get().len() as u64 <= json_file::OBJECT_LIMIT)
            .filter_map(|entry| json::parse::<Value>(entry.get().as_bytes()))
            // The last `eval_loss` in the history may belong to an earlier step.
            .filter(|entry| step.is_some() && entry["step"].as_u64() == step)
            .flat_map(|entry| json_file::numbers(&entry))
            .collect();
        metrics.remove("step");
        metrics
    }

    fn best(&self, name: &Key) -> Option<Key> {
        // The script may have written this path on another machine, so only its last name is used.
        let path = self.best_model_checkpoint.as_deref()?;
        let best = Key::new(path.trim_end_matches('/').rsplit('/').next()?).ok()?;
        Some(name.parent().unwrap_or_default().join(&best)).filter(|best| best != name)
    }
}
