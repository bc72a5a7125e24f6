//! Finds the chunks, and the earlier states of chunks, that the local disk has already.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ckptsync_core::{Key, Result};
use ckptsync_pack::{Geometry, Recipe};
use ckptsync_sync::{Hash, aligned_buffer, blocking};
use ckptsync_tree::walk;
use futures::{StreamExt, TryStreamExt, stream};

use super::plan::{Plan, Use};
use crate::Store;
use crate::manifest::Manifest;
use crate::packed::local_chunks::LocalChunks;
use crate::packed::similar::Candidates;

/// For some files by their paths in the store, a local file that may be an earlier state.
pub(crate) type Earlier = HashMap<Key, PathBuf>;

impl Store {
    /// Looks below `folders` for an earlier state of each file that was saved with deltas. This blocks.
    pub(crate) fn earlier_states(&self, manifest: &Manifest, folders: &[PathBuf]) -> Earlier {
        let smallest = self.packing.smallest_delta_file();
        let wanted = manifest.entries.iter().filter_map(|entry| {
            let file = entry
                .file()
                .filter(|it| it.is_delta && it.size >= smallest)?;
            Some((entry, file.size))
        });
        let wanted = Vec::from_iter(wanted);
        let mut local = Vec::new();
        for folder in folders.iter().filter(|_| !wanted.is_empty()) {
            let files = walk(folder, &Key::root(), |_| false).entries.into_iter();
            let files = files.filter(|it| it.is_file() && it.stamp.size >= smallest);
            local.extend(files.map(|file| (folder.join(&file.path), file)));
        }
        local.sort_by_key(|(_, file)| std::cmp::Reverse(file.stamp.mtime_ns));
        let local = local.into_iter();
        let candidates = Candidates::new(local.map(|(path, it)| (it.path, it.stamp.size, path)));
        let found = wanted.into_iter().filter_map(|(entry, size)| {
            let stored = entry.stored_as.as_ref().unwrap_or(&entry.path);
            Some((
                stored.clone(),
                candidates.closest(&entry.path, size)?.clone(),
            ))
        });
        found.collect()
    }

    /// Notes in `uses` the latest state of each chunk that the earlier files have.
    pub(super) async fn find_local_bases(&self, plan: &Arc<Plan>, uses: &mut [Use]) -> Result<()> {
        for uses in uses.chunk_by_mut(|a, b| a.recipe == b.recipe) {
            if let Some(path) = plan.targets.earlier.get(&uses[0].recipe) {
                let local = self.local_chunks(path, plan, uses[0].recipe).await?;
                for wanted in uses {
                    wanted.local = local.latest_state_of(plan.chunk(wanted));
                }
            }
        }
        Ok(())
    }

    async fn local_chunks(
        &self,
        path: &Path,
        plan: &Arc<Plan>,
        recipe: usize,
    ) -> Result<LocalChunks> {
        let (path, plan, geometry) = (path.to_owned(), plan.clone(), self.packing.geometry);
        let (restored, known) = (self.packing.restored.clone(), path.clone());
        if let Some(chunks) = blocking(move || Ok(restored.lock().take(&known))).await? {
            return Ok(chunks);
        }
        let cut = move || Ok(cut(&path, &plan.index.recipes[recipe], geometry));
        let Some((file, ranges)) = self.compute(cut).await? else {
            return Ok(LocalChunks::default());
        };
        let segment = |range: &Range<u64>| range.start / geometry.segment;
        let segments = ranges.chunk_by(|a, b| segment(a) == segment(b));
        let (file, segments) = (Arc::new(file), Vec::from_iter(segments.map(<[_]>::to_vec)));
        let hash = |ranges: Vec<Range<u64>>| {
            let file = file.clone();
            self.compute(move || Ok(hash(&file, &ranges)))
        };
        let hashed = stream::iter(segments).map(hash);
        let hashed = hashed.buffer_unordered(self.packing.threads).boxed();
        Ok(LocalChunks::of(hashed.try_concat().await?))
    }
}

/// Cuts the earlier file at `path` where a writer would have: at its tensors, or else at the same
/// offsets as the new file, whose `recipe` this is.
fn cut(path: &Path, recipe: &Recipe, geometry: Geometry) -> Option<(File, Vec<Range<u64>>)> {
    let file = File::open(path).ok()?;
    let size = file.metadata().ok()?.len();
    let ranges = match geometry.regions(&file, size) {
        Some(regions) => regions
            .iter()
            .flat_map(|it| geometry.chunks_of(it))
            .collect(),
        None if size == recipe.size() => recipe.cuts().map(|(_, range)| range).collect(),
        None => return None,
    };
    Some((file, ranges))
}

/// A chunk that cannot be read is left out.
fn hash(file: &File, ranges: &[Range<u64>]) -> Vec<(Hash, Range<u64>)> {
    let length = |range: &Range<u64>| (range.end - range.start) as usize;
    let mut buffer = aligned_buffer(ranges.iter().map(length).max().unwrap_or(0));
    let hashed = ranges.iter().filter_map(|range| {
        let bytes = &mut buffer[..length(range)];
        file.read_exact_at(bytes, range.start).ok()?;
        Some((blake3::hash(bytes), range.clone()))
    });
    hashed.collect()
}
