use std::collections::HashSet;

use ckptsync_pack::Geometry;

use crate::samples::noise;

/// The usual proportions, 128 times smaller.
fn small() -> Geometry {
    Geometry {
        chunk: 1 << 10,
        segment: 64 << 10,
        ..Geometry::default()
    }
}

fn cut(file: &[u8], geometry: Geometry) -> Vec<&[u8]> {
    let part = |range: std::ops::Range<u64>| &file[range.start as usize..range.end as usize];
    let segments = geometry.segments(file.len() as u64);
    let ranges = segments.flat_map(|segment| segment.chunks(part(segment.window())));
    ranges.map(part).collect()
}

#[test]
fn chunks_add_up_to_the_file_at_every_size_around_a_border() {
    let segment = small().segment as usize;
    for file in [noise(1, 3 * segment), vec![0; 3 * segment]] {
        let near =
            |border: usize| (border - 3..border + 3).chain((border..border + 5000).step_by(97));
        for size in (0..5).chain(near(segment)).chain(near(2 * segment)) {
            let chunks = cut(&file[..size], small());
            assert_eq!(chunks.concat(), &file[..size]);
            assert!(chunks.iter().all(|chunk| (1..=4096).contains(&chunk.len())));
        }
    }
}

#[test]
fn bytes_that_shift_keep_their_chunks_across_segments() {
    let file = noise(2, 4 << 20);
    let known: HashSet<&[u8]> = cut(&file, small()).into_iter().collect();
    for shift in [1, 7, 64, 1000, 100_001] {
        let shifted = [&noise(3, shift), file.as_slice()].concat();
        let chunks = cut(&shifted, small()).into_iter();
        let new: usize = chunks
            .filter(|chunk| !known.contains(chunk))
            .map(<[u8]>::len)
            .sum();
        // Cutting at each nominal border would cost about 5%.
        assert!(
            new < shift + file.len() / 100,
            "{new} new bytes for {shift}"
        );
    }
}

/// Other cuts would still restore, but the first save after an upgrade would share nothing.
#[test]
fn the_cuts_are_the_same_as_in_earlier_releases() {
    let mut file = vec![0; 1 << 20];
    blake3::Hasher::new().finalize_xof().fill(&mut file);
    let lengths: Vec<usize> = cut(&file, Geometry::default())
        .iter()
        .map(|it| it.len())
        .collect();
    assert_eq!(lengths, [149_670, 381_545, 93_777, 200_647, 222_937]);
}
