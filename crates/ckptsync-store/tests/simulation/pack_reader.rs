//! The second reader's packed layout, written from `docs/store-format.md` too.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::{Buf, Bytes};

use crate::reader::Objects;

/// A pack's name, and a frame's offset in it as first written.
type Place = (String, u32);
/// The frames of a chunk, from its own to the root of its chain.
type Chain = Vec<Place>;
/// The chunks of each file, by its hash in hex.
type Index = HashMap<String, Vec<Chain>>;
/// The intact frames of one copy of a pack, by their offsets.
type Chunks = BTreeMap<u32, Content>;

#[derive(Clone, Debug)]
enum Content {
    Chunk(Vec<u8>),
    /// What to add to each word of the base, and the bytes after the last word.
    Delta(Vec<i64>, Bytes),
}

/// It parses each object once.
#[derive(Debug, Default)]
pub struct PackReader {
    indexes: HashMap<blake3::Hash, Option<Arc<Index>>>,
    packs: HashMap<blake3::Hash, Arc<Chunks>>,
}

impl PackReader {
    /// The chunks of the file with this hash, if the index is there and lists it.
    pub fn places(&mut self, objects: &Objects, index: &str, hash: &str) -> Option<Vec<Chain>> {
        let bytes = objects.get(index)?;
        let parsed = self.indexes.entry(blake3::hash(bytes));
        let index = parsed.or_insert_with(|| parse_index(bytes.clone()).map(Arc::new));
        index.as_ref()?.get(hash).cloned()
    }

    pub fn chunk(&mut self, objects: &Objects, chain: &[Place]) -> Option<Vec<u8>> {
        match self.frame(objects, chain.first()?)? {
            Content::Chunk(chunk) => (chain.len() == 1).then_some(chunk),
            Content::Delta(differences, tail) => {
                let base = self.chunk(objects, &chain[1..])?;
                let words = base.as_chunks().0.iter().zip(differences);
                let sums =
                    words.map(|(word, it)| (i64::from(u32::from_le_bytes(*word)) + it) as u32);
                Some(sums.flat_map(u32::to_le_bytes).chain(tail).collect())
            }
        }
    }

    /// A frame, if its pack is there and every copy of that has it: a reader may take any.
    fn frame(&mut self, objects: &Objects, (pack, offset): &Place) -> Option<Content> {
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
    if blake3::hash(&bytes).as_bytes() != &checksum[..] {
        return None;
    }
    let has_chains = bytes.split_to(8) == "ckptidx2";
    let mut packs = Vec::new();
    for _ in 0..bytes.get_u32_le() {
        let length = bytes.get_u8().into();
        packs.push(String::from_utf8(bytes.split_to(length).to_vec()).ok()?);
    }
    let mut recipes = Vec::new();
    for _ in 0..bytes.get_u32_le() {
        let file = blake3::Hash::from_slice(&bytes.split_to(32)).ok()?;
        let chunks = (0..bytes.get_u32_le()).map(|_| {
            let mut chunk = bytes.split_to(48).slice(36..);
            vec![(
                packs[chunk.get_u32_le() as usize].clone(),
                chunk.get_u32_le(),
            )]
        });
        recipes.push((file.to_string(), Vec::from_iter(chunks)));
    }
    if has_chains {
        let chains = recipes.iter_mut().flat_map(|(_, chunks)| chunks);
        add_links(&mut bytes, &packs, chains.collect());
    }
    bytes.is_empty().then(|| recipes.into_iter().collect())
}

fn add_links(bytes: &mut Bytes, packs: &[String], chains: Vec<&mut Chain>) {
    let depths = Vec::from_iter(chains.iter().map(|_| {
        let depth = usize::from(bytes.get_u8());
        bytes.advance(if depth > 0 { 32 } else { 0 });
        depth
    }));
    let count: usize = depths.iter().sum();
    let [numbers, gaps, lengths, _tags] = [(); 4].map(|()| {
        let planes = block(bytes, 4 * count);
        let number = |at| u32::from_le_bytes([0, 1, 2, 3].map(|k| planes[k * count + at]));
        Vec::from_iter((0..count).map(number))
    });
    let (mut ends, mut rows) = (vec![0u32; packs.len()], 0..count);
    for (chain, depth) in chains.into_iter().zip(depths) {
        for row in rows.by_ref().take(depth) {
            let pack = numbers[row] as usize;
            let offset = ends[pack].wrapping_add(gaps[row]);
            ends[pack] = offset + lengths[row];
            chain.push((packs[pack].clone(), offset));
        }
    }
}

fn parse_pack(mut bytes: Bytes) -> Chunks {
    let mut chunks = Chunks::new();
    while !bytes.is_empty() {
        let mut frame = bytes.split_to((&bytes[4..]).get_u32_le() as usize);
        let checksum = crc_fast::crc32_iscsi(&frame[4..frame.len() - 4]).to_le_bytes();
        let (offset, _length) = (frame.get_u32_le(), frame.get_u32_le());
        let (size, codec) = (frame.get_u32_le() as usize, frame.get_u8());
        let hash = frame.split_to(32);
        if codec == 3 {
            if frame.split_off(frame.len() - 4) == checksum[..] {
                chunks.insert(offset, decode_delta(frame.slice(32..), size / 4));
            }
            continue;
        }
        let chunk = decode(codec, frame, size);
        if blake3::hash(&chunk).as_bytes() == &hash[..] {
            chunks.insert(offset, Content::Chunk(chunk));
        }
    }
    chunks
}

fn block(bytes: &mut Bytes, size: usize) -> Vec<u8> {
    let length = bytes.get_u32_le() as usize;
    match bytes.split_to(length) {
        stored if length == size => stored.to_vec(),
        stored => zstd::bulk::decompress(&stored, size).unwrap(),
    }
}

fn decode(codec: u8, mut payload: Bytes, size: usize) -> Vec<u8> {
    match codec {
        0 => payload.to_vec(),
        1 => zstd::bulk::decompress(&payload, size).unwrap(),
        2 => {
            let planes = [(); 4].map(|()| block(&mut payload, size / 4));
            let words = (0..size / 4 * 4).map(|at| planes[at % 4][at / 4]);
            words.chain(payload).collect()
        }
        _ => panic!("codec {codec} is not in the format"),
    }
}

fn decode_delta(mut payload: Bytes, words: usize) -> Content {
    let mask = payload.get_u8();
    let dense = [0, 1, 2, 3].map(|k| (mask >> k & 1 == 0).then(|| block(&mut payload, words)));
    let [gaps, values] = [(); 2].map(|()| {
        let size = payload.get_u32_le() as usize;
        block(&mut payload, size)
    });
    let mut sparse = Vec::new();
    for (gap, value) in gaps.split_inclusive(|byte| *byte < 128).zip(values) {
        let zeros = gap
            .iter()
            .rfold(0, |sum, byte| sum << 7 | usize::from(byte & 127));
        sparse.extend(std::iter::repeat_n(0, zeros).chain([value]));
    }
    let mut sparse = sparse.into_iter().chain(std::iter::repeat(0));
    let planes = dense.map(|it| it.unwrap_or_else(|| sparse.by_ref().take(words).collect()));
    let difference = |at| {
        (0..4)
            .map(|k| i64::from(planes[k][at] as i8) << (8 * k))
            .sum()
    };
    Content::Delta((0..words).map(difference).collect(), payload)
}
