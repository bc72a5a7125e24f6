//! Builds a [`View`] for unit tests, without a backend.

use std::collections::BTreeMap;
use std::sync::Arc;

use ckptsync_core::Key;

use super::{Summary, View};
use crate::MetricsJson;
use crate::id::{CheckpointId, Revision, Version};
use crate::manifest::{Author, Manifest, StoredEntry, StoredFile};
use crate::paths::Record;
use crate::records::Seen;

/// The first version of a checkpoint.
pub(crate) fn version(epoch: u64, sequence: u64) -> Version {
    Version::first(CheckpointId {
        epoch,
        sequence,
        suffix: 0,
    })
}

/// A revision that was made in the checkpoint's own epoch.
pub(crate) fn revision(of: Version, number: u64) -> Version {
    let epoch = of.id.epoch;
    Version {
        revision: Some(Revision { epoch, number }),
        ..of
    }
}

#[derive(Default)]
pub(crate) struct ViewBuilder {
    view: View,
    manifests: BTreeMap<Version, Option<Arc<Summary>>>,
}

impl ViewBuilder {
    /// Adds manifests that a writer committed.
    pub(crate) fn committed(self, versions: &[Version]) -> Self {
        versions.iter().fold(self, |builder, &version| {
            builder.manifest(version, Author::Writer, version)
        })
    }

    /// Adds a manifest that `save` committed.
    pub(crate) fn saved(self, version: Version) -> Self {
        self.manifest(version, Author::Save, version)
    }

    /// Adds a revision whose file was stored by the version `data`.
    pub(crate) fn sharing(self, version: Version, data: Version) -> Self {
        self.manifest(version, Author::Writer, data)
    }

    pub(crate) fn unreadable(mut self, version: Version) -> Self {
        self.manifests.insert(version, None);
        self
    }

    pub(crate) fn records(mut self, records: &[Record]) -> Self {
        self.view.records.extend(records);
        self
    }

    /// Adds the claim and the found record of a writer. Call it in the order of the epochs.
    pub(crate) fn found(mut self, epoch: u64, versions: &[Version]) -> Self {
        self.view.found = Some((epoch, seen(versions)));
        self.records(&[Record::Claim { epoch, nonce: 0 }, Record::Found { epoch }])
    }

    /// Adds the claim of a writer that has not written its found record yet.
    pub(crate) fn starting(mut self, epoch: u64, versions: &[Version]) -> Self {
        self.view.starting.push((epoch, seen(versions)));
        self.records(&[Record::Claim { epoch, nonce: 0 }])
    }

    pub(crate) fn build(mut self) -> View {
        for (version, summary) in self.manifests {
            self.view.add(version, summary);
        }
        self.view
    }

    fn manifest(mut self, version: Version, by: Author, data: Version) -> Self {
        let name = Key::new("model").unwrap();
        let manifest = Manifest {
            version,
            by,
            created: jiff::Timestamp::UNIX_EPOCH,
            name: name.clone(),
            step: None,
            metrics: MetricsJson::default(),
            best: None,
            score: None,
            origin: None,
            lineage: crate::Lineage::default(),
            nodes: 1,
            trees: None,
            copy_of: None,
            entries: vec![StoredEntry::bare(name, StoredFile::unsent(1, data))],
        };
        let summary = Arc::new(Summary::of(&manifest));
        self.manifests.insert(version, Some(summary));
        self
    }
}

fn seen(versions: &[Version]) -> Seen {
    Seen {
        versions: versions.iter().copied().collect(),
    }
}
