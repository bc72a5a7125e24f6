//! The table at the start of a thinned pack, which says where its frames have moved.

use std::ops::Range;

use crate::cursor::Cursor;
use crate::frame::HEADER;
use crate::{Fault, Frame, Packer, Place, Unpacker};

/// The table is itself a frame, with an offset that no index can name. So a reader that does not know
/// of tables passes over it.
const OFFSET: u32 = u32::MAX;
const RUN_BYTES: usize = 8;

/// The runs of frames that a thinned copy has, each with its position in the copy.
#[derive(Debug)]
pub struct Contents(Vec<(Range<u32>, u32)>);

impl Contents {
    /// The frame that starts a copy with these ranges of the original pack.
    pub fn encode(runs: &[Range<u32>]) -> Vec<u8> {
        let numbers = runs.iter().flat_map(|run| [run.start, run.end - run.start]);
        let table = Vec::from_iter(numbers.flat_map(u32::to_le_bytes));
        let mut frame = Packer::raw(&table);
        frame[..4].copy_from_slice(&OFFSET.to_le_bytes());
        frame
    }

    /// The length of that frame.
    pub fn size_for(runs: usize) -> u64 {
        (HEADER + RUN_BYTES * runs) as u64
    }

    /// The length of the table in a copy that begins with `start`, unless it has none.
    pub fn size_in(start: &[u8]) -> Option<u32> {
        let mut header = Cursor(start);
        (header.u32() == Ok(OFFSET)).then(|| header.u32().ok())?
    }

    /// Reads the table at the start of `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let (frame, mut unpacker) = (Frame::parse(bytes)?, Unpacker::default());
        let mut table = Cursor(unpacker.unpack(&frame)?);
        let (mut runs, mut position) = (Vec::new(), frame.bytes.len() as u32);
        while !table.0.is_empty() {
            let (start, length) = (table.u32()?, table.u32()?);
            runs.push((start..start.saturating_add(length), position));
            position = position.saturating_add(length);
        }
        Ok(Self(runs))
    }

    /// Where the frame that was first written to `place` is in this copy.
    pub fn position(&self, place: Place) -> Result<u32, Fault> {
        let next = self.0.partition_point(|(run, _)| run.end <= place.offset);
        let found = self.0.get(next);
        let found = found.filter(|(run, _)| run.contains(&place.offset));
        let (run, position) = found.ok_or(Fault::LACKS_CHUNK)?;
        Ok(position.saturating_add(place.offset - run.start))
    }
}
