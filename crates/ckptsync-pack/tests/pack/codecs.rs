use ckptsync_pack::{Frame, Unpacker};

use crate::samples::{bf16, fp32, frame_of, noise, text};

const CHUNK: usize = 160_000;

/// The stored size divided by the raw size. It also checks that the chunk decodes correctly.
fn ratio(chunk: &[u8]) -> f64 {
    let frame = frame_of(chunk);
    let mut unpacker = Unpacker::default();
    assert_eq!(unpacker.unpack(&Frame::parse(&frame).unwrap()), Ok(chunk));
    frame.len() as f64 / chunk.len() as f64
}

#[test]
fn floats_shrink_wherever_the_chunk_begins_and_ends() {
    for (floats, most) in [(fp32(CHUNK), 0.85), (bf16(CHUNK), 0.70)] {
        for start in 0..4 {
            for end in CHUNK - 4..CHUNK {
                let ratio = ratio(&floats[start..end]);
                assert!(ratio < most, "{ratio} for {start}..{end}");
            }
        }
    }
}

#[test]
fn noise_grows_by_its_header_alone() {
    assert_eq!(frame_of(&noise(1, CHUNK)).len(), CHUNK + 45);
}

#[test]
fn text_and_zeros_shrink_a_lot_even_next_to_floats() {
    assert!(ratio(&text(CHUNK)) < 0.2);
    assert!(ratio(&vec![0; CHUNK]) < 0.001);
    assert!(ratio(&[fp32(CHUNK / 2), vec![0; CHUNK / 2]].concat()) < 0.5);
}

#[test]
fn chunks_of_every_small_size_decode_correctly_and_never_grow() {
    for sample in [fp32(600), bf16(600), text(600), noise(1, 600), vec![7; 600]] {
        for length in 1..600 {
            ratio(&sample[..length]);
            assert!(frame_of(&sample[..length]).len() <= length + 45);
        }
    }
}
