//! The codecs for a chunk, and how one is chosen.

use zstd::zstd_safe::{CCtx, CParameter, DCtx, ParamSwitch};

use crate::Fault;
use crate::cursor::Cursor;
use crate::planes::{self, PLANES};

const RAW: u8 = 0;
const ZSTD: u8 = 1;
const BYTE_PLANES: u8 = 2;

/// A plane with less skew than this would shrink by a few percent at most.
const WORTH_TRYING: f32 = 1.5;
/// If the skews of all planes are within this factor, as they are for text, splitting the chunk
/// into planes does not help.
const SIMILAR_SKEW: f32 = 1.5;

const UNDECODABLE: Fault = Fault("holds a chunk that cannot be decompressed");

pub(crate) struct Encoder {
    general: CCtx<'static>,
    for_planes: CCtx<'static>,
    planes: Vec<u8>,
    compressed: Vec<u8>,
}

impl Encoder {
    pub(crate) fn new() -> Self {
        let context = |parameters: &[CParameter]| {
            let mut context = CCtx::create();
            for &parameter in parameters {
                // If zstd refuses a parameter, compression is slower but still correct.
                let _ = context.set_parameter(parameter);
            }
            context
        };
        Self {
            general: context(&[CParameter::CompressionLevel(1)]),
            // Exponent bytes repeat only by chance, and encoding such matches costs both time and
            // space. This level finds only long runs, and leaves the rest to Huffman coding.
            for_planes: context(&[
                CParameter::CompressionLevel(-1000),
                CParameter::MinMatch(7),
                CParameter::LiteralCompressionMode(ParamSwitch::Enable),
            ]),
            planes: Vec::new(),
            compressed: Vec::new(),
        }
    }

    /// Appends the encoded `chunk` to `out`, and returns the codec. The result is never larger than
    /// the chunk.
    pub(crate) fn encode(&mut self, chunk: &[u8], out: &mut Vec<u8>) -> u8 {
        let skews = planes::skews(chunk);
        let least = skews.into_iter().fold(f32::MAX, f32::min);
        let most = skews.into_iter().fold(0.0, f32::max);
        let start = out.len();
        if most >= WORTH_TRYING && most <= least * SIMILAR_SKEW {
            if let Some(smaller) = compress(&mut self.general, chunk, &mut self.compressed) {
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
            let stored = (skew >= WORTH_TRYING)
                .then(|| compress(&mut self.for_planes, plane, &mut self.compressed))
                .flatten()
                .unwrap_or(plane);
            out.extend_from_slice(&(stored.len() as u32).to_le_bytes());
            out.extend_from_slice(stored);
        }
        out.extend_from_slice(tail);
    }
}

/// Compresses `bytes`, or returns `None` if that does not make them smaller.
fn compress<'a>(context: &mut CCtx, bytes: &[u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let buffer = grown_to(buffer, zstd::zstd_safe::compress_bound(bytes.len()));
    let length = context.compress2(buffer, bytes).ok()?;
    (length < bytes.len()).then(|| &buffer[..length])
}

#[derive(Default)]
pub(crate) struct Decoder {
    context: DCtx<'static>,
    planes: Vec<u8>,
    chunk: Vec<u8>,
}

impl Decoder {
    /// Decodes a chunk of exactly `length` bytes. It allocates no more than that needs, whatever
    /// `stored` claims.
    pub(crate) fn decode<'a>(
        &'a mut self,
        codec: u8,
        stored: &'a [u8],
        length: usize,
    ) -> Result<&'a [u8], Fault> {
        match codec {
            RAW if stored.len() == length => return Ok(stored),
            RAW => return Err(UNDECODABLE),
            ZSTD => decompress(&mut self.context, stored, grown_to(&mut self.chunk, length))?,
            BYTE_PLANES => self.decode_planes(stored, length)?,
            // A new codec would be announced as a feature in the manifest, so an unknown one here
            // means damage.
            _ => return Err(Fault("holds a chunk with an unknown codec")),
        }
        Ok(&self.chunk[..length])
    }

    fn decode_planes(&mut self, stored: &[u8], length: usize) -> Result<(), Fault> {
        let (mut cursor, plane_length) = (Cursor(stored), length / PLANES);
        let mut unused = grown_to(&mut self.planes, length);
        let mut planes: [&[u8]; PLANES] = [&[]; PLANES];
        for plane in &mut planes {
            let stored_length = cursor.u32()? as usize;
            *plane = cursor.bytes(stored_length)?;
            if stored_length != plane_length {
                let buffer = unused.split_off_mut(..plane_length).ok_or(UNDECODABLE)?;
                decompress(&mut self.context, plane, buffer)?;
                *plane = buffer;
            }
        }
        let (words, tail) = grown_to(&mut self.chunk, length).split_at_mut(plane_length * PLANES);
        if cursor.0.len() != tail.len() {
            return Err(UNDECODABLE);
        }
        planes::join(planes, words);
        tail.copy_from_slice(cursor.0);
        Ok(())
    }
}

/// Decompresses in a single call, so that zstd allocates no window, however large a one the frame
/// asks for.
fn decompress(context: &mut DCtx, stored: &[u8], into: &mut [u8]) -> Result<(), Fault> {
    match context.decompress(into, stored) {
        Ok(length) if length == into.len() => Ok(()),
        _ => Err(UNDECODABLE),
    }
}

/// The first `length` bytes of a buffer that only grows.
fn grown_to(buffer: &mut Vec<u8>, length: usize) -> &mut [u8] {
    if buffer.len() < length {
        buffer.resize(length, 0);
    }
    &mut buffer[..length]
}
