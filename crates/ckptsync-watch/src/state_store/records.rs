//! `metadata.json`: an array of records.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ckptsync_core::{Error, ErrorKind, Result};
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::is_missing;
use crate::read_json;

pub(super) const FILE: &str = "metadata.json";
/// Over 100,000 records.
const LIMIT: u64 = 16 << 20;

/// Where training stood: one record of `metadata.json`.
///
/// Steps are signed, because SageMaker Debugger counts from -1. A `""` in a file reads as 0, `None`
/// or no modes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TrainingState {
    /// How often the job had been started before.
    #[serde(rename = "training-run", deserialize_with = "or_blank")]
    pub training_run: u64,
    /// The last step that was saved.
    #[serde(rename = "latest-global-step-saved", deserialize_with = "or_blank")]
    pub saved_step: Option<i64>,
    /// The last step that was reached.
    #[serde(rename = "latest-global-step-seen", deserialize_with = "or_blank")]
    pub seen_step: i64,
    /// The last step of each mode. SageMaker Debugger knows `GLOBAL`, `TRAIN`, `EVAL` and `PREDICT`.
    #[serde(rename = "latest-mode-step", deserialize_with = "or_blank")]
    pub mode_steps: BTreeMap<String, i64>,
}

impl TrainingState {
    /// A state with no saved step and no modes.
    pub fn new(training_run: u64, seen_step: i64) -> Self {
        Self {
            training_run,
            seen_step,
            ..Self::default()
        }
    }

    /// Sets [`Self::saved_step`].
    #[must_use]
    pub fn with_saved_step(mut self, step: i64) -> Self {
        self.saved_step = Some(step);
        self
    }

    /// Sets one of [`Self::mode_steps`].
    #[must_use]
    pub fn with_mode_step(mut self, mode: impl Into<String>, step: i64) -> Self {
        self.mode_steps.insert(mode.into(), step);
        self
    }
}

/// Blanks are not written back: smdebug cannot sort a file that mixes them with numbers.
fn or_blank<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) if text.is_empty() => Ok(T::default()),
        value => T::deserialize(value).map_err(de::Error::custom),
    }
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "a record")]
pub(super) struct Record {
    #[serde(flatten)]
    state: TrainingState,
    /// What another writer has added stays.
    #[serde(flatten)]
    others: Map<String, Value>,
}

pub(super) fn furthest(records: &[Record]) -> Option<TrainingState> {
    let states = records.iter().map(|record| &record.state);
    states.max_by_key(|state| state.seen_step).cloned()
}

pub(super) fn read(dir: &Path) -> Result<Vec<Record>> {
    let path = dir.join(FILE);
    if is_missing(&path) {
        return Ok(Vec::new());
    }
    read_json(&path, LIMIT).map_err(|error| match error.kind() {
        ErrorKind::Invalid => error.with_hint("repair it, or move it away to start with no state"),
        _ => error,
    })
}

/// Returns all records. The file is read again, since a restore may have replaced it.
pub(super) fn append(dir: &Path, state: TrainingState) -> Result<Vec<Record>> {
    let path = dir.join(FILE);
    let mut records = read(dir)?;
    records.push(Record {
        state,
        others: Map::new(),
    });
    let text = serde_json::to_vec(&records).map_err(|cause| Error::io("write", &path, cause))?;
    if text.len() as u64 > LIMIT {
        let message = format!(
            "cannot write {}: it would pass {LIMIT} bytes",
            path.display()
        );
        return Err(Error::new(ErrorKind::Invalid, message).with_hint("remove its old records"));
    }
    replace(dir, &path, &text).map_err(|cause| Error::io("write", &path, cause))?;
    Ok(records)
}

fn replace(dir: &Path, path: &Path, text: &[u8]) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let mode = fs::metadata(path).map_or(Permissions::from_mode(0o666), |old| old.permissions());
    // No walk lists a name of this form, so one that a crash leaves is never taken for an update.
    let mut draft = tempfile::Builder::new()
        .prefix(".metadata-")
        .suffix(".ckptsync")
        .permissions(mode)
        .tempfile_in(dir)?;
    draft.write_all(text)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    // Some file systems cannot sync a folder, and the record is in place by now.
    let _ = File::open(dir).and_then(|folder| folder.sync_all());
    Ok(())
}
