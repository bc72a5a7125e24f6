//! A pack is a sequence of frames. Each holds one chunk, and a header that fully describes it.

use blake3::Hash;

use crate::Fault;
use crate::codec::{Decoder, Encoder};
use crate::cursor::Cursor;

/// The largest chunk that a reader accepts.
pub const MAX_CHUNK: u32 = 4 << 20;
/// The largest pack that a reader accepts.
pub const MAX_PACK: u32 = 64 << 20;

const CODEC_AT: usize = 12;
pub(crate) const HEADER: usize = 45;

/// One chunk as it is stored.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// Its offset in the pack as first written. Indexes keep using this, even after the pack is
    /// rewritten.
    pub offset: u32,
    /// What the chunk's hash should be.
    pub hash: Hash,
    /// The whole frame, including its header.
    pub bytes: &'a [u8],
    pub(crate) chunk_length: u32,
    codec: u8,
}

impl<'a> Frame<'a> {
    /// Parses the frame at the start of `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Fault> {
        let mut header = Cursor(bytes);
        let (offset, length, chunk_length) = (header.u32()?, header.u32()?, header.u32()?);
        if (length as usize) < HEADER || chunk_length > MAX_CHUNK {
            return Err(Fault("holds a chunk of an impossible size"));
        }
        Ok(Self {
            offset,
            chunk_length,
            codec: header.u8()?,
            hash: header.hash()?,
            bytes: Cursor(bytes).bytes(length as usize)?,
        })
    }
}

/// The frames of a whole pack, up to the first fault.
pub fn frames(mut pack: &[u8]) -> impl Iterator<Item = Result<Frame<'_>, Fault>> {
    std::iter::from_fn(move || {
        let frame = (!pack.is_empty()).then(|| Frame::parse(pack))?;
        pack = frame.map_or(&[], |frame| &pack[frame.bytes.len()..]);
        Some(frame)
    })
}

/// Copies a frame from [`Packer::pack`] into a new pack, which has room for it at `offset`.
pub fn place_frame(frame: &[u8], pack: &mut [u8], offset: u32) {
    let place = &mut pack[offset as usize..][..frame.len()];
    place.copy_from_slice(frame);
    place[..4].copy_from_slice(&offset.to_le_bytes());
}

/// Encodes chunks as frames. It reuses its buffers, so use one for many chunks.
pub struct Packer(Encoder);

impl Default for Packer {
    fn default() -> Self {
        Self(Encoder::new())
    }
}

impl Packer {
    /// Appends the frame of `chunk` to `out`. It gets its offset from [`place_frame`].
    pub fn pack(&mut self, chunk: &[u8], hash: &Hash, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + HEADER, 0);
        let codec = self.0.encode(chunk, out);
        let frame = &mut out[start..];
        let length = frame.len() as u32;
        frame[4..8].copy_from_slice(&length.to_le_bytes());
        frame[8..CODEC_AT].copy_from_slice(&(chunk.len() as u32).to_le_bytes());
        frame[CODEC_AT] = codec;
        frame[CODEC_AT + 1..HEADER].copy_from_slice(hash.as_bytes());
    }
}

/// Decodes frames, using at most twice [`MAX_CHUNK`] of memory. It reuses its buffers, so use one
/// for many frames.
#[derive(Default)]
pub struct Unpacker(Decoder);

impl Unpacker {
    /// Decodes the chunk in `frame`, and checks it against the frame's hash.
    pub fn unpack<'a>(&'a mut self, frame: &Frame<'a>) -> Result<&'a [u8], Fault> {
        let (stored, length) = (&frame.bytes[HEADER..], frame.chunk_length as usize);
        let chunk = self.0.decode(frame.codec, stored, length)?;
        if blake3::hash(chunk) != frame.hash {
            return Err(Fault("holds a chunk that does not match its hash"));
        }
        Ok(chunk)
    }
}
