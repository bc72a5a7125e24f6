//! Works out which chunks of an index are wanted, and where each is written.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use ckptsync_core::Key;
use ckptsync_pack::{ChunkRef, Index, Place};
use ckptsync_sync::{Hash, Incoming, Meter};

use super::targets::Targets;
use crate::packed::local_chunks::{ChunksOfFiles, LocalBase, LocalChunks};
use crate::packed::names::Name;

/// Gaps are read only while all reads of packs stay within this many eighths of the files' size. That
/// leaves room for the index and the manifest.
const READ_IN_EIGHTHS: u64 = 15;

/// What the tasks that fetch the files of one index share.
pub(super) struct Plan {
    pub(super) index: Index,
    pub(super) packs: Vec<Name>,
    pub(super) targets: Targets,
    /// How many files each recipe is wanted for.
    copies: Vec<u64>,
    /// How many more bytes may be read that are not needed, in order to save requests.
    spare: AtomicU64,
}

/// One chunk at one offset of a recipe.
#[derive(Clone, Copy)]
pub(super) struct Use {
    pub(super) recipe: usize,
    number: u32,
    pub(super) at: u64,
    pub(super) local: Option<LocalBase>,
}

impl Plan {
    /// Fails with the path of a file that the index does not describe. Equal files share a recipe, so
    /// a plan is never much larger than its index.
    pub(super) fn of_files(
        (index, packs): (Index, Vec<Name>),
        files: Vec<Incoming>,
        earlier: &super::Earlier,
    ) -> Result<Self, Key> {
        let recipes = index.recipes.iter().enumerate();
        let recipes: HashMap<(Hash, u64), usize> = recipes
            .map(|(number, recipe)| ((recipe.file, recipe.size()), number))
            .collect();
        let mut targets = Targets::new(index.recipes.len());
        let mut copies = vec![0u64; index.recipes.len()];
        for file in files {
            let Some(&number) = recipes.get(&(file.hash, file.size)) else {
                return Err(file.path);
            };
            copies[number] += 1;
            if let Some(path) = earlier.get(&file.path) {
                targets.earlier.insert(number, path.clone());
            }
            targets.extend(number, file);
        }
        Ok(Self::new(index, packs, targets, copies))
    }

    /// A plan that puts the only recipe of `index` into memory.
    pub(super) fn into_memory(index: Index, packs: Vec<Name>) -> Self {
        let size = index.recipes.iter().map(|it| it.size()).sum();
        Self::new(index, packs, Targets::in_memory(size), vec![1])
    }

    fn new(index: Index, packs: Vec<Name>, targets: Targets, copies: Vec<u64>) -> Self {
        Self {
            index,
            packs,
            targets,
            copies,
            spare: AtomicU64::default(),
        }
    }

    /// The chunks that no interrupted fetch has written yet, in the order of the files. This blocks.
    pub(super) fn uses(&self, meter: &Meter) -> Vec<Use> {
        let mut uses = Vec::new();
        let recipes = self.index.recipes.iter().enumerate();
        for (recipe, chunks) in recipes.filter(|(number, _)| self.copies[*number] > 0) {
            let (chunks, mut at) = (&chunks.chunks, 0);
            for (is_written, number) in self.targets.written(recipe, chunks).into_iter().zip(0..) {
                let wanted = Use {
                    recipe,
                    number,
                    at,
                    local: None,
                };
                match is_written {
                    true => meter.add_reused(self.bytes_of(&wanted)),
                    false => uses.push(wanted),
                }
                at += u64::from(self.chunk(&wanted).length);
            }
        }
        uses
    }

    /// Notes the chunks of the files that have been written from deltas. This blocks.
    pub(super) fn note_written(&self, files: &mut ChunksOfFiles) {
        let recipes = self.index.recipes.iter().enumerate();
        for (number, recipe) in recipes.filter(|it| it.1.chunks.iter().any(|it| it.chain.is_some()))
        {
            for path in self.targets.paths(number) {
                files.insert(path, LocalChunks::of(recipe.cuts()));
            }
        }
    }

    pub(super) fn chunk(&self, wanted: &Use) -> &ChunkRef {
        &self.index.recipes[wanted.recipe].chunks[wanted.number as usize]
    }

    /// How many bytes of the files it provides.
    pub(super) fn bytes_of(&self, wanted: &Use) -> u64 {
        self.copies[wanted.recipe].saturating_mul(self.chunk(wanted).length.into())
    }

    /// The deltas that it needs, from the newest to the oldest.
    pub(super) fn deltas_of(&self, wanted: &Use) -> impl Iterator<Item = Place> {
        let chunk = self.chunk(wanted);
        let count = wanted.local.map(|it| usize::from(it.deltas));
        chunk.places().take(count.unwrap_or(chunk.links().len()))
    }

    pub(super) fn delta_bytes_of(&self, wanted: &Use) -> u64 {
        self.deltas_of(wanted).map(|it| u64::from(it.length)).sum()
    }

    /// Lets the reads for `uses` take a quarter more than they need, as long as that is well within
    /// twice the length of their chunks.
    pub(super) fn allow_reads_for(&self, uses: &[Use]) {
        let (mut length, mut needed) = (0, 0);
        for wanted in uses {
            let chunk = self.chunk(wanted);
            length += u64::from(chunk.length);
            needed += match wanted.local {
                Some(_) => self.delta_bytes_of(wanted),
                None => chunk.stored_bytes(),
            };
        }
        let spare = (length / 8 * READ_IN_EIGHTHS).saturating_sub(needed);
        let spare = spare.min(needed / 4);
        self.spare.store(spare, Ordering::Relaxed);
    }

    /// Whether this many more bytes may be read without need. If so, they count as read.
    pub(super) fn may_waste(&self, bytes: u64) -> bool {
        let less = |spare: u64| spare.checked_sub(bytes);
        let order = Ordering::Relaxed;
        self.spare.fetch_update(order, order, less).is_ok()
    }
}
