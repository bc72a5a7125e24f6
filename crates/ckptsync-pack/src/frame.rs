//! A pack is a sequence of frames. Each holds one chunk, and a header that fully describes it.

use blake3::Hash;

use crate::codec::{DELTA, Decoder, Encoder, RAW};
use crate::cursor::Cursor;
use crate::delta::{DeltaDecoder, DeltaEncoder};
use crate::entropy::grown_to;
use crate::{ChunkRef, Fault, Place, planes};

/// The largest chunk that a reader accepts.
pub const MAX_CHUNK: u32 = 4 << 20;
/// The largest pack that a reader accepts.
pub const MAX_PACK: u32 = 64 << 20;

const CODEC_AT: usize = 12;
pub(crate) const HEADER: usize = 45;
/// A delta's payload starts with the hash of its base, and ends with a checksum.
const DIFFERENCE_AT: usize = HEADER + blake3::OUT_LEN;
const CHECKSUM: usize = 4;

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

    /// The hash of its base, if it is a delta.
    pub fn base(&self) -> Option<Hash> {
        let base = Cursor(&self.bytes[HEADER..]).hash().ok();
        base.filter(|_| self.codec == DELTA)
    }

    /// Returns the frame if it is the one that was written to `place`.
    pub fn at(self, place: Place) -> Result<Self, Fault> {
        let is_this = (self.offset, self.bytes.len()) == (place.offset, place.length as usize);
        is_this.then_some(self).ok_or(Fault::LACKS_CHUNK)
    }

    /// Checks that it is an intact delta, which needs no base.
    pub fn check_delta(&self) -> Result<(), Fault> {
        let parts = self.bytes.split_last_chunk::<CHECKSUM>();
        let is_intact = parts.is_some_and(|(body, stored)| checksum(body) == *stored);
        (is_intact && self.base().is_some())
            .then_some(())
            .ok_or(Fault("holds a delta that does not match its checksum"))
    }
}

/// It leaves out the frame's offset, which is filled in later.
fn checksum(frame: &[u8]) -> [u8; CHECKSUM] {
    crc_fast::crc32_iscsi(&frame[4..]).to_le_bytes()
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
#[derive(Default)]
pub struct Packer {
    alone: Encoder,
    delta: DeltaEncoder,
}

impl Packer {
    /// Appends the frame of `chunk` to `out`. It gets its offset from [`place_frame`].
    pub fn pack(&mut self, chunk: &[u8], hash: &Hash, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + HEADER, 0);
        let codec = self.alone.encode(chunk, out);
        write_header(&mut out[start..], codec, chunk, hash);
    }

    /// Like [`Self::pack`], for the difference from `base`. It appends nothing and returns `false` if
    /// the frame would be longer than `limit` or than that of the chunk alone, or if `base` does not
    /// have the hash `base_hash`.
    pub fn pack_delta(
        &mut self,
        (chunk, hash): (&[u8], &Hash),
        (base, base_hash): (&[u8], &Hash),
        limit: usize,
        out: &mut Vec<u8>,
    ) -> bool {
        let (start, compressor) = (out.len(), &mut self.alone.for_planes);
        out.resize(start + HEADER, 0);
        out.extend(base_hash.as_bytes());
        let is_packed = base.len() == chunk.len()
            && self.delta.encode((chunk, base), limit, compressor, out)
            && out.len() - start + CHECKSUM <= limit
            && !self.is_shorter_alone(chunk, out.len() - start + CHECKSUM, out)
            && blake3::hash(base) == *base_hash;
        if !is_packed {
            out.truncate(start);
            return false;
        }
        let end = out.len();
        out.resize(end + CHECKSUM, 0);
        write_header(&mut out[start..], DELTA, chunk, hash);
        let checksum = checksum(&out[start..end]);
        out[end..].copy_from_slice(&checksum);
        true
    }

    /// Whether the frame of `chunk` alone has at most `length` bytes. That is rare, so it is tried, at
    /// the end of `scratch`, only if a sample suggests it.
    fn is_shorter_alone(&mut self, chunk: &[u8], length: usize, scratch: &mut Vec<u8>) -> bool {
        if HEADER + planes::least_size(planes::skews(chunk), chunk.len()) > length {
            return false;
        }
        let end = scratch.len();
        self.alone.encode(chunk, scratch);
        let alone = HEADER + scratch.len() - end;
        scratch.truncate(end);
        alone <= length
    }

    /// The frame of `chunk`, without compression.
    pub(crate) fn raw(chunk: &[u8]) -> Vec<u8> {
        let mut frame = [&[0; HEADER], chunk].concat();
        write_header(&mut frame, RAW, chunk, &blake3::hash(chunk));
        frame
    }
}

fn write_header(frame: &mut [u8], codec: u8, chunk: &[u8], hash: &Hash) {
    let length = frame.len() as u32;
    frame[4..8].copy_from_slice(&length.to_le_bytes());
    frame[8..CODEC_AT].copy_from_slice(&(chunk.len() as u32).to_le_bytes());
    frame[CODEC_AT] = codec;
    frame[CODEC_AT + 1..HEADER].copy_from_slice(hash.as_bytes());
}

/// Decodes frames, using at most five times [`MAX_CHUNK`] of memory. It reuses its buffers, so use one
/// for many frames.
#[derive(Default)]
pub struct Unpacker {
    alone: Decoder,
    delta: DeltaDecoder,
    chunk: Vec<u8>,
}

impl Unpacker {
    /// Decodes the chunk in `frame`, which must stand alone, and checks it against the frame's hash.
    pub fn unpack<'a>(&'a mut self, frame: &Frame<'a>) -> Result<&'a [u8], Fault> {
        let (stored, length) = (&frame.bytes[HEADER..], frame.chunk_length as usize);
        if frame.codec == RAW && stored.len() == length {
            return checked(stored, &frame.hash);
        }
        let chunk = grown_to(&mut self.chunk, length);
        self.alone.decode(frame.codec, stored, chunk)?;
        checked(chunk, &frame.hash)
    }

    /// Checks a frame of either kind, as far as that is possible without other frames.
    pub fn check(&mut self, frame: &Frame) -> Result<(), Fault> {
        match frame.codec {
            DELTA => frame.check_delta(),
            _ => self.unpack(frame).map(drop),
        }
    }

    /// Decodes `root`, applies `deltas` from the last to the first, and checks that this gives `wanted`.
    pub fn rebuild<'a>(
        &'a mut self,
        wanted: &ChunkRef,
        root: &Frame<'a>,
        deltas: &[Frame],
    ) -> Result<&'a [u8], Fault> {
        // The root of a chain is not hashed, so its header is checked against the delta that names it.
        let root_hash = deltas.last().map_or(Some(wanted.hash), Frame::base);
        if (Some(root.hash), root.chunk_length) != (root_hash, wanted.length) {
            return Err(Fault::LACKS_CHUNK);
        }
        if deltas.is_empty() {
            return self.unpack(root);
        }
        let chunk = grown_to(&mut self.chunk, wanted.length as usize);
        self.alone
            .decode(root.codec, &root.bytes[HEADER..], chunk)?;
        self.apply(wanted, deltas)
    }

    /// Where to put an earlier state of `wanted` that comes from elsewhere, for [`Self::apply`].
    pub fn base_buffer(&mut self, wanted: &ChunkRef) -> &mut [u8] {
        grown_to(&mut self.chunk, wanted.length as usize)
    }

    /// Applies `deltas` to what is in [`Self::base_buffer`], from the last to the first, and checks that
    /// this gives `wanted`.
    pub fn apply(&mut self, wanted: &ChunkRef, deltas: &[Frame]) -> Result<&[u8], Fault> {
        let chunk = grown_to(&mut self.chunk, wanted.length as usize);
        for delta in deltas.iter().rev() {
            let difference = delta.bytes.get(DIFFERENCE_AT..delta.bytes.len() - CHECKSUM);
            let decompressor = &mut self.alone.decompressor;
            self.delta
                .apply(difference.unwrap_or_default(), decompressor, chunk)?;
        }
        checked(chunk, &wanted.hash)
    }
}

fn checked<'a>(chunk: &'a [u8], hash: &Hash) -> Result<&'a [u8], Fault> {
    (blake3::hash(chunk) == *hash)
        .then_some(chunk)
        .ok_or(Fault("holds a chunk that does not match its hash"))
}
