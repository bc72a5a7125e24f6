//! The bodies of the records in `writers/`, and how records are written, read and deleted.

use std::collections::BTreeSet;

use ckptsync_core::{ErrorKind, Key, Result};
use ckptsync_sync::blocking;
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::damage::again_if_damaged;
use crate::envelope;
use crate::id::Version;
use crate::packed::Name;
use crate::paths::Record;
use crate::store::Store;

/// A `save` or a sweep holds no epoch, so only the age of its record can show that it has died.
/// Each gives up after half this time, which leaves a margin for the clocks of other machines.
pub(crate) const RECORD_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// The body of a claim and of a found record: the manifests that counted when it was written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub(crate) versions: BTreeSet<Version>,
}

/// The body of an upload, save or removal record: what its version's data folder may hold.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub(crate) time: Timestamp,
    pub(crate) files: Vec<Key>,
    /// The indexes that a packed upload builds on. They stay for as long as this record does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) bases: Vec<Name>,
}

/// The body of a sweep, pin or follower record.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Dated {
    pub(crate) time: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Multipart {
    pub(crate) key: Key,
    pub(crate) upload: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct Damage {
    pub(crate) time: Timestamp,
    pub(crate) fault: String,
}

impl Store {
    pub(crate) async fn write_record(
        &self,
        record: Record,
        body: &(impl Serialize + Sync),
    ) -> Result<()> {
        self.write_sealed(&record.key(), body).await
    }

    pub(crate) async fn write_sealed(
        &self,
        key: &Key,
        body: &(impl Serialize + Sync),
    ) -> Result<()> {
        let bytes = envelope::seal(body, &[])?;
        self.remote().write_record(key, bytes).await
    }

    /// Writes a record whose body is only the time.
    pub(crate) async fn write_dated(&self, record: Record) -> Result<()> {
        self.write_record(record, &Dated { time: self.now() }).await
    }

    /// Stops version 0.1.0 from deleting in this store, because it would take all series for one.
    /// Call it before a commit that leaves the store with more than one to restore.
    pub async fn guard_series(&self) -> Result<()> {
        self.write_guard(Record::SERIES_GUARD).await
    }

    /// Writes one of the known guards, which stops version 0.1.0 from deleting in this store.
    pub(crate) async fn write_guard(&self, guard: Record) -> Result<()> {
        let known = Record::KNOWN_GUARDS.into_iter().find(|it| it.0 == guard);
        let body = serde_json::json!({ "feature": known.map(|it| it.1) });
        self.write_record(guard, &body).await
    }

    /// Returns `None` for a record that cannot be read, such as one that a killed process left
    /// half-written.
    pub(crate) async fn read_record<T>(&self, record: Record) -> Result<Option<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        self.read_sealed(&record.key()).await
    }

    /// Fails with [`ErrorKind::Damaged`] for a record that cannot be read.
    pub(crate) async fn read_intact<T>(&self, record: Record) -> Result<T>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let key = record.key();
        let body = self.read_sealed(&key).await?;
        body.ok_or_else(|| self.damaged(&key, "cannot be read"))
    }

    async fn read_sealed<T>(&self, key: &Key) -> Result<Option<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let read = || async {
            let bytes = self.remote().read_record(key, envelope::MAX_BYTES).await?;
            blocking(move || envelope::check(&bytes).and_then(|()| envelope::parse(&bytes))).await
        };
        match again_if_damaged(read).await {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
            Err(error) if error.kind() == ErrorKind::TooNew => {
                Err(error.context(format!("cannot read {}", self.location().join(key))))
            }
            body => body.map(Some),
        }
    }

    /// Like [`Self::read_record`], but also returns `None` if the record has been deleted.
    pub(crate) async fn read_record_if_there<T>(&self, record: Record) -> Result<Option<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        self.read_if_there(&record.key()).await
    }

    /// `None` if nothing readable is at `key`.
    pub(crate) async fn read_if_there<T>(&self, key: &Key) -> Result<Option<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        match self.read_sealed(key).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            body => body,
        }
    }

    /// Deletes a record or a manifest, each of which is alone in its folder.
    pub(crate) async fn delete_with_folder(&self, key: Key) -> Result<()> {
        let folder = key.parent().unwrap_or_default();
        self.remote()
            .remove(&folder, &[Key::new(key.name())?])
            .await
    }
}
