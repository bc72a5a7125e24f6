//! The second reader's packed layout, written from `docs/store-format.md` too.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::{Buf, Bytes};

use crate::reader::Objects;

/// A pack's name, and a frame's offset in it as first written.
type Place = (String, u32);
/// The chunks of each file, by its hash in hex.
type Index = HashMap<String, Vec<Place>>;
/// The intact chunks of one copy of a pack, by their offsets.
type Chunks = BTreeMap<u32, Vec<u8>>;

/// It parses each object once.
#[derive(Debug, Default)]
pub struct PackReader {
    indexes: HashMap<blake3::Hash, Option<Arc<Index>>>,
    packs: HashMap<blake3::Hash, Arc<Chunks>>,
}

impl PackReader {
    /// The chunks of the file with this hash, if the index is there and lists it.
    pub fn places(&mut self, objects: &Objects, index: &str, hash: &str) -> Option<Vec<Place>> {
        let bytes = objects.get(index)?;
        let parsed = self.indexes.entry(blake3::hash(bytes));
        let index = parsed.or_insert_with(|| parse_index(bytes.clone()).map(Arc::new));
        index.as_ref()?.get(hash).cloned()
    }

    /// A chunk, if its pack is there and every copy of that has it: a reader may take any.
    pub fn chunk(&mut self, objects: &Objects, (pack, offset): &Place) -> Option<Vec<u8>> {
        let mut chunk = None;
        for (_, bytes) in copies(objects, pack) {
            let parsed = self.packs.entry(blake3::hash(bytes));
            let chunks = parsed.or_insert_with(|| Arc::new(parse_pack(bytes.clone())));
            chunk = Some(chunks.get(offset)?.clone());
        }
        chunk
    }
}

/// The pack as first written, and its thinned copies.
pub fn copies<'a>(objects: &'a Objects, pack: &str) -> Vec<(&'a String, &'a Bytes)> {
    let all = objects.range(format!("packs/{pack}.")..format!("packs/{pack}/"));
    all.filter(|(key, _)| key.ends_with(".pack")).collect()
}

fn parse_index(mut bytes: Bytes) -> Option<Index> {
    let checksum = bytes.split_off(bytes.len().checked_sub(32)?);
    if blake3::hash(&bytes).as_bytes() != &checksum[..] || bytes.split_to(8) != "ckptidx1" {
        return None;
    }
    let mut packs = Vec::new();
    for _ in 0..bytes.get_u32_le() {
        let length = bytes.get_u8().into();
        packs.push(String::from_utf8(bytes.split_to(length).to_vec()).ok()?);
    }
    let mut index = Index::new();
    for _ in 0..bytes.get_u32_le() {
        let file = blake3::Hash::from_slice(&bytes.split_to(32)).ok()?;
        let places = (0..bytes.get_u32_le()).map(|_| {
            let mut chunk = bytes.split_to(48).slice(36..);
            (
                packs[chunk.get_u32_le() as usize].clone(),
                chunk.get_u32_le(),
            )
        });
        index.insert(file.to_string(), places.collect());
    }
    bytes.is_empty().then_some(index)
}

fn parse_pack(mut bytes: Bytes) -> Chunks {
    let mut chunks = Chunks::new();
    while !bytes.is_empty() {
        let (offset, length) = (bytes.get_u32_le(), bytes.get_u32_le() as usize);
        let (size, codec) = (bytes.get_u32_le() as usize, bytes.get_u8());
        let (hash, payload) = (bytes.split_to(32), bytes.split_to(length - 45));
        let chunk = decode(codec, payload, size);
        if blake3::hash(&chunk).as_bytes() == &hash[..] {
            chunks.insert(offset, chunk);
        }
    }
    chunks
}

fn decode(codec: u8, mut payload: Bytes, size: usize) -> Vec<u8> {
    let unzstd = |bytes: &[u8], size| zstd::bulk::decompress(bytes, size).unwrap();
    match codec {
        0 => payload.to_vec(),
        1 => unzstd(&payload, size),
        2 => {
            let planes = [(); 4].map(|()| {
                let length = payload.get_u32_le() as usize;
                match payload.split_to(length) {
                    plane if length == size / 4 => plane.to_vec(),
                    plane => unzstd(&plane, size / 4),
                }
            });
            let words = (0..size / 4 * 4).map(|at| planes[at % 4][at / 4]);
            words.chain(payload).collect()
        }
        _ => panic!("codec {codec} is not in the format"),
    }
}
