//! A store, a trainer's folder and a folder to restore into.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ckptsync_core::{Backend, Key, Location, Result, Storage};
use ckptsync_fs::FsStorage;
use ckptsync_store::retention::Policy;
use ckptsync_store::{Checkpoint, Draft, Restored, Selection, Store, Writer};
use ckptsync_sync::TransferContext;
use ckptsync_tree::{Entry, EntryKind, WorkDir, walk};
use serde_json::Value;
use tempfile::TempDir;

pub struct Fixture(TempDir);

impl Fixture {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, below: &str) -> PathBuf {
        self.0.path().join(below)
    }

    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), bytes).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// A new handle, as a new process would have.
    pub fn store(&self) -> Store {
        self.store_on(
            Arc::new(FsStorage::new(self.path("store"))),
            TransferContext::default(),
        )
    }

    pub fn store_on(&self, storage: Arc<dyn Storage>, context: TransferContext) -> Store {
        Store::new(
            Location::local(&self.path("store")).unwrap(),
            Backend::Storage(storage),
            context,
        )
    }

    pub async fn writer(&self) -> Writer {
        self.store().claim(self.path("")).await.unwrap()
    }

    /// Writes `src/step-N`.
    pub fn draft(&self, step: u64) -> Draft {
        self.write(
            &format!("src/step-{step}/weights"),
            format!("weights of {step}"),
        );
        self.write(&format!("src/step-{step}/state"), "state");
        Draft {
            step: Some(step),
            ..Draft::of_path(&self.path(&format!("src/step-{step}"))).unwrap()
        }
    }

    /// Writes a file in `src`.
    pub fn entry(&self, path: &str, text: &str) -> Entry {
        self.write(&format!("src/{path}"), text);
        Entry::read(&self.path("src"), &key(path)).unwrap().unwrap()
    }

    pub async fn save(&self, step: u64) -> Checkpoint {
        self.store().save(&self.draft(step)).await.unwrap()
    }

    pub async fn claim(&self, store: Store) -> Writer {
        store.claim(self.path("")).await.unwrap()
    }

    pub async fn commit(&self, writer: &Writer, step: u64) -> Checkpoint {
        let (mut slot, draft) = (writer.reserve(), self.draft(step));
        writer.commit(&mut slot, &draft).await.unwrap()
    }

    pub fn work(&self) -> WorkDir {
        WorkDir::open(&self.path("out"), None).unwrap()
    }

    pub async fn restore(&self, selection: Selection) -> Result<Restored> {
        Ok(self
            .store()
            .restore(&selection, &self.work())
            .await?
            .unwrap())
    }

    pub async fn steps(&self) -> Vec<u64> {
        let listed = self.store().catalog().await.unwrap().checkpoints;
        listed
            .iter()
            .map(|checkpoint| checkpoint.step.unwrap())
            .collect()
    }

    /// The paths of the files below a folder.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let entries = walk(&self.path(folder), &Key::root(), |_| false).entries;
        entries
            .iter()
            .filter(|entry| entry.is_file())
            .map(|entry| entry.path.to_string())
            .collect()
    }

    /// Edits a manifest and gives it a matching checksum, as `docs/store-format.md` says.
    pub fn edit_manifest(&self, checkpoint: &Checkpoint, edit: impl FnOnce(&mut Value)) {
        let mut json: Value = serde_json::from_str(&self.read(&manifest_of(checkpoint))).unwrap();
        json.as_object_mut().unwrap().remove("checksum");
        edit(&mut json);
        self.write(&manifest_of(checkpoint), sealed(&json.to_string()));
    }
}

pub fn sealed(object: &str) -> String {
    let rest = &object[1..];
    format!(
        "{{\"checksum\":\"{}\",\n{rest}",
        blake3::hash(rest.as_bytes())
    )
}

pub fn manifest_of(checkpoint: &Checkpoint) -> String {
    format!("store/commits/{}/manifest.json", checkpoint.id)
}

pub fn weights_of(checkpoint: &Checkpoint) -> String {
    format!("store/data/{}/{}/weights", checkpoint.id, checkpoint.name)
}

pub fn key(text: &str) -> Key {
    Key::new(text).unwrap()
}

pub fn keep(count: usize) -> Policy {
    Policy {
        keep: NonZeroUsize::new(count),
        ..Policy::default()
    }
}

/// Does what `run` does after each commit.
pub async fn prune_and_collect(writer: &Writer, count: usize) {
    let pruned = writer.prune(&keep(count), |_| false).await.unwrap();
    assert!(pruned.failure.is_none(), "{pruned:?}");
    writer.collect().await.unwrap();
}

/// All that a restore promises about a tree.
pub fn snapshot(root: &Path) -> BTreeMap<Key, (EntryKind, u32, i64, blake3::Hash)> {
    let describe = |entry: Entry| {
        let bytes = if entry.is_file() {
            fs::read(root.join(&entry.path)).unwrap()
        } else {
            Vec::new()
        };
        (
            entry.path,
            (
                entry.kind,
                entry.mode,
                entry.stamp.mtime_ns,
                blake3::hash(&bytes),
            ),
        )
    };
    walk(root, &Key::root(), |_| false)
        .complete()
        .unwrap()
        .into_iter()
        .map(describe)
        .collect()
}

/// The files among `entries`, as the mirror sends them from below `root`.
pub fn outgoing(root: &Path, entries: &[Entry]) -> Vec<ckptsync_sync::Outgoing> {
    let outgoing = |entry: &Entry| ckptsync_sync::Outgoing {
        path: entry.path.clone(),
        source: ckptsync_sync::Source {
            path: root.join(&entry.path),
            stamp: entry.stamp,
            may_change: true,
        },
    };
    entries
        .iter()
        .filter(|it| it.is_file())
        .map(outgoing)
        .collect()
}
