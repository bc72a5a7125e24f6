//! Finds on the local disk the stored files that the files of a save can be deltas of.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::PathBuf;

use ckptsync_core::{ErrorKind, Key, Result};
use ckptsync_sync::{Hash, Outgoing};
use ckptsync_tree::Stamp;

use crate::Store;
use crate::manifest::{Manifest, StoredEntry};
use crate::packed::names::Name;
use crate::packed::similar::Candidates;
use crate::store::each;

/// A stored file that seems to be on the local disk too.
#[derive(Clone, Debug)]
pub(super) struct Predecessor {
    pub(super) path: PathBuf,
    pub(super) hash: Hash,
}

impl Store {
    /// The predecessor of each of `files`, among the files in the `bases` that the node `rank` wrote.
    pub(super) async fn predecessors(
        &self,
        files: &[Outgoing],
        bases: &[Name],
        rank: u32,
    ) -> Result<Vec<Option<Predecessor>>> {
        let smallest = self.packing.smallest_delta_file();
        let is_wanted = files.iter().any(|it| it.source.stamp.size >= smallest);
        let earlier = self.packing.earlier.lock().clone();
        let Some(earlier) = earlier.filter(|_| is_wanted) else {
            return Ok(vec![None; files.len()]);
        };
        let own = bases.iter().filter(|name| name.item.rank == rank);
        let versions = BTreeSet::from_iter(own.map(|name| name.version));
        let read = |version| async move {
            let manifest = match self.read_manifest(version).await {
                Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NotFound) => {
                    return Ok(Vec::new());
                }
                manifest => manifest?,
            };
            Ok(packed_files(manifest, rank, smallest))
        };
        let stored = each(versions.into_iter().rev().collect(), read).await?;
        let (stored, files) = (stored.concat(), files.to_vec());
        let has_stored = !stored.is_empty();
        let found = self
            .compute(move || Ok(find(&earlier.roots(), stored, &files)))
            .await?;
        if has_stored
            && found.iter().all(Option::is_none)
            && self.is_first_warning("no predecessor".to_owned())
        {
            tracing::info!(
                "the files of the checkpoint before were not found on this disk, so this one has no deltas"
            );
        }
        Ok(found)
    }
}

fn packed_files(manifest: Manifest, rank: u32, smallest: u64) -> Vec<StoredEntry> {
    let Manifest {
        version,
        mut entries,
        ..
    } = manifest;
    entries.retain(|entry| {
        let file = entry.file().filter(|it| it.size >= smallest);
        let index = file.and_then(|it| it.index_name());
        index.is_some_and(|it| (it.version, it.item.rank) == (version, rank))
    });
    entries
}

/// `stored` are from the newest to the oldest. This blocks.
fn find(
    roots: &[PathBuf],
    stored: Vec<StoredEntry>,
    files: &[Outgoing],
) -> Vec<Option<Predecessor>> {
    let rewritten: HashSet<&Key> = files.iter().map(|file| &file.path).collect();
    let on_disk = |entry: StoredEntry| {
        let file = entry.file()?;
        let paths = roots.iter().map(|root| root.join(entry.path_in_dir()));
        let copies = paths.filter_map(|path| {
            let stamp = Stamp::of(&path.metadata().ok().filter(fs::Metadata::is_file)?);
            (stamp.size == file.size).then_some((stamp.mtime_ns == entry.mtime_ns, path))
        });
        // A restore may have moved the mtime, but so has a trainer that saves under the same name.
        let (is_untouched, path) = copies.max_by_key(|(is_untouched, _)| *is_untouched)?;
        let hash = file.hash;
        (is_untouched || !rewritten.contains(&entry.path))
            .then(|| (entry.path.clone(), file.size, Predecessor { path, hash }))
    };
    let candidates = Candidates::new(stored.into_iter().filter_map(on_disk));
    let closest = |file: &Outgoing| candidates.closest(&file.path, file.source.stamp.size);
    files.iter().map(|file| closest(file).cloned()).collect()
}
