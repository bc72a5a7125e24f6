//! An index says which chunks make up some files, and where each is.

use std::ops::Range;

use blake3::Hash;

use crate::cursor::Cursor;
use crate::frame::HEADER;
use crate::{Fault, Frame, MAX_CHUNK, MAX_PACK};

/// The largest index that a reader accepts.
pub const MAX_INDEX: u64 = 512 << 20;

const MAGIC: &[u8] = b"ckptidx1";
const CHUNK_BYTES: usize = 48;
const RECIPE_BYTES: usize = 36;
/// The fewest bytes that the name of a pack takes, including its length byte.
const NAME_BYTES: usize = 16;

/// The chunk lists of a group of files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Index {
    /// The names of the packs that its chunks are in, each of 15 to 255 bytes.
    pub packs: Vec<String>,
    /// One recipe for each distinct file.
    pub recipes: Vec<Recipe>,
}

/// The chunks of one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    /// The hash of the whole file, by which a manifest finds this.
    pub file: Hash,
    /// Its chunks, in order.
    pub chunks: Vec<ChunkRef>,
}

/// A reference from a file to a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkRef {
    /// The hash of its bytes as they are in the file.
    pub hash: Hash,
    /// Its length in the file.
    pub length: u32,
    /// Where its frame is.
    pub place: Place,
}

/// Where a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// A position in a list of packs, such as [`Index::packs`].
    pub pack: u32,
    /// The frame's offset in the pack as first written.
    pub offset: u32,
    /// The frame's length.
    pub length: u32,
}

impl ChunkRef {
    /// Returns `frame` if its header matches this chunk.
    pub fn check<'a>(&self, frame: Frame<'a>) -> Result<Frame<'a>, Fault> {
        let is_this = (frame.hash, frame.chunk_length) == (self.hash, self.length)
            && (frame.offset, frame.bytes.len()) == (self.place.offset, self.place.length as usize);
        is_this.then_some(frame).ok_or(Fault::LACKS_CHUNK)
    }
}

impl Place {
    /// The frame's range in the pack as first written.
    pub fn range(&self) -> Range<u32> {
        self.offset..self.offset.saturating_add(self.length)
    }
}

impl Recipe {
    /// The size of the file.
    pub fn size(&self) -> u64 {
        let lengths = self.chunks.iter().map(|chunk| u64::from(chunk.length));
        lengths.sum()
    }
}

impl Index {
    /// The chunk references of all files.
    pub fn chunks(&self) -> impl Iterator<Item = &ChunkRef> {
        self.recipes.iter().flat_map(|recipe| &recipe.chunks)
    }

    /// The bytes to store, which end with their own hash.
    pub fn encode(&self) -> Vec<u8> {
        let names: usize = self.packs.iter().map(|name| 1 + name.len()).sum();
        let recipes = self.recipes.len() * RECIPE_BYTES + self.chunks().count() * CHUNK_BYTES;
        let mut out = Vec::with_capacity(MAGIC.len() + 8 + names + recipes + blake3::OUT_LEN);
        let count = |out: &mut Vec<u8>, count: usize| out.extend((count as u32).to_le_bytes());
        out.extend(MAGIC);
        count(&mut out, self.packs.len());
        for name in &self.packs {
            out.push(name.len() as u8);
            out.extend(name.as_bytes());
        }
        count(&mut out, self.recipes.len());
        for recipe in &self.recipes {
            out.extend(recipe.file.as_bytes());
            count(&mut out, recipe.chunks.len());
            for chunk in &recipe.chunks {
                let place = chunk.place;
                out.extend(chunk.hash.as_bytes());
                for number in [chunk.length, place.pack, place.offset, place.length] {
                    out.extend(number.to_le_bytes());
                }
            }
        }
        let checksum = blake3::hash(&out);
        out.extend(checksum.as_bytes());
        out
    }

    /// Decodes an index, using memory in proportion to the size of `bytes`. It checks that every
    /// place is within the size limits and in one of the index's packs.
    pub fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let body = bytes
            .split_last_chunk()
            .filter(|(body, checksum)| blake3::hash(body) == **checksum)
            .and_then(|(body, _)| body.strip_prefix(MAGIC));
        let mut cursor = Cursor(body.ok_or(Fault("does not match its checksum"))?);
        let packs = cursor.list(NAME_BYTES, |cursor| {
            let length = cursor.u8()?;
            let name = str::from_utf8(cursor.bytes(length.into())?);
            Ok(name
                .or(Err(Fault("has a pack name that is not valid UTF-8")))?
                .to_owned())
        })?;
        let recipes = cursor.list(RECIPE_BYTES, |cursor| {
            Ok(Recipe {
                file: cursor.hash()?,
                chunks: cursor.list(CHUNK_BYTES, |cursor| read_chunk(cursor, packs.len()))?,
            })
        })?;
        if !cursor.0.is_empty() {
            return Err(Fault("has extra bytes after its end"));
        }
        Ok(Self { packs, recipes })
    }
}

fn read_chunk(cursor: &mut Cursor, packs: usize) -> Result<ChunkRef, Fault> {
    let (hash, length) = (cursor.hash()?, cursor.u32()?);
    let place = Place {
        pack: cursor.u32()?,
        offset: cursor.u32()?,
        length: cursor.u32()?,
    };
    let is_possible = (1..=MAX_CHUNK).contains(&length)
        && (place.pack as usize) < packs
        && place.length as usize >= HEADER
        && place.range().end <= MAX_PACK;
    if !is_possible {
        return Err(Fault("lists a chunk of an impossible size or place"));
    }
    Ok(ChunkRef {
        hash,
        length,
        place,
    })
}
