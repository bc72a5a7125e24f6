//! Tracks where each chunk of an upload is stored, and builds the upload's indexes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ckptsync_pack::{Chain, ChunkRef, Index, Place, Recipe};
use ckptsync_sync::Hash;

use crate::packed::bases::KnownChunks;
use crate::packed::names::Name;

/// The pack numbers in its places count the known packs first, and the upload's own packs after
/// them.
pub(super) struct IndexBuilder {
    known: Arc<KnownChunks>,
    own: HashMap<Hash, (Place, Option<Box<Chain>>)>,
    open_index: Name,
    recipes: Vec<Recipe>,
    files: HashSet<Hash>,
    /// How many chunks and files the open index has. It is full at `capacity`.
    entries: usize,
    capacity: usize,
}

impl IndexBuilder {
    pub(super) fn new(known: Arc<KnownChunks>, first: Name, capacity: usize) -> Self {
        Self {
            known,
            own: HashMap::new(),
            open_index: first,
            recipes: Vec::new(),
            files: HashSet::new(),
            entries: 0,
            capacity,
        }
    }

    /// If this upload has stored the chunk already, points `chunk` there and returns `true`.
    pub(super) fn reuse_own(&self, chunk: &mut ChunkRef) -> bool {
        let own = self.own.get(&chunk.hash).cloned();
        own.map(|own| (chunk.place, chunk.chain) = own).is_some()
    }

    /// Points `chunk` to `place`, which is among the upload's own packs.
    pub(super) fn add_chunk(&mut self, chunk: &mut ChunkRef, mut place: Place) {
        place.pack += self.known.packs.len() as u32;
        chunk.place = place;
        self.own.insert(chunk.hash, (place, chunk.chain.clone()));
    }

    /// The index that the next file goes into.
    pub(super) fn open_index(&self) -> Name {
        self.open_index
    }

    pub(super) fn add_file(&mut self, recipe: Recipe) {
        if self.files.insert(recipe.file) {
            self.entries += 1 + recipe.chunks.len();
            self.recipes.push(recipe);
        }
    }

    pub(super) fn is_index_empty(&self) -> bool {
        self.recipes.is_empty()
    }

    pub(super) fn is_index_full(&self) -> bool {
        self.entries >= self.capacity
    }

    /// Returns the open index, which names only the packs that it uses, and opens the next one.
    pub(super) fn close_index(&mut self) -> Index {
        let (mut packs, mut numbers) = (Vec::new(), HashMap::new());
        let mut recipes = std::mem::take(&mut self.recipes);
        let chunks = recipes.iter_mut().flat_map(|recipe| &mut recipe.chunks);
        for place in chunks.flat_map(ChunkRef::places_mut) {
            let pack = place.pack;
            place.pack = *numbers.entry(pack).or_insert_with(|| {
                packs.push(self.name_of(pack).to_string());
                packs.len() as u32 - 1
            });
        }
        self.open_index = self.open_index.numbered(self.open_index.item.number + 1);
        self.files.clear();
        self.entries = 0;
        Index { packs, recipes }
    }

    fn name_of(&self, pack: u32) -> Name {
        match pack.checked_sub(self.known.packs.len() as u32) {
            Some(own) => self.open_index.numbered(own),
            None => self.known.packs[pack as usize],
        }
    }
}
