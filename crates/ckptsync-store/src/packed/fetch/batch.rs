//! Some chunks whose deltas fit into memory together. Each is rebuilt as soon as its root arrives.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use ckptsync_core::Result;
use ckptsync_pack::{Fault, Frame, Place, Unpacker};
use ckptsync_sync::{Buffer, Meter};
use parking_lot::RwLock;

use super::packs::Span;
use super::plan::{Plan, Use};

pub(super) struct Batch {
    plan: Arc<Plan>,
    /// The chunks that are rebuilt from the store alone, sorted by the places of their roots.
    pub(super) stored: Vec<Use>,
    /// The chunks with a base on the disk, in the order of the files.
    pub(super) local: Vec<Use>,
    deltas: RwLock<HashMap<Place, Bytes>>,
}

/// Divides `uses` into runs, each of which ends with the use that brings its `weight` to `limit`.
pub(super) fn runs(uses: &[Use], limit: u64, weight: impl Fn(&Use) -> u64) -> Vec<Range<usize>> {
    let (mut runs, mut start, mut sum) = (Vec::new(), 0, 0);
    for (wanted, end) in uses.iter().zip(1..) {
        sum += weight(wanted);
        if sum >= limit || end == uses.len() {
            runs.push(start..end);
            (start, sum) = (end, 0);
        }
    }
    runs
}

impl Batch {
    pub(super) fn new(plan: &Arc<Plan>, uses: &[Use]) -> Self {
        let (local, mut stored): (Vec<Use>, _) = uses.iter().partition(|it| it.local.is_some());
        stored.sort_by_key(|it| (plan.chunk(it).root(), plan.chunk(it).place));
        Self {
            plan: plan.clone(),
            stored,
            local,
            deltas: RwLock::default(),
        }
    }

    /// The deltas that it needs, sorted and distinct.
    pub(super) fn delta_places(&self) -> Vec<Place> {
        let uses = self.stored.iter().chain(&self.local);
        let mut places = Vec::from_iter(uses.flat_map(|it| self.plan.deltas_of(it)));
        places.sort_unstable();
        places.dedup();
        places
    }

    /// Checks the deltas in `span`, and keeps them.
    pub(super) fn keep_deltas(&self, span: &Span, bytes: Buffer) -> Result<(), Fault> {
        // A span may be mostly other frames, and must not keep those in memory.
        let is_mostly_deltas = span.wanted_bytes() >= bytes.len() as u64 / 8 * 7;
        let bytes = Bytes::from_owner(bytes.outside_the_budget());
        let checked = span.frames(&bytes).map(|found| {
            let (place, frame) = found?;
            frame.at(place)?.check_delta()?;
            Ok(match is_mostly_deltas {
                true => (place, bytes.slice_ref(frame.bytes)),
                false => (place, Bytes::copy_from_slice(frame.bytes)),
            })
        });
        let checked: Vec<_> = checked.collect::<Result<_, Fault>>()?;
        self.deltas.write().extend(checked);
        Ok(())
    }

    /// Writes the chunks whose roots are in `span`. The inner error means that `bytes` are damaged.
    pub(super) fn unpack(
        &self,
        span: &Span,
        bytes: &[u8],
        unpacker: &mut Unpacker,
    ) -> Result<Result<(), Fault>> {
        let (plan, deltas) = (&self.plan, self.deltas.read());
        let mut output = plan.targets.output();
        for found in span.frames(bytes) {
            let (place, root) = match found.and_then(|(place, it)| Ok((place, it.at(place)?))) {
                Ok(found) => found,
                Err(fault) => return Ok(Err(fault)),
            };
            let first = self
                .stored
                .partition_point(|it| plan.chunk(it).root() < place);
            let uses = self.stored[first..].chunk_by(|a, b| plan.chunk(a) == plan.chunk(b));
            for uses in uses.take_while(|it| plan.chunk(&it[0]).root() == place) {
                // A delta is missing only in a check, which has noted the fault and goes on.
                let Some(frames) = self.frames_of(&uses[0], &deltas) else {
                    continue;
                };
                match unpacker.rebuild(plan.chunk(&uses[0]), &root, &frames) {
                    Ok(chunk) => uses
                        .iter()
                        .try_for_each(|it| output.write(it.recipe, it.at, chunk))?,
                    Err(fault) => return Ok(Err(fault)),
                }
            }
        }
        Ok(Ok(()))
    }

    /// Writes a `run` of the chunks with local bases. It returns those whose base has turned out to be
    /// wrong, because the earlier file has changed or only had the same tag.
    pub(super) fn apply(
        &self,
        run: Range<usize>,
        unpacker: &mut Unpacker,
        meter: &Meter,
    ) -> Result<Vec<Use>> {
        let (plan, deltas) = (&self.plan, self.deltas.read());
        let (mut output, mut failed) = (plan.targets.output(), Vec::new());
        for uses in self.local[run].chunk_by(|a, b| a.recipe == b.recipe) {
            let earlier = plan.targets.earlier.get(&uses[0].recipe);
            let earlier = earlier.and_then(|path| File::open(path).ok());
            for wanted in uses {
                let rebuilt = earlier.as_ref();
                let rebuilt =
                    rebuilt.and_then(|file| self.rebuild_on(file, wanted, &deltas, unpacker));
                let Some(bytes) = rebuilt else {
                    failed.push(*wanted);
                    continue;
                };
                output.write(wanted.recipe, wanted.at, bytes)?;
                let size = plan.bytes_of(wanted);
                let fetched = plan.delta_bytes_of(wanted).min(size);
                meter.add(fetched);
                meter.add_reused(size - fetched);
            }
        }
        Ok(failed)
    }

    fn rebuild_on<'a>(
        &self,
        earlier: &File,
        wanted: &Use,
        deltas: &HashMap<Place, Bytes>,
        unpacker: &'a mut Unpacker,
    ) -> Option<&'a [u8]> {
        let (chunk, offset) = (self.plan.chunk(wanted), wanted.local?.offset);
        earlier
            .read_exact_at(unpacker.base_buffer(chunk), offset)
            .ok()?;
        unpacker.apply(chunk, &self.frames_of(wanted, deltas)?).ok()
    }

    fn frames_of<'a>(
        &self,
        wanted: &Use,
        deltas: &'a HashMap<Place, Bytes>,
    ) -> Option<Vec<Frame<'a>>> {
        let frame = |place| Frame::parse(deltas.get(&place)?).ok();
        self.plan.deltas_of(wanted).map(frame).collect()
    }
}
