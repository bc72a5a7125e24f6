//! A local file that lists what has been uploaded for a commit that is not finished yet.
//!
//! Its first line is the store's location, and each other line is one JSON object. It is only a hint:
//! a line that is lost costs an upload, and whatever a line names is checked before it is used.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ckptsync_core::{Error, Key, Location, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::task::blocking;

/// Lets an upload go on where an earlier attempt was interrupted, in this process or another.
#[derive(Debug)]
pub struct UploadJournal {
    path: PathBuf,
    header: String,
    file: Mutex<File>,
    /// By an id that the sender gives to the bytes.
    sent: Mutex<HashMap<String, Sent>>,
}

/// How far the upload of one object has got.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Sent {
    Parts(SentParts),
    Object(SentObject),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SentParts {
    pub(super) key: Key,
    pub(super) upload: String,
    /// By their indexes.
    pub(super) parts: BTreeMap<usize, SentPart>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SentPart {
    pub(super) hash: String,
    pub(super) receipt: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SentObject {
    pub(super) key: Key,
    /// A pack has none, since its id says what it holds.
    pub(super) hash: Option<String>,
    /// What the backend reported just after the upload.
    pub(super) version: Option<String>,
}

impl UploadJournal {
    /// Opens or creates the journal at `path`, for uploads to `store`. It fails if another process has
    /// it open. This call blocks.
    pub fn open(path: &Path, store: &Location) -> Result<Arc<Self>> {
        let open = || {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            let mut options = File::options();
            let file = options.read(true).append(true).create(true).open(path)?;
            if let Err(fs::TryLockError::WouldBlock) = file.try_lock() {
                return Err(io::Error::other("another process is using it"));
            }
            let (header, mut sent) = (store.to_string(), HashMap::new());
            let mut lines = BufReader::new(&file).lines().map_while(io::Result::ok);
            if lines.next().as_ref() == Some(&header) {
                for (id, line) in lines.filter_map(|it| serde_json::from_str(&it).ok()) {
                    merge(&mut sent, id, line);
                }
            }
            if sent.is_empty() {
                file.set_len(0)?;
            }
            Ok(Arc::new(Self {
                path: path.to_owned(),
                header,
                file: Mutex::new(file),
                sent: Mutex::new(sent),
            }))
        };
        open().map_err(|cause| Error::io("open", path, cause))
    }

    /// Whether it lists nothing.
    pub fn is_empty(&self) -> bool {
        self.sent.lock().is_empty()
    }

    /// Forgets everything, once it has been committed.
    pub async fn clear(self: &Arc<Self>) {
        if !std::mem::take(&mut *self.sent.lock()).is_empty() {
            self.change_file(|_, file| file.set_len(0)).await;
        }
    }

    pub(super) fn get(&self, id: &str) -> Option<Sent> {
        self.sent.lock().get(id).cloned()
    }

    pub(super) async fn add(self: &Arc<Self>, id: &str, sent: Sent) {
        let line = serde_json::to_string(&(id, &sent)).unwrap_or_default();
        merge(&mut self.sent.lock(), id.to_owned(), sent);
        // The line break comes first, so that a line that a kill has cut short spoils no other.
        self.change_file(move |header, file| {
            let header = if file.metadata()?.len() == 0 {
                header
            } else {
                ""
            };
            file.write_all(format!("{header}\n{line}").as_bytes())
        })
        .await;
    }

    async fn change_file(
        self: &Arc<Self>,
        change: impl FnOnce(&str, &mut File) -> io::Result<()> + Send + 'static,
    ) {
        let journal = self.clone();
        let changed = blocking(move || {
            change(&journal.header, &mut journal.file.lock())
                .map_err(|cause| Error::io("write", &journal.path, cause))
        });
        if let Err(error) = changed.await {
            tracing::debug!("{error}");
        }
    }
}

impl Drop for UploadJournal {
    fn drop(&mut self) {
        if self.is_empty() {
            let _ = fs::remove_file(&self.path);
        }
        // A child that is being started may still have a copy of the descriptor.
        let _ = self.file.lock().unlock();
    }
}

fn merge(all: &mut HashMap<String, Sent>, id: String, new: Sent) {
    match (all.get_mut(&id), new) {
        (Some(Sent::Parts(old)), Sent::Parts(new)) if old.upload == new.upload => {
            old.parts.extend(new.parts)
        }
        (_, new) => drop(all.insert(id, new)),
    }
}

/// Notes the parts of one file in a journal.
#[derive(Clone)]
pub(super) struct PartNotes {
    pub(super) journal: Arc<UploadJournal>,
    pub(super) id: String,
}

impl PartNotes {
    pub(super) async fn add(&self, key: Key, upload: String, index: usize, part: SentPart) {
        let parts = [(index, part)].into();
        let sent = Sent::Parts(SentParts { key, upload, parts });
        self.journal.add(&self.id, sent).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(journal: &Arc<UploadJournal>, upload: &str, index: usize) -> impl Future<Output = ()> {
        let (journal, id, upload) = (journal.clone(), "w".to_owned(), upload.to_owned());
        let (hash, receipt) = (String::new(), String::new());
        let (notes, key) = (PartNotes { journal, id }, Key::new("w").unwrap());
        async move {
            notes
                .add(key, upload, index, SentPart { hash, receipt })
                .await
        }
    }

    #[tokio::test]
    async fn it_is_read_back_despite_a_cut_line_but_not_for_another_store() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let open = |store: &str| UploadJournal::open(&path, &store.parse().unwrap());
        let journal = open("s3://a").unwrap();
        assert!(open("s3://a").is_err());
        part(&journal, "lost", 7).await;
        part(&journal, "second", 0).await;
        journal.file.lock().write_all(b"\n[\"w\",{\"par").unwrap();
        part(&journal, "second", 2).await;
        drop(journal);

        let Some(Sent::Parts(sent)) = open("s3://a").unwrap().get("w") else {
            panic!("the parts are not listed");
        };
        assert_eq!(Vec::from_iter(sent.parts.into_keys()), [0, 2]);
        assert!(open("s3://b").unwrap().is_empty());
        assert!(!path.exists());
    }
}
