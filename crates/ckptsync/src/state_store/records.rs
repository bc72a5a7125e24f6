//! Reads and writes `metadata.json`, which is a JSON array of records.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ckptsync_core::text_file::read_json;
use ckptsync_core::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

pub(super) const FILE: &str = "metadata.json";
/// The largest file that is read or written. It is enough for over 100,000 records.
const LIMIT: u64 = 16 << 20;
/// Floats below this represent integers exactly. A larger one may have been rounded.
const EXACT_BELOW: f64 = (1_u64 << 53) as f64;
const RUN: &str = "training-run";
const SAVED: &str = "latest-global-step-saved";
const SEEN: &str = "latest-global-step-seen";
const MODES: &str = "latest-mode-step";

/// The training state at one moment: one record of `metadata.json`.
///
/// Steps are signed, because SageMaker Debugger counts from -1. An empty string in the file is read
/// as 0, `None` or no modes, depending on the field.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TrainingState {
    /// How many times the job had been started before this run.
    pub training_run: u64,
    /// The last step that was saved.
    pub saved_step: Option<i64>,
    /// The last step that was reached.
    pub seen_step: i64,
    /// The last step of each mode. SageMaker Debugger knows `GLOBAL`, `TRAIN`, `EVAL` and `PREDICT`.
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

#[derive(Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub(super) struct Record {
    state: TrainingState,
    /// Keys that another program added. They are written back unchanged.
    others: Map<String, Value>,
}

impl TryFrom<Map<String, Value>> for Record {
    type Error = String;

    fn try_from(mut others: Map<String, Value>) -> Result<Self, String> {
        let state = TrainingState {
            training_run: take(&mut others, RUN)?,
            saved_step: take(&mut others, SAVED)?,
            seen_step: take(&mut others, SEEN)?,
            mode_steps: take(&mut others, MODES)?,
        };
        Ok(Self { state, others })
    }
}

/// Empty strings are written back as default values, because smdebug cannot sort records that mix
/// strings with numbers.
impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry(RUN, &self.state.training_run)?;
        map.serialize_entry(SAVED, &self.state.saved_step)?;
        map.serialize_entry(SEEN, &self.state.seen_step)?;
        map.serialize_entry(MODES, &self.state.mode_steps)?;
        for (key, value) in &self.others {
            map.serialize_entry(key, value)?;
        }
        map.end()
    }
}

fn take<T: DeserializeOwned + Default>(
    record: &mut Map<String, Value>,
    key: &str,
) -> Result<T, String> {
    match record.remove(key) {
        None => Err(format!("a record has no `{key}`")),
        Some(Value::String(text)) if text.is_empty() => Ok(T::default()),
        Some(mut value) => {
            floats_to_integers(&mut value);
            T::deserialize(value).map_err(|cause| format!("`{key}`: {cause}"))
        }
    }
}

/// Turns floats such as `117.0` into integers. Python writes a step that way if it came from a
/// division.
fn floats_to_integers(value: &mut Value) {
    if let Value::Object(steps) = value {
        steps.values_mut().for_each(floats_to_integers);
    } else if let Some(number) = value.as_f64()
        && number.fract() == 0.0
        && number.abs() < EXACT_BELOW
    {
        *value = (number as i64).into();
    }
}

pub(super) fn highest_step(records: &[Record]) -> Option<TrainingState> {
    let states = records.iter().map(|record| &record.state);
    states.max_by_key(|state| state.seen_step).cloned()
}

pub(super) fn is_missing(path: &Path) -> bool {
    matches!(path.try_exists(), Ok(false))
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

/// Appends `state`, and returns all records. The file is read again first, because a restore may
/// have replaced it.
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
            "cannot write {}: it would exceed {LIMIT} bytes",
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
    // `walk` skips names of this form, so a temporary file left by a crash never counts as an
    // update.
    let mut temporary = tempfile::Builder::new()
        .prefix(".metadata-")
        .suffix(".ckptsync")
        .permissions(mode)
        .tempfile_in(dir)?;
    temporary.write_all(text)?;
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    // Ignore a failure: some file systems cannot sync a folder, and the record is already in place.
    let _ = File::open(dir).and_then(|folder| folder.sync_all());
    Ok(())
}
