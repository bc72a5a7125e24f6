//! The codec that stores a chunk as its difference from a base of the same length.
//!
//! A training step moves a float by a few units in its last place, so the difference of the two as
//! integers is small. Each 32-bit difference is written as four signed digits of a byte each, and the
//! digits go into byte planes. Small differences of either sign then leave the high planes zero. Two
//! 16-bit floats in one word hardly disturb each other, so the type of the tensor need not be known.

use multiversion::multiversion;

use crate::Fault;
use crate::cursor::Cursor;
use crate::entropy::{Compressor, Decompressor, UNDECODABLE, WORTH_TRYING, grown_to};
use crate::planes::{self, PLANES};

/// Adding this and then flipping these bits turns a word into its signed digits.
const BIAS: u32 = 0x8080_8080;
/// A Huffman code spends at least a bit on each zero. So a plane in which fewer than one digit in
/// this many is not zero is stored as a list of those digits, which is also quicker to apply.
const SPARSE_BELOW_ONE_IN: usize = 4;

#[derive(Default)]
pub(crate) struct DeltaEncoder {
    digits: Vec<u8>,
    planes: Vec<u8>,
    list: SparseDigits,
}

/// The digits of the sparse planes that are not zero.
#[derive(Default)]
struct SparseDigits {
    /// For each, the number of zeros before it, in LEB128.
    gaps: Vec<u8>,
    values: Vec<u8>,
}

impl DeltaEncoder {
    /// Appends the difference of `chunk` from `base` to `out`. It returns `false` at once if a sample
    /// shows that this would take more than `limit` bytes.
    pub(crate) fn encode(
        &mut self,
        (chunk, base): (&[u8], &[u8]),
        limit: usize,
        compressor: &mut Compressor,
        out: &mut Vec<u8>,
    ) -> bool {
        let length = chunk.len() / PLANES;
        let (words, tail) = chunk.split_at(length * PLANES);
        let digits = grown_to(&mut self.digits, words.len());
        subtract(words, base, digits);
        let skews = planes::skews(digits);
        if length == 0 || planes::least_size(skews, words.len()) > limit {
            return false;
        }
        let planes = grown_to(&mut self.planes, words.len());
        planes::split(digits, planes);

        let (mask_at, mut zeros) = (out.len(), 0);
        out.push(0);
        self.list.gaps.clear();
        self.list.values.clear();
        for (number, (plane, skew)) in planes.chunks(length).zip(skews).enumerate() {
            let count = count_nonzero(plane);
            if count < length / SPARSE_BELOW_ONE_IN {
                out[mask_at] |= 1 << number;
                zeros = self.list.extend(plane, count, zeros);
            } else {
                compressor.append_block(plane, skew >= WORTH_TRYING, out);
            }
        }
        for part in [&self.list.gaps, &self.list.values] {
            out.extend((part.len() as u32).to_le_bytes());
            compressor.append_block(part, true, out);
        }
        out.extend_from_slice(tail);
        true
    }
}

impl SparseDigits {
    /// Adds the `count` digits of `plane`, which comes after `zeros` zeros. Returns the number of
    /// zeros after the last.
    fn extend(&mut self, plane: &[u8], count: usize, zeros: usize) -> usize {
        if count == 0 {
            return zeros + plane.len();
        }
        // The position after the last digit. It starts before the plane, and so wraps.
        let mut next = zeros.wrapping_neg();
        for (number, block) in plane.chunks(64).enumerate() {
            let mut found = nonzero_bits(block);
            while found != 0 {
                let at = number * 64 + found.trailing_zeros() as usize;
                found &= found - 1;
                let mut gap = at.wrapping_sub(next);
                while gap >= 0x80 {
                    self.gaps.push(gap as u8 | 0x80);
                    gap >>= 7;
                }
                self.gaps.push(gap as u8);
                self.values.push(plane[at]);
                next = at + 1;
            }
        }
        plane.len() - next
    }
}

/// Bit `n` is set unless byte `n` of `block`, which has up to 64, is zero.
fn nonzero_bits(block: &[u8]) -> u64 {
    const LOW_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    /// Multiplying by this moves the top bit of each byte into the top byte.
    const GATHER: u64 = 0x0002_0408_1020_4081;
    let Ok(block) = <&[u8; 64]>::try_from(block) else {
        let bytes = block.iter().rev();
        return bytes.fold(0, |bits, &byte| bits << 1 | u64::from(byte != 0));
    };
    let words = block.as_chunks::<8>().0.iter().rev();
    words.fold(0, |bits, word| {
        let word = u64::from_le_bytes(*word);
        let tops = (((word & LOW_BITS) + LOW_BITS) | word) & !LOW_BITS;
        bits << 8 | tops.wrapping_mul(GATHER) >> 56
    })
}

#[derive(Default)]
pub(crate) struct DeltaDecoder {
    plane: Vec<u8>,
    list: SparseDigits,
}

impl DeltaDecoder {
    /// Adds the difference in `stored` to `chunk`, which holds the base.
    pub(crate) fn apply(
        &mut self,
        stored: &[u8],
        decompressor: &mut Decompressor,
        chunk: &mut [u8],
    ) -> Result<(), Fault> {
        let (words, tail) = chunk.as_chunks_mut::<PLANES>();
        let (mut cursor, length) = (Cursor(stored), words.len());
        let mask = cursor.u8()?;
        let is_sparse = |number: &u32| mask >> number & 1 == 1;
        for number in (0..PLANES as u32).filter(|it| !is_sparse(it)) {
            let plane = decompressor.block(&mut cursor, grown_to(&mut self.plane, length))?;
            add_plane(plane, 8 * number, words);
        }
        let mut part = |buffer| {
            let count = cursor.u32()? as usize;
            if count > length * PLANES {
                return Err(UNDECODABLE);
            }
            decompressor.block(&mut cursor, grown_to(buffer, count))
        };
        let mut gaps = Cursor(part(&mut self.list.gaps)?);
        let values = part(&mut self.list.values)?;

        let mut shifts = (0..PLANES as u32).filter(is_sparse).map(|it| 8 * it);
        // The position starts past the end, so that the first digit takes the first sparse plane.
        let (mut shift, mut at) = (0, length);
        for &value in values {
            at += gaps.varint()? as usize;
            while at >= length {
                (shift, at) = (shifts.next().ok_or(UNDECODABLE)?, at - length);
            }
            add_digit(value, shift, &mut words[at]);
            at += 1;
        }
        if !gaps.0.is_empty() || cursor.0.len() != tail.len() {
            return Err(UNDECODABLE);
        }
        tail.copy_from_slice(cursor.0);
        Ok(())
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn subtract(chunk: &[u8], base: &[u8], digits: &mut [u8]) {
    let (chunk, base) = (chunk.as_chunks().0, base.as_chunks().0);
    for ((digits, new), old) in digits.as_chunks_mut().0.iter_mut().zip(chunk).zip(base) {
        let difference = u32::from_le_bytes(*new).wrapping_sub(u32::from_le_bytes(*old));
        *digits = (difference.wrapping_add(BIAS) ^ BIAS).to_le_bytes();
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn count_nonzero(plane: &[u8]) -> usize {
    // A count that fits into a byte lets the compiler use the narrowest lanes.
    let (blocks, rest) = plane.as_chunks::<128>();
    let mut count = rest.iter().filter(|&&digit| digit != 0).count();
    for block in blocks {
        let in_block: u8 = block.iter().map(|&digit| u8::from(digit != 0)).sum();
        count += usize::from(in_block);
    }
    count
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn add_plane(plane: &[u8], shift: u32, words: &mut [[u8; PLANES]]) {
    for (word, &digit) in words.iter_mut().zip(plane) {
        add_digit(digit, shift, word);
    }
}

#[inline(always)]
fn add_digit(digit: u8, shift: u32, word: &mut [u8; PLANES]) {
    let addend = i32::from(digit.cast_signed()) << shift;
    *word = i32::from_le_bytes(*word).wrapping_add(addend).to_le_bytes();
}
