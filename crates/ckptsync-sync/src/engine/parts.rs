//! How a file is cut into parts.

use std::ops::Range;

use ckptsync_core::MultipartLimits;

/// Large enough to make the fixed cost of a request negligible, and small enough to keep several in
/// memory.
pub(super) const USUAL_SIZE: u64 = 8 << 20;
/// The largest file for a backend without multipart uploads, which needs the whole file in memory.
const LARGEST_WHOLE_FILE: u64 = 4 << 30;
/// BLAKE3 cannot hash smaller parts separately.
const SMALLEST_SIZE: u64 = blake3::CHUNK_LEN as u64;

/// The part size for uploading `file_size` bytes, or `None` if the file is too large for the
/// backend. If there are several parts, the size is a power of two, so that they can be hashed
/// separately.
pub(super) fn upload_size(file_size: u64, limits: Option<MultipartLimits>) -> Option<u64> {
    let Some(limits) = limits else {
        return (file_size <= LARGEST_WHOLE_FILE).then_some(LARGEST_WHOLE_FILE);
    };
    let (min, max) = (limits.min_part_size, limits.max_part_size);
    let needed = file_size
        .div_ceil(limits.max_parts.max(1))
        .max(min)
        .max(SMALLEST_SIZE);
    let largest = 1 << max.checked_ilog2()?;
    let size = needed
        .checked_next_power_of_two()?
        .max(USUAL_SIZE.min(largest));
    let whole = max.min(LARGEST_WHOLE_FILE);
    (size <= largest)
        .then_some(size)
        .or((file_size <= whole).then_some(whole))
}

/// The parts of a file. An empty file has one, which is empty.
pub(super) fn ranges(file_size: u64, part_size: u64) -> impl Iterator<Item = Range<u64>> {
    (0..file_size.div_ceil(part_size).max(1)).map(move |index| {
        let start = index * part_size;
        start..start + part_size.min(file_size - start)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn s3() -> Option<MultipartLimits> {
        let limits = MultipartLimits::default().with_part_size(5 * MIB, 5 << 30);
        Some(limits.with_max_parts(10_000))
    }

    #[test]
    fn every_plan_up_to_five_tebibytes_is_valid_for_s3() {
        let edges = [
            5 * MIB,
            USUAL_SIZE,
            USUAL_SIZE * 10_000,
            100_000_000_000,
            5 << 40,
        ];
        for size in edges.into_iter().flat_map(|n| [n - 1, n, n + 1]).chain([0]) {
            let part = upload_size(size, s3()).unwrap();
            let parts: Vec<_> = ranges(size, part).collect();
            assert!(part.is_power_of_two() && (5 * MIB..=5 << 30).contains(&part));
            assert!(parts.len() <= 10_000, "{size}");
            assert!(parts.windows(2).all(|pair| pair[0].end == pair[1].start));
            assert!(
                parts
                    .iter()
                    .rev()
                    .skip(1)
                    .all(|range| range.end - range.start == part)
            );
            assert_eq!((parts[0].start, parts.last().unwrap().end), (0, size));
        }
    }

    #[test]
    fn parts_grow_only_when_they_must() {
        assert_eq!(upload_size(80_000_000_000, s3()), Some(USUAL_SIZE));
        assert_eq!(
            upload_size(USUAL_SIZE * 10_000 + 1, s3()),
            Some(2 * USUAL_SIZE)
        );
    }

    #[test]
    fn a_file_that_fits_one_request_needs_no_usable_part_size() {
        let odd = Some(MultipartLimits::default().with_part_size(5_000_000, 6_000_000));
        assert_eq!(upload_size(1, odd), Some(6_000_000));
        assert_eq!(upload_size(6_000_001, odd), None);
    }

    #[test]
    fn a_file_that_is_too_large_for_the_backend_has_no_part_size() {
        assert_eq!(upload_size(u64::MAX, s3()), None);
        assert_eq!(upload_size(LARGEST_WHOLE_FILE + 1, None), None);
    }
}
