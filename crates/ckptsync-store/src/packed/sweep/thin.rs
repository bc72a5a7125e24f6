//! Replaces a pack with a copy that has only the frames that are still needed.
//!
//! Each frame records its original offset, so no index has to change. The needed part of a pack
//! only ever shrinks, so a copy is valid however late it is written.

use std::ops::Range;

use ckptsync_core::{ErrorKind, Result};
use ckptsync_pack::{Contents, Fault, MAX_PACK, Unpacker, frames};
use ckptsync_sync::Buffer;

use super::plan::Thinning;
use super::usage::{length, merge};
use crate::Store;
use crate::damage::again_if_damaged;
use crate::packed::names::PackCopy;

impl Store {
    pub(super) async fn thin(&self, thinning: Thinning) -> Result<()> {
        let (engine, pack) = (self.engine()?, thinning.pack);
        let old = pack.pack(thinning.copy);
        let read = || async {
            let whole = 0..thinning.size.clamp(1, MAX_PACK.into());
            let keep = thinning.keep.clone();
            let take = |bytes: Buffer| self.compute(move || Ok(thinned(&bytes, &keep)));
            let copy = engine.read_range(&old, whole, take).await?;
            copy.map_err(|fault| self.damaged(&old, fault))
        };
        match again_if_damaged(read).await {
            Ok(Some(bytes)) => {
                let new = pack.pack(PackCopy::Thinned(bytes.len() as u32));
                if new != old {
                    engine.put(&new, &bytes.into()).await?;
                    engine.delete(&[old]).await?;
                }
                Ok(())
            }
            Ok(None) => Ok(()),
            Err(fault) if fault.kind() == ErrorKind::Damaged => {
                tracing::warn!("{fault}; `ckptsync verify` names the checkpoints that need it");
                self.mark_damaged(pack).await
            }
            // Another sweep was quicker.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// The frames of `pack` that make up `keep`, each checked, after their table of contents.
/// `None` if it does not have them all.
fn thinned(pack: &[u8], keep: &[Range<u32>]) -> Result<Option<Vec<u8>>, Fault> {
    let mut unpacker = Unpacker::default();
    let mut copy = Contents::encode(keep);
    copy.reserve(pack.len().min(length(keep) as usize));
    let mut kept: Vec<Range<u32>> = Vec::new();
    for frame in frames(pack) {
        let frame = frame?;
        let next = keep.partition_point(|range| range.end <= frame.offset);
        if keep
            .get(next)
            .is_some_and(|range| range.contains(&frame.offset))
        {
            unpacker.check(&frame)?;
            copy.extend_from_slice(frame.bytes);
            kept.push(frame.offset..frame.offset.saturating_add(frame.bytes.len() as u32));
        }
    }
    let is_in_order = kept.is_sorted_by(|a, b| a.end <= b.start);
    merge(&mut kept);
    Ok((is_in_order && kept == keep).then_some(copy))
}
