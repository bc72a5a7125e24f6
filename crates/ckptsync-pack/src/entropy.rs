//! Zstandard, as the codecs use it. A *block* is a length and that many bytes: the content itself if
//! it has that length, and otherwise a Zstandard frame of it.

use zstd::zstd_safe::{CCtx, CParameter, DCtx, ParamSwitch};

use crate::Fault;
use crate::cursor::Cursor;

/// A plane with less skew than this would shrink by a few percent at most.
pub(crate) const WORTH_TRYING: f32 = 1.5;
pub(crate) const UNDECODABLE: Fault = Fault("holds a chunk that cannot be decompressed");

pub(crate) struct Compressor {
    context: CCtx<'static>,
    compressed: Vec<u8>,
}

impl Compressor {
    pub(crate) fn general() -> Self {
        Self::with(&[CParameter::CompressionLevel(1)])
    }

    /// Exponent bytes repeat only by chance, and encoding such matches costs both time and space. This
    /// level finds only long runs, and leaves the rest to Huffman coding.
    pub(crate) fn for_planes() -> Self {
        Self::with(&[
            CParameter::CompressionLevel(-1000),
            CParameter::MinMatch(7),
            CParameter::LiteralCompressionMode(ParamSwitch::Enable),
        ])
    }

    fn with(parameters: &[CParameter]) -> Self {
        let mut context = CCtx::create();
        for &parameter in parameters {
            // If zstd refuses a parameter, compression is slower but still correct.
            let _ = context.set_parameter(parameter);
        }
        Self {
            context,
            compressed: Vec::new(),
        }
    }

    /// Compresses `bytes`, or returns `None` if that does not make them smaller.
    pub(crate) fn compress(&mut self, bytes: &[u8]) -> Option<&[u8]> {
        let bound = zstd::zstd_safe::compress_bound(bytes.len());
        let buffer = grown_to(&mut self.compressed, bound);
        let length = self.context.compress2(buffer, bytes).ok()?;
        (length < bytes.len()).then(|| &buffer[..length])
    }

    pub(crate) fn append_block(&mut self, bytes: &[u8], is_worth_trying: bool, out: &mut Vec<u8>) {
        let compressed = is_worth_trying.then(|| self.compress(bytes));
        let stored = compressed.flatten().unwrap_or(bytes);
        out.extend((stored.len() as u32).to_le_bytes());
        out.extend_from_slice(stored);
    }
}

#[derive(Default)]
pub(crate) struct Decompressor(DCtx<'static>);

impl Decompressor {
    /// Decompresses in a single call, so that zstd allocates no window, however large a one the frame
    /// asks for.
    pub(crate) fn decompress(&mut self, stored: &[u8], into: &mut [u8]) -> Result<(), Fault> {
        match self.0.decompress(into, stored) {
            Ok(length) if length == into.len() => Ok(()),
            _ => Err(UNDECODABLE),
        }
    }

    /// Reads a block whose content is as long as `buffer`, which is used only if it is compressed.
    pub(crate) fn block<'a, 'stored: 'a>(
        &mut self,
        cursor: &mut Cursor<'stored>,
        buffer: &'a mut [u8],
    ) -> Result<&'a [u8], Fault> {
        let length = cursor.u32()? as usize;
        let stored = cursor.bytes(length)?;
        if length == buffer.len() {
            return Ok(stored);
        }
        self.decompress(stored, buffer)?;
        Ok(buffer)
    }
}

/// The first `length` bytes of a buffer that only grows.
pub(crate) fn grown_to(buffer: &mut Vec<u8>, length: usize) -> &mut [u8] {
    if buffer.len() < length {
        buffer.resize(length, 0);
    }
    &mut buffer[..length]
}
