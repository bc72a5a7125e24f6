//! Records the training state at each checkpoint, in the same file as SageMaker Debugger.

mod records;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, mem};

use ckptsync_core::text_file::read_json;
use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_tree::{Change, Entry, EntryKind, walk};
use serde::Deserialize;

pub use records::TrainingState;
use records::is_missing;

const CONFIG_VARIABLE: &str = "CHECKPOINT_CONFIG_FILE_PATH";
const DEFAULT_CONFIG: &str = "/opt/ml/input/config/checkpointconfig.json";
const CONFIG_LIMIT: u64 = 1 << 20;
/// SageMaker's agent creates a file with this in its name next to each file that it has uploaded.
const UPLOAD_MARK: &str = "sagemaker-uploaded";
/// Twice the longest tick of the clock that Linux uses for file timestamps.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// Notices when a checkpoint folder changes, and records the training state in the folder's
/// `metadata.json`. SageMaker Debugger reads and writes the same file.
///
/// A store that has no folder never reports an update and has no state. The methods block on disk
/// I/O. The file can be up to 16 MiB, and only one process should write it at a time.
///
/// # Example
///
/// ```
/// use ckptsync::{StateStore, TrainingState};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let dir = folder.path();
/// let mut store = StateStore::open(dir)?; // or from_env(), on SageMaker
/// std::fs::write(dir.join("model.pt"), "weights")?;
/// if store.is_checkpoint_updated()? {
///     store.update_state(TrainingState::new(0, 117).with_saved_step(100))?;
/// }
///
/// let after_a_restart = StateStore::open(dir)?;
/// assert_eq!(after_a_restart.last_saved_state().unwrap().seen_step, 117);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct StateStore {
    dir: Option<PathBuf>,
    files: Vec<Entry>,
    last: Option<TrainingState>,
    has_warned: bool,
}

/// SageMaker's checkpoint config. Its other keys are ignored.
#[derive(Deserialize)]
struct CheckpointConfig {
    #[serde(rename = "LocalPath")]
    local_path: Option<PathBuf>,
}

impl StateStore {
    /// Opens the store for the folder `dir`, which need not exist yet. Files that are already in it
    /// do not count as an update.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = dir.as_ref();
        let dir = std::path::absolute(dir).map_err(|cause| Error::io("resolve", dir, cause))?;
        let mut has_warned = false;
        Ok(Self {
            last: records::highest_step(&records::read(&dir)?),
            files: checkpoint_files(&dir, &mut has_warned)?,
            dir: Some(dir),
            has_warned,
        })
    }

    /// Like [`Self::from_config_file`], for the file that `CHECKPOINT_CONFIG_FILE_PATH` names, or
    /// by default `/opt/ml/input/config/checkpointconfig.json`.
    pub fn from_env() -> Result<Self> {
        let named = std::env::var_os(CONFIG_VARIABLE).filter(|path| !path.is_empty());
        Self::from_config_file(named.unwrap_or_else(|| DEFAULT_CONFIG.into()))
    }

    /// Opens the store for the folder given as `LocalPath` in a JSON file of at most 1 MiB. If the
    /// file or the key is missing, the store has no folder.
    pub fn from_config_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let dir = match is_missing(path) {
            true => None,
            false => read_json::<CheckpointConfig>(path, CONFIG_LIMIT)?.local_path,
        };
        let Some(dir) = dir else {
            tracing::info!("no LocalPath in {}: no state is kept", path.display());
            return Ok(Self {
                dir: None,
                files: Vec::new(),
                last: None,
                has_warned: false,
            });
        };
        if dir.as_os_str().is_empty() {
            let message = format!("cannot use {}: LocalPath is empty", path.display());
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Self::open(dir)
    }

    /// The checkpoint folder, as an absolute path.
    pub fn dir(&self) -> Option<&Path> {
        self.dir.as_deref()
    }

    /// The record with the highest seen step. If several have it, the latest of them.
    pub fn last_saved_state(&self) -> Option<&TrainingState> {
        self.last.as_ref()
    }

    /// Appends a record. The file is replaced atomically, so a crash or an error leaves the old
    /// file intact.
    pub fn update_state(&mut self, state: TrainingState) -> Result<()> {
        if let Some(dir) = &self.dir {
            self.last = records::highest_step(&records::append(dir, state)?);
        }
        Ok(())
    }

    /// Whether a file at any depth was added, removed, renamed or changed since the last call.
    ///
    /// `metadata.json` and names that contain `sagemaker-uploaded` do not count, and the answer is
    /// `false` while there are no other files. A folder that cannot be listed, or a name that is
    /// not UTF-8, is skipped with a warning. Right after a write, the call takes 20 ms.
    pub fn is_checkpoint_updated(&mut self) -> Result<bool> {
        let Some(dir) = &self.dir else {
            return Ok(false);
        };
        let files = checkpoint_files(dir, &mut self.has_warned)?;
        let updated = !files.is_empty() && !Change::between(&self.files, &files, true).is_none();
        self.files = files;
        Ok(updated)
    }
}

/// Lists the files that count for updates. Anything unreadable, such as a volume's `lost+found`, is
/// skipped, with a warning the first time.
fn checkpoint_files(dir: &Path, has_warned: &mut bool) -> Result<Vec<Entry>> {
    match fs::read_dir(dir) {
        Ok(_) => {}
        Err(_) if is_missing(dir) => return Ok(Vec::new()),
        Err(cause) => return Err(Error::io("list", dir, cause)),
    }
    let found = walk(dir, &Key::root(), |_| false);
    if let Some(failure) = found.failures.first()
        && !mem::replace(has_warned, true)
    {
        tracing::warn!("changes to some files will not be noticed: {failure}");
    }
    let mut files = found.entries;
    files.retain(|entry| {
        let name = entry.path.name();
        entry.kind != EntryKind::Folder && name != records::FILE && !name.contains(UPLOAD_MARK)
    });
    // A rewrite with the same size in the same clock tick would not change the file's timestamp.
    // Waiting for the tick to pass makes sure that any later write does.
    if files.iter().any(is_from_this_tick) {
        std::thread::sleep(CLOCK_TICK);
    }
    Ok(files)
}

fn is_from_this_tick(file: &Entry) -> bool {
    let changed = UNIX_EPOCH + Duration::from_nanos(file.stamp.ctime_ns.max(0).cast_unsigned());
    let age = SystemTime::now().duration_since(changed);
    age.is_ok_and(|age| age < CLOCK_TICK)
}
