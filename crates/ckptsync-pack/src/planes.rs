//! Byte planes: plane `k` holds every fourth byte, from the `k`th on.
//!
//! Of a trained float only the byte with the exponent repeats itself. Wherever a chunk begins, that
//! byte falls into one plane for 32-bit floats and into two for 16-bit ones. So nothing needs to
//! know the type of a tensor, or where it starts.

pub(crate) const PLANES: usize = 4;

/// Fills `planes` with those of `bytes`, one after another. Both have one length, a multiple of 4.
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

/// Shifts of whole words, which the compiler turns into vector code.
fn extract<const SHIFT: u32>(words: &[[u8; PLANES]], plane: &mut [u8]) {
    for (byte, word) in plane.iter_mut().zip(words) {
        *byte = (u32::from_le_bytes(*word) >> SHIFT) as u8;
    }
}

/// The reverse of [`split`].
pub(crate) fn join([a, b, c, d]: [&[u8]; PLANES], bytes: &mut [u8]) {
    let (words, _) = bytes.as_chunks_mut::<PLANES>();
    for ((((word, &a), &b), &c), &d) in words.iter_mut().zip(a).zip(b).zip(c).zip(d) {
        let [a, b, c, d] = [a, b, c, d].map(u32::from);
        *word = (a | b << 8 | c << 16 | d << 24).to_le_bytes();
    }
}

/// For each plane, how many times likelier than in noise it is that two of its bytes are equal:
/// from about 1 to 256. It looks at a sample of some 4 KiB.
pub(crate) fn skews(bytes: &[u8]) -> [f32; PLANES] {
    const SPOTS: usize = 128;
    const WORDS_A_SPOT: usize = 8;
    let (words, _) = bytes.as_chunks::<PLANES>();
    let mut counts = [[0u32; 256]; PLANES];
    let mut sampled = 0u32;
    for spot in words.chunks(words.len().div_ceil(SPOTS).max(WORDS_A_SPOT)) {
        for word in spot.iter().take(WORDS_A_SPOT) {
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
