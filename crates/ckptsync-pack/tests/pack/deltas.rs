//! Chunks as differences from a base.

use ckptsync_pack::{ChunkRef, Frame, Packer, Place, Unpacker};

use crate::hostile::mutate;
use crate::samples::{bf16, fp32, frame_of, noise};

const CHUNK: usize = 256 << 10;

/// Moves one 16-bit number in `one_in` by up to `reach`, in either direction.
fn trained(bytes: &[u8], one_in: usize, reach: i16) -> Vec<u8> {
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(7), bytes.to_vec());
    for number in bytes.as_chunks_mut::<2>().0 {
        if random.usize(..one_in) == 0 {
            let moved = i16::from_le_bytes(*number).wrapping_add(random.i16(-reach..=reach));
            *number = moved.to_le_bytes();
        }
    }
    bytes
}

fn delta_within(chunk: &[u8], base: &[u8], limit: usize) -> Option<Vec<u8>> {
    let (hashes, mut frame) = ([chunk, base].map(blake3::hash), Vec::new());
    let is_packed =
        Packer::default().pack_delta((chunk, &hashes[0]), (base, &hashes[1]), limit, &mut frame);
    assert_eq!(is_packed, !frame.is_empty());
    is_packed.then_some(frame)
}

fn rebuilt(chunk: &[u8], root: &[u8], deltas: &[&[u8]]) -> Option<Vec<u8>> {
    let wanted = ChunkRef {
        hash: blake3::hash(chunk),
        length: chunk.len() as u32,
        place: Place::default(),
        chain: None,
    };
    let deltas = deltas.iter().map(|it| Frame::parse(it).ok());
    let (deltas, root) = (deltas.collect::<Option<Vec<_>>>()?, frame_of(root));
    let (mut unpacker, root) = (Unpacker::default(), Frame::parse(&root).unwrap());
    let chunk = unpacker.rebuild(&wanted, &root, &deltas);
    chunk.map(<[u8]>::to_vec).ok()
}

/// The size of the delta divided by the raw size. It also checks that the chunk decodes correctly.
fn ratio(chunk: &[u8], base: &[u8]) -> f64 {
    let delta = delta_within(chunk, base, usize::MAX).unwrap();
    assert!(rebuilt(chunk, base, &[&delta]).as_deref() == Some(chunk));
    delta.len() as f64 / chunk.len() as f64
}

#[test]
fn a_delta_costs_about_what_has_changed_wherever_the_chunk_begins() {
    let base = bf16(CHUNK);
    for (one_in, reach, most) in [(200, 1, 0.004), (10, 1, 0.04), (1, 4, 0.22), (1, 100, 0.52)] {
        let chunk = trained(&base, one_in, reach);
        for start in 0..4 {
            let ratio = ratio(&chunk[start..], &base[start..]);
            let most = if start % 2 == 0 { most } else { most * 1.15 };
            assert!(ratio < most, "{ratio} for {one_in}, {reach}, from {start}");
        }
    }
}

#[test]
fn chunks_of_every_length_decode_whichever_bytes_have_changed() {
    for length in (1000..1200).chain([4099, 70_001]) {
        let base = noise(1, length);
        let flipped = |step: usize, bits: u8| {
            let mut chunk = base.clone();
            chunk
                .iter_mut()
                .rev()
                .step_by(step)
                .for_each(|it| *it ^= bits);
            chunk
        };
        for chunk in [
            base.clone(),
            trained(&base, 9, 300),
            flipped(length - 1, 0xff),
            flipped(4, 0x80),
            flipped(13, 0x7f),
        ] {
            ratio(&chunk, &base);
        }
    }
}

#[test]
fn a_chain_is_applied_from_its_root() {
    let root = fp32(CHUNK);
    let second = trained(&root, 1, 9);
    let third = trained(&second, 50, 1);
    let delta = |chunk, base| delta_within(chunk, base, CHUNK).unwrap();
    let (older, newer) = (delta(&second, &root), delta(&third, &second));
    assert!(rebuilt(&third, &root, &[&newer, &older]) == Some(third.clone()));
    assert_eq!(rebuilt(&third, &root, &[&newer]), None);
    assert_eq!(rebuilt(&third, &second, &[&newer, &older]), None);
}

#[test]
fn no_delta_is_made_beyond_the_limit_or_from_a_base_that_is_not_the_stored_one() {
    let base = bf16(CHUNK);
    let chunk = trained(&base, 1, 4);
    let length = delta_within(&chunk, &base, CHUNK).unwrap().len();
    assert!(delta_within(&chunk, &base, length).is_some());
    assert!(delta_within(&chunk, &base, length - 1).is_none());
    assert!(delta_within(&noise(1, CHUNK), &base, CHUNK * 7 / 8).is_none());

    let mut pruned = base.clone();
    pruned[..CHUNK / 4 * 3].fill(0);
    assert!(
        delta_within(&pruned, &base, CHUNK).is_none(),
        "it is smaller alone"
    );

    let (hash, mut frame) = (blake3::hash(&chunk), Vec::new());
    let stale = (&base[..], &blake3::hash(b"what was stored"));
    assert!(!Packer::default().pack_delta((&chunk, &hash), stale, CHUNK, &mut frame));
    assert!(frame.is_empty());
}

#[test]
fn a_changed_delta_fails_its_own_check_and_never_gives_a_wrong_chunk() {
    let (mut random, base) = (fastrand::Rng::with_seed(3), bf16(4002));
    for chunk in [trained(&base, 30, 300), trained(&base, 1, 3)] {
        let delta = delta_within(&chunk, &base, usize::MAX).unwrap();
        assert_eq!(Frame::parse(&delta).unwrap().check_delta(), Ok(()));
        for _ in 0..4000 {
            let changed = mutate(&mut random, &delta);
            let is_intact = Frame::parse(&changed).is_ok_and(|it| it.check_delta().is_ok());
            // The first four bytes are the offset, which the index checks.
            assert_eq!(is_intact, changed.get(4..) == delta.get(4..));
            assert!(rebuilt(&chunk, &base, &[&changed]).is_none_or(|it| it == chunk));
        }
    }
}
