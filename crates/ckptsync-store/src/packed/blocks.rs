//! Stores the files of a tree as blocks in packs.
//!
//! Blocks are cut at fixed offsets, and not by content as a checkpoint's chunks are. A log then costs
//! only its last block again, and a database only the blocks whose pages have changed.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use blake3::{Hash, Hasher};
use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_pack::{ChunkRef, Index, MAX_INDEX, Packer, Place, Recipe, place_frame};
use ckptsync_sync::blocking;
use ckptsync_tree::Content;

use super::inventory::Inventory;
use super::names::{Name, PackCopy, ShareItem};
use crate::id::Version;
use crate::store::each;
use crate::{Store, paths};

const BLOCK: u64 = 64 << 10;
/// Every tree's index lists every block, so a file above [`LARGE_FILE`] has larger ones.
const LARGE_BLOCK: u64 = 1 << 20;
const LARGE_FILE: u64 = 256 << 20;
/// A pack that is cut off is lost. So the first is small, and each is twice the size of the one before.
const FIRST_PACK: usize = 1 << 20;
const LARGEST_PACK: usize = 8 << 20;
/// A batch ends after reading this much, even if its pack is not full, so that it can be given up soon.
const BATCH: u64 = 64 << 20;
/// With more folders of packs than this, one listing of all packs is cheaper than one of each.
const FOLDERS_LISTED_SINGLY: usize = 16;

/// A block, and where it is stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pack: Name,
    hash: Hash,
    length: u32,
    /// Its `pack` means nothing outside an index.
    place: Place,
}

/// The blocks of files, by the hash of the whole file.
pub(crate) type Recipes = HashMap<Hash, Arc<[Block]>>;

/// The start of a large file, stored when time ran out. The next upload continues from there.
#[derive(Clone, Debug)]
pub(crate) struct PartialFile {
    content: Arc<Content>,
    hasher: Hasher,
    blocks: Vec<Block>,
}

/// One node's upload of one tree.
pub(crate) struct BlockUpload<'a> {
    store: &'a Store,
    version: Version,
    rank: u32,
    base: &'a Recipes,
    added: Recipes,
    /// Why each of the files that could not be read failed.
    pub(crate) failures: HashMap<Key, String>,
    pub(crate) partial: Option<PartialFile>,
}

/// Collects new blocks into the open pack.
pub(crate) struct PackWriter {
    known: HashMap<Hash, Block>,
    packer: Packer,
    frame: Vec<u8>,
    pack: Vec<u8>,
    name: Name,
}

/// Reads files into packs, one batch at a time, on a thread that may block.
struct Reader {
    writer: PackWriter,
    files: VecDeque<(Key, Arc<Content>)>,
    /// For the first of `files`. Its count is the offset to read from.
    hasher: Hasher,
    buffer: Vec<u8>,
}

/// What one batch has read of one file.
struct Piece {
    path: Key,
    content: Arc<Content>,
    blocks: Vec<Block>,
    hasher: io::Result<Hasher>,
}

impl<'a> BlockUpload<'a> {
    /// `base` must be the recipes of an index that the version's record protects.
    pub(crate) fn new(store: &'a Store, version: Version, rank: u32, base: &'a Recipes) -> Self {
        Self {
            store,
            version,
            rank,
            base,
            added: Recipes::new(),
            failures: HashMap::new(),
            partial: None,
        }
    }

    /// The blocks of `content`, if they are all stored.
    pub(crate) fn recipe(&self, content: &Content) -> Option<&Arc<[Block]>> {
        let hash = content.hash()?;
        self.added.get(&hash).or_else(|| self.base.get(&hash))
    }

    /// Stores the bulk of the files. If this is cancelled, what it has stored so far still counts.
    pub(crate) async fn send_large(
        &mut self,
        mut files: Vec<(Key, Arc<Content>)>,
        partial: Option<&PartialFile>,
    ) -> Result<()> {
        let is_begun =
            |content: &Arc<Content>| partial.is_some_and(|it| Arc::ptr_eq(&it.content, content));
        files.sort_by_key(|(_, content)| (!is_begun(content), content.size()));
        let Some((_, first)) = files.first() else {
            return Ok(());
        };
        self.partial = partial.filter(|_| is_begun(first)).cloned();
        let hasher = self.partial.as_ref().map(|it| it.hasher.clone());
        let mut next = Reader::new(self.writer(), files, hasher.unwrap_or_default())
            .read_batch()
            .await?;
        loop {
            let (mut reader, pieces) = next;
            let (pack, is_last) = (reader.writer.take_pack(), reader.files.is_empty());
            let store = async {
                self.put_pack(pack).await?;
                self.accept(pieces);
                Ok(())
            };
            if is_last {
                return store.await;
            }
            ((), next) = futures::try_join!(store, reader.read_batch())?;
        }
    }

    /// Stores the smallest files, except for the last pack, which [`Self::finish`] completes and sends.
    pub(crate) async fn send_small(
        &mut self,
        files: Vec<(Key, Arc<Content>)>,
    ) -> Result<PackWriter> {
        let (mut reader, large) = (
            Reader::new(self.writer(), files, Hasher::new()),
            self.partial.take(),
        );
        while !reader.files.is_empty() {
            self.put_pack(reader.writer.take_pack()).await?;
            let pieces;
            (reader, pieces) = reader.read_batch().await?;
            self.accept(pieces);
        }
        self.partial = large;
        Ok(reader.writer)
    }

    /// Stores `listing`, and an index of it and of the files in `contents`. Returns the index's name
    /// and its recipes.
    pub(crate) async fn finish(
        &self,
        mut writer: PackWriter,
        listing: Vec<u8>,
        contents: impl Iterator<Item = &Arc<Content>>,
    ) -> Result<(Name, Recipes)> {
        let recipe =
            |content: &Arc<Content>| Some((content.hash()?, self.recipe(content)?.clone()));
        let mut recipes: Recipes = contents.filter_map(recipe).collect();
        // As the recipe of a shorter file, the stored part is kept until the next upload needs it.
        recipes.extend(
            self.partial
                .iter()
                .map(|it| (it.hasher.finalize(), it.blocks[..].into())),
        );
        let name = writer.name;
        let (packs, index, recipes) = blocking(move || {
            let (mut packs, mut blocks) = (Vec::new(), Vec::new());
            for bytes in listing.chunks(BLOCK as usize) {
                packs.extend((writer.pack.len() >= LARGEST_PACK).then(|| writer.take_pack()));
                blocks.push(writer.add(bytes));
            }
            packs.push(writer.take_pack());
            recipes.insert(blake3::hash(&listing), blocks.into());
            Ok((packs, Bytes::from(index_of(&recipes).encode()), recipes))
        })
        .await?;
        if index.len() as u64 > MAX_INDEX {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the files have too many blocks for one index",
            ));
        }
        let (engine, key) = (self.store.engine()?, name.index());
        futures::try_join!(
            each(packs, |pack| self.put_pack(pack)),
            engine.put(&key, &index)
        )?;
        Ok((name, recipes))
    }

    /// Each writer has a folder of its own, so one that is given up leaves no name to be used twice.
    fn writer(&self) -> PackWriter {
        let blocks = self
            .base
            .values()
            .chain(self.added.values())
            .flat_map(|it| it.iter());
        let item = ShareItem {
            rank: self.rank,
            nonce: self.store.random(),
            number: 0,
        };
        PackWriter {
            known: blocks.map(|block| (block.hash, *block)).collect(),
            packer: Packer::default(),
            frame: Vec::new(),
            pack: Vec::new(),
            name: Name {
                version: self.version,
                item,
            },
        }
    }

    async fn put_pack(&self, pack: Option<(Name, Bytes)>) -> Result<()> {
        match pack {
            Some((name, bytes)) => {
                self.store
                    .engine()?
                    .put(&name.pack(PackCopy::Original), &bytes)
                    .await
            }
            None => Ok(()),
        }
    }

    fn accept(&mut self, pieces: Vec<Piece>) {
        for Piece {
            path,
            content,
            blocks: new,
            hasher,
        } in pieces
        {
            let mut blocks = self.partial.take().map_or_else(Vec::new, |it| it.blocks);
            blocks.extend(new);
            match hasher {
                Ok(hasher) if hasher.count() < content.size() => {
                    self.partial = Some(PartialFile {
                        content,
                        hasher,
                        blocks,
                    })
                }
                Ok(hasher) if content.confirm_hash(hasher.finalize()) => {
                    drop(self.added.insert(hasher.finalize(), blocks.into()))
                }
                Ok(_) => drop(
                    self.failures
                        .insert(path, "it changed before it was uploaded".to_owned()),
                ),
                Err(cause) => drop(self.failures.insert(path, cause.to_string())),
            }
        }
    }
}

impl Reader {
    fn new(writer: PackWriter, files: Vec<(Key, Arc<Content>)>, hasher: Hasher) -> Self {
        Self {
            writer,
            files: files.into(),
            hasher,
            buffer: Vec::new(),
        }
    }

    /// Reads until a pack is full.
    async fn read_batch(mut self) -> Result<(Self, Vec<Piece>)> {
        blocking(move || {
            let (mut pieces, mut room) = (Vec::new(), BATCH);
            while room > 0
                && !self.writer.is_full()
                && let Some((path, content)) = self.files.front().cloned()
            {
                let mut blocks = Vec::new();
                let read = content.open().and_then(|file| {
                    let read = self.read_blocks(&file, content.size(), &mut room, &mut blocks);
                    content.check(&file).and(read)
                });
                let hasher = read.map(|()| self.hasher.clone());
                if !hasher.as_ref().is_ok_and(|it| it.count() < content.size()) {
                    self.files.pop_front();
                    self.hasher.reset();
                }
                pieces.push(Piece {
                    path,
                    content,
                    blocks,
                    hasher,
                });
            }
            Ok((self, pieces))
        })
        .await
    }

    fn read_blocks(
        &mut self,
        file: &File,
        size: u64,
        room: &mut u64,
        blocks: &mut Vec<Block>,
    ) -> io::Result<()> {
        let block = if size > LARGE_FILE {
            LARGE_BLOCK
        } else {
            BLOCK
        };
        while self.hasher.count() < size && *room > 0 && !self.writer.is_full() {
            let offset = self.hasher.count();
            let length = block.min(size - offset);
            self.buffer.resize(length as usize, 0);
            file.read_exact_at(&mut self.buffer, offset)?;
            self.hasher.update(&self.buffer);
            blocks.push(self.writer.add(&self.buffer));
            *room = room.saturating_sub(length);
        }
        Ok(())
    }
}

impl PackWriter {
    fn add(&mut self, bytes: &[u8]) -> Block {
        let hash = blake3::hash(bytes);
        *self.known.entry(hash).or_insert_with(|| {
            self.frame.clear();
            self.packer.pack(bytes, &hash, &mut self.frame);
            let (offset, length) = (self.pack.len() as u32, self.frame.len() as u32);
            self.pack.resize((offset + length) as usize, 0);
            place_frame(&self.frame, &mut self.pack, offset);
            let place = Place {
                pack: 0,
                offset,
                length,
            };
            Block {
                pack: self.name,
                hash,
                length: bytes.len() as u32,
                place,
            }
        })
    }

    fn is_full(&self) -> bool {
        self.pack.len() >= (FIRST_PACK << self.name.item.number.min(8)).min(LARGEST_PACK)
    }

    fn take_pack(&mut self) -> Option<(Name, Bytes)> {
        let name = Some(self.name).filter(|_| !self.pack.is_empty())?;
        self.name = name.numbered(name.item.number + 1);
        Some((name, std::mem::take(&mut self.pack).into()))
    }
}

fn index_of(recipes: &Recipes) -> Index {
    let (mut packs, mut numbers) = (Vec::new(), HashMap::new());
    let mut chunk_of = |block: &Block| {
        let pack = *numbers.entry(block.pack).or_insert_with(|| {
            packs.push(block.pack.to_string());
            packs.len() as u32 - 1
        });
        ChunkRef {
            hash: block.hash,
            length: block.length,
            place: Place {
                pack,
                ..block.place
            },
            chain: None,
        }
    };
    let recipes = recipes.iter().map(|(&file, blocks)| Recipe {
        file,
        chunks: blocks.iter().map(&mut chunk_of).collect(),
    });
    let recipes = recipes.collect();
    Index { packs, recipes }
}

impl Store {
    /// The recipes in `index` whose packs all seem to be there. One that is lost or damaged would
    /// otherwise spoil every later tree.
    pub(crate) async fn intact_recipes(&self, index: Name) -> Result<Recipes> {
        let (index, packs) = match self.read_index(index).await {
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NotFound) => {
                return Ok(Recipes::new());
            }
            index => index?,
        };
        let mut folders: BTreeSet<Key> = packs.iter().map(|pack| pack.folder()).collect();
        if folders.len() > FOLDERS_LISTED_SINGLY {
            folders = [paths::packs()].into();
        }
        let mut present = Inventory::default();
        for listed in each(Vec::from_iter(folders), |folder| async move {
            self.inventory(&folder).await
        })
        .await?
        {
            present.packs.extend(listed.packs);
        }
        let block = |chunk: ChunkRef| {
            let pack = packs[chunk.place.pack as usize];
            let is_there = present
                .packs
                .get(&pack)?
                .seems_to_hold(chunk.place.range().end);
            (is_there && chunk.chain.is_none()).then_some(Block {
                pack,
                hash: chunk.hash,
                length: chunk.length,
                place: chunk.place,
            })
        };
        let recipe = |it: Recipe| {
            Some((
                it.file,
                it.chunks.into_iter().map(block).collect::<Option<_>>()?,
            ))
        };
        Ok(index.recipes.into_iter().filter_map(recipe).collect())
    }
}
