//! Decides where a file is cut if that does not depend on its bytes, and which base each chunk has.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ckptsync_pack::{Geometry, Region};
use ckptsync_sync::Hash;

/// In how many places a file is searched for chunks that have moved.
const SAMPLES: u64 = 8;

/// The hash and the range of each chunk of a stored file.
pub(in crate::packed) type StoredCuts = [(Hash, Range<u64>)];

/// The chunks of a whole file.
pub(super) struct Cuts {
    cuts: Vec<Cut>,
    /// The file that the bases are in.
    pub(super) earlier: Option<File>,
}

#[derive(Clone)]
pub(super) struct Cut {
    pub(super) range: Range<u64>,
    /// The stored chunk that held the same numbers before, and its offset in the earlier file.
    pub(super) base: Option<(Hash, u64)>,
}

impl Cuts {
    /// A file of tensors is cut at their borders. Any other that has the size of the `earlier` one is
    /// cut as that was, unless its chunks have moved, since it most likely has the same tensors at the
    /// same offsets. For the rest it returns `None`, and they are cut by content. This blocks.
    pub(super) fn of(
        (path, size): (&Path, u64),
        earlier: Option<(&Path, &StoredCuts)>,
        geometry: Geometry,
    ) -> Option<Self> {
        let earlier = earlier.and_then(|(path, stored)| Some((File::open(path).ok()?, stored)));
        let stored = earlier.as_ref().map_or(&[][..], |(_, stored)| stored);
        let earlier_size = stored.last().map_or(0, |(_, range)| range.end);
        let earlier = earlier.map(|(file, _)| file);
        let file = File::open(path).ok()?;
        let cuts = match geometry.regions(&file, size) {
            Some(regions) => {
                let before = earlier
                    .as_ref()
                    .and_then(|it| geometry.regions(it, earlier_size));
                by_name(&regions, &before.unwrap_or_default(), stored, geometry)
            }
            // A chunk must fit into the window of a segment, whoever has cut it.
            None if earlier_size == size && stored.iter().all(|it| geometry.allows(&it.1)) => {
                if has_moved([&file, earlier.as_ref()?], size, stored, geometry)? {
                    return None;
                }
                let same = |(hash, range): &(Hash, Range<u64>)| Cut {
                    range: range.clone(),
                    base: Some((*hash, range.start)),
                };
                stored.iter().map(same).collect()
            }
            None => return None,
        };
        Some(Self { cuts, earlier })
    }

    pub(super) fn len(&self) -> usize {
        self.cuts.len()
    }

    /// The chunks that start in `span`.
    pub(super) fn starting_in(&self, span: &Range<u64>) -> &[Cut] {
        let first_from = |offset| self.cuts.partition_point(|it| it.range.start < offset);
        &self.cuts[first_from(span.start)..first_from(span.end)]
    }
}

/// Whether a sample of `file`, cut by content, has a `stored` chunk where `earlier` has other bytes. A
/// queue of a fixed length does that, such as a replay buffer.
fn has_moved(
    [file, earlier]: [&File; 2],
    size: u64,
    stored: &StoredCuts,
    geometry: Geometry,
) -> Option<bool> {
    let hashes: HashSet<&Hash> = stored.iter().map(|(hash, _)| hash).collect();
    let geometry = Geometry {
        segment: 8 * geometry.chunk as u64,
        ..geometry
    };
    let read = |file: &File, range: &Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start)
            .ok()
            .map(|()| bytes)
    };
    let segments = size.div_ceil(geometry.segment);
    let step = segments.div_ceil(SAMPLES).max(4);
    for number in (step.min(segments) / 2..segments).step_by(step as usize) {
        let segment = geometry.segment(number, size);
        let (window, origin) = (read(file, &segment.window())?, segment.window().start);
        for range in segment.chunks(&window) {
            let chunk = &window[(range.start - origin) as usize..(range.end - origin) as usize];
            if hashes.contains(&blake3::hash(chunk)) && read(earlier, &range)? != chunk {
                return Some(true);
            }
        }
    }
    Some(false)
}

fn by_name(now: &[Region], before: &[Region], stored: &StoredCuts, geometry: Geometry) -> Vec<Cut> {
    let before: HashMap<_, _> = before.iter().map(|it| (&it.name, it)).collect();
    let mut cuts = Vec::new();
    for region in now {
        let same = before.get(&region.name).into_iter();
        let mut bases = same.flat_map(|it| geometry.chunks_of(it));
        for range in geometry.chunks_of(region) {
            let base = bases.next().and_then(|base| {
                let found = stored.binary_search_by_key(&base.start, |(_, range)| range.start);
                let (hash, as_stored) = &stored[found.ok()?];
                let fits = *as_stored == base && base.end - base.start == range.end - range.start;
                fits.then_some((*hash, base.start))
            });
            cuts.push(Cut { range, base });
        }
    }
    cuts
}
