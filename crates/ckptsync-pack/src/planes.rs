//! Byte planes: plane `k` holds every fourth byte, from the `k`th on.
//!
//! In trained floats, only the byte that holds the exponent is compressible. Wherever a chunk
//! begins, that byte falls into one plane for 32-bit floats and into two for 16-bit ones. So we do
//! not need to know the type of a tensor, or where it starts.

use multiversion::multiversion;

pub(crate) const PLANES: usize = 4;

/// Writes the four planes of `bytes` to `planes`, one after another. Both slices have the same
/// length, which is a multiple of 4.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub(crate) fn split(bytes: &[u8], planes: &mut [u8]) {
    let (words, _) = bytes.as_chunks::<PLANES>();
    let (low, high) = planes.split_at_mut(2 * words.len());
    let ((a, b), (c, d)) = (
        low.split_at_mut(words.len()),
        high.split_at_mut(words.len()),
    );
    extract::<0>(words, a);
    extract::<8>(words, b);
    extract::<16>(words, c);
    extract::<24>(words, d);
}

/// Extracts one plane by shifting whole words, which the compiler turns into vector code.
#[inline(always)]
fn extract<const SHIFT: u32>(words: &[[u8; PLANES]], plane: &mut [u8]) {
    for (byte, word) in plane.iter_mut().zip(words) {
        *byte = (u32::from_le_bytes(*word) >> SHIFT) as u8;
    }
}

/// The reverse of [`split`].
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub(crate) fn join(planes: [&[u8]; PLANES], bytes: &mut [u8]) {
    let [a, b, c, d] = planes;
    let (words, _) = bytes.as_chunks_mut::<PLANES>();
    for ((((word, &a), &b), &c), &d) in words.iter_mut().zip(a).zip(b).zip(c).zip(d) {
        let [a, b, c, d] = [a, b, c, d].map(u32::from);
        *word = (a | b << 8 | c << 16 | d << 24).to_le_bytes();
    }
}

/// The least that Huffman codes could make of `length` bytes whose planes have these skews.
pub(crate) fn least_size(skews: [f32; PLANES], length: usize) -> usize {
    let bits: f32 = skews.iter().map(|skew| 8.0 - skew.max(1.0).log2()).sum();
    (bits / 8.0 * (length / PLANES) as f32) as usize
}

/// The skew of each plane: how many times more likely two of its bytes are to be equal than in
/// random data, from about 1 to 256. It is estimated from a sample of about 4 KiB.
pub(crate) fn skews(bytes: &[u8]) -> [f32; PLANES] {
    const SAMPLES: usize = 128;
    const WORDS_PER_SAMPLE: usize = 8;
    let (words, _) = bytes.as_chunks::<PLANES>();
    let mut counts = [[0u32; 256]; PLANES];
    let mut sampled = 0u32;
    for block in words.chunks(words.len().div_ceil(SAMPLES).max(WORDS_PER_SAMPLE)) {
        for word in block.iter().take(WORDS_PER_SAMPLE) {
            sampled += 1;
            for (plane, &byte) in counts.iter_mut().zip(word) {
                plane[usize::from(byte)] += 1;
            }
        }
    }
    let pairs = |count: u32| count * count.saturating_sub(1);
    counts.map(|plane| {
        let equal: u32 = plane.into_iter().map(pairs).sum();
        256.0 * equal as f32 / pairs(sampled).max(1) as f32
    })
}
