//! The codecs for a chunk that stands alone, and how one is chosen.

use crate::Fault;
use crate::cursor::Cursor;
use crate::entropy::{Compressor, Decompressor, UNDECODABLE, WORTH_TRYING, grown_to};
use crate::planes::{self, PLANES};

pub(crate) const RAW: u8 = 0;
const ZSTD: u8 = 1;
const BYTE_PLANES: u8 = 2;
pub(crate) const DELTA: u8 = 3;

/// If the skews of all planes are within this factor, as they are for text, splitting the chunk
/// into planes does not help.
const SIMILAR_SKEW: f32 = 1.5;

pub(crate) struct Encoder {
    general: Compressor,
    pub(crate) for_planes: Compressor,
    planes: Vec<u8>,
}

impl Default for Encoder {
    fn default() -> Self {
        Self {
            general: Compressor::general(),
            for_planes: Compressor::for_planes(),
            planes: Vec::new(),
        }
    }
}

impl Encoder {
    /// Appends the encoded `chunk` to `out`, and returns the codec. The result is never larger than
    /// the chunk.
    pub(crate) fn encode(&mut self, chunk: &[u8], out: &mut Vec<u8>) -> u8 {
        let skews = planes::skews(chunk);
        let least = skews.into_iter().fold(f32::MAX, f32::min);
        let most = skews.into_iter().fold(0.0, f32::max);
        let start = out.len();
        if most >= WORTH_TRYING && most <= least * SIMILAR_SKEW {
            if let Some(smaller) = self.general.compress(chunk) {
                out.extend_from_slice(smaller);
                return ZSTD;
            }
        } else if most >= WORTH_TRYING {
            self.encode_planes(chunk, skews, out);
            if out.len() - start < chunk.len() {
                return BYTE_PLANES;
            }
            out.truncate(start);
        }
        out.extend_from_slice(chunk);
        RAW
    }

    fn encode_planes(&mut self, chunk: &[u8], skews: [f32; PLANES], out: &mut Vec<u8>) {
        let length = chunk.len() / PLANES;
        let (words, tail) = chunk.split_at(length * PLANES);
        let planes = grown_to(&mut self.planes, words.len());
        planes::split(words, planes);
        for (plane, skew) in planes.chunks(length).zip(skews) {
            self.for_planes
                .append_block(plane, skew >= WORTH_TRYING, out);
        }
        out.extend_from_slice(tail);
    }
}

#[derive(Default)]
pub(crate) struct Decoder {
    pub(crate) decompressor: Decompressor,
    planes: Vec<u8>,
}

impl Decoder {
    /// Decodes a chunk that is exactly as long as `chunk`. It allocates no more than that needs,
    /// whatever `stored` claims.
    pub(crate) fn decode(
        &mut self,
        codec: u8,
        stored: &[u8],
        chunk: &mut [u8],
    ) -> Result<(), Fault> {
        match codec {
            RAW if stored.len() == chunk.len() => chunk.copy_from_slice(stored),
            RAW | DELTA => return Err(UNDECODABLE),
            ZSTD => self.decompressor.decompress(stored, chunk)?,
            BYTE_PLANES => self.decode_planes(stored, chunk)?,
            // A new codec would be announced as a feature in the manifest, so an unknown one here
            // means damage.
            _ => return Err(Fault("holds a chunk with an unknown codec")),
        }
        Ok(())
    }

    fn decode_planes(&mut self, stored: &[u8], chunk: &mut [u8]) -> Result<(), Fault> {
        let (mut cursor, length) = (Cursor(stored), chunk.len() / PLANES);
        let mut unused = grown_to(&mut self.planes, chunk.len());
        let mut planes: [&[u8]; PLANES] = [&[]; PLANES];
        for plane in &mut planes {
            let buffer = unused.split_off_mut(..length).ok_or(UNDECODABLE)?;
            *plane = self.decompressor.block(&mut cursor, buffer)?;
        }
        let (words, tail) = chunk.split_at_mut(length * PLANES);
        if cursor.0.len() != tail.len() {
            return Err(UNDECODABLE);
        }
        planes::join(planes, words);
        tail.copy_from_slice(cursor.0);
        Ok(())
    }
}
