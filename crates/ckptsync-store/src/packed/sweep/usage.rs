//! Which bytes of which packs are needed.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ckptsync_pack::{ChunkRef, Index};

use crate::packed::names::Name;

/// For each pack, the needed ranges of the original copy, sorted and merged. This is far smaller
/// than an index, because chunks that are adjacent in a file are mostly adjacent in a pack.
#[derive(Debug, Default)]
pub(super) struct Usage(pub(super) HashMap<Name, Vec<Range<u32>>>);

impl Usage {
    pub(super) fn of(index: &Index, packs: &[Name]) -> Self {
        let places = index.chunks().flat_map(ChunkRef::places);
        Self::gather(places.map(|place| (packs[place.pack as usize], place.range())))
    }

    pub(super) fn sum(usages: &[Arc<Self>]) -> Self {
        let packs = usages.iter().flat_map(|usage| &usage.0);
        Self::gather(
            packs.flat_map(|(&pack, ranges)| ranges.iter().map(move |range| (pack, range.clone()))),
        )
    }

    fn gather(ranges: impl Iterator<Item = (Name, Range<u32>)>) -> Self {
        let mut packs = HashMap::<Name, Vec<_>>::new();
        for (pack, range) in ranges {
            packs.entry(pack).or_default().push(range);
        }
        packs.values_mut().for_each(merge);
        Self(packs)
    }
}

/// Sorts `ranges`, and joins those that touch.
pub(super) fn merge(ranges: &mut Vec<Range<u32>>) {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges.shrink_to_fit();
}

pub(super) fn length(ranges: &[Range<u32>]) -> u64 {
    ranges.iter().map(|range| range.len() as u64).sum()
}
