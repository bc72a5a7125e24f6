//! Reads any run of a packed file's chunks into memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ckptsync_core::Result;
use ckptsync_pack::{ChunkRef, Index, Recipe, Unpacker};
use ckptsync_sync::Meter;

use super::Fetch;
use super::plan::Plan;
use crate::Store;
use crate::manifest::StoredFile;
use crate::packed::names::Name;
use crate::packed::pool::Pool;

pub(crate) struct PackedFile {
    packs: Vec<Name>,
    recipe: Recipe,
    unpackers: Arc<Pool<Unpacker>>,
}

impl PackedFile {
    pub(crate) async fn open(store: &Store, name: Name, file: &StoredFile) -> Result<Self> {
        let (index, packs) = store.read_index(name).await?;
        let mut recipes = index.recipes.into_iter();
        let recipe = recipes.find(|it| it.file == file.hash && it.size() == file.size);
        Ok(Self {
            packs,
            recipe: recipe.ok_or_else(|| store.damaged(&name.index(), "does not list the file"))?,
            unpackers: Arc::default(),
        })
    }

    pub(crate) fn chunks(&self) -> &[ChunkRef] {
        &self.recipe.chunks
    }

    /// The bytes of the chunks with these numbers, each checked.
    pub(crate) async fn read(&self, store: &Store, numbers: Range<usize>) -> Result<Vec<u8>> {
        let mut chunks = self.chunks()[numbers].to_vec();
        // A large file has many packs, so the plan gets only those that it needs.
        let (mut packs, mut renumbered) = (Vec::new(), BTreeMap::new());
        for place in chunks.iter_mut().flat_map(ChunkRef::places_mut) {
            place.pack = *renumbered.entry(place.pack).or_insert_with(|| {
                packs.push(self.packs[place.pack as usize]);
                packs.len() as u32 - 1
            });
        }
        let file = self.recipe.file;
        let index = Index {
            packs: Vec::new(),
            recipes: vec![Recipe { file, chunks }],
        };
        let (plan, meter) = (Arc::new(Plan::into_memory(index, packs)), Meter::default());
        let fetch = Fetch::new(store, &meter, false, self.unpackers.clone());
        fetch.chunks(&plan, &plan.uses(&meter)).await?;
        Ok(plan.targets.take_memory())
    }
}
