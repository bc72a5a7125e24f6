//! The part of an index that has the chains.
//!
//! Every checkpoint repeats the chains of the one before, so they must be small. Neighbouring chunks
//! have neighbouring frames in each pack, and so most of what is stored here compresses to nothing.

use super::{IMPOSSIBLE, Index, Place};
use crate::cursor::Cursor;
use crate::entropy::{Compressor, Decompressor};
use crate::{Chain, Fault, Link, MAX_DEPTH, MAX_LINKS, planes};

/// A link's pack, offset, length and tag.
const COLUMNS: usize = 4;
const NUMBER: usize = size_of::<u32>();

pub(super) fn encode(index: &Index, out: &mut Vec<u8>) {
    let mut columns: [Vec<u8>; COLUMNS] = Default::default();
    let mut ends = vec![0u32; index.packs.len()];
    for chunk in index.chunks() {
        out.push(chunk.links().len() as u8);
        out.extend(chunk.chain.iter().flat_map(|chain| chain.base.as_bytes()));
        for &Link { place, tag } in chunk.links() {
            let end = std::mem::replace(&mut ends[place.pack as usize], place.range().end);
            let row = [
                place.pack,
                place.offset.wrapping_sub(end),
                place.length,
                tag,
            ];
            for (column, number) in columns.iter_mut().zip(row) {
                column.extend(number.to_le_bytes());
            }
        }
    }
    let (mut compressor, mut split) = (Compressor::general(), vec![0; columns[0].len()]);
    for column in columns {
        planes::split(&column, &mut split);
        compressor.append_block(&split, true, out);
    }
}

pub(super) fn decode(cursor: &mut Cursor, index: &mut Index) -> Result<(), Fault> {
    let (mut chained, mut count) = (Vec::new(), 0);
    for chunk in index.recipes.iter_mut().flat_map(|it| &mut it.chunks) {
        let depth = usize::from(cursor.u8()?);
        count += depth;
        if depth > MAX_DEPTH || count > MAX_LINKS {
            return Err(Fault("has chains of deltas that are too long"));
        }
        if depth > 0 {
            chained.push((chunk, cursor.hash()?, depth));
        }
    }
    let (mut decompressor, mut buffer) = (Decompressor::default(), vec![0; count * NUMBER]);
    let mut columns: [Vec<u8>; COLUMNS] = Default::default();
    for column in &mut columns {
        let split = decompressor.block(cursor, &mut buffer)?;
        column.resize(split.len(), 0);
        let plane = |number| &split[number * count..][..count];
        planes::join(std::array::from_fn(plane), column);
    }
    let mut columns = columns.each_ref().map(|column| Cursor(column));
    let mut ends = vec![0u32; index.packs.len()];
    let mut link = |_| {
        let [pack, gap, length, tag] = columns.each_mut().map(Cursor::u32);
        let (pack, length, tag) = (pack?, length?, tag?);
        let end = ends.get_mut(pack as usize).ok_or(IMPOSSIBLE)?;
        let place = Place {
            pack,
            offset: end.wrapping_add(gap?),
            length,
        };
        *end = place.range().end;
        let is_possible = place.is_possible(ends.len());
        is_possible.then_some(Link { place, tag }).ok_or(IMPOSSIBLE)
    };
    for (chunk, base, depth) in chained {
        let links = (0..depth).map(&mut link).collect::<Result<_, _>>()?;
        chunk.chain = Some(Box::new(Chain { base, links }));
    }
    Ok(())
}
