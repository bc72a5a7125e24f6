//! What a sweep deletes and thins, as a pure function of what it has listed.

use std::collections::BTreeSet;
use std::ops::Range;

use ckptsync_core::Key;
use ckptsync_pack::Contents;

use super::usage::{Usage, length};
use crate::id::Version;
use crate::packed::inventory::Inventory;
use crate::packed::names::{Name, PackCopy};

/// Unneeded bytes may stay as long as they are at most this percentage of the needed ones. Freeing
/// the last of them would take the most copying.
const SLACK_IN_100: u64 = 15;

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) delete: Vec<Key>,
    /// The packs that free the most space for each byte copied come first.
    pub(super) thin: Vec<Thinning>,
}

#[derive(Debug)]
pub(super) struct Thinning {
    pub(super) pack: Name,
    pub(super) copy: PackCopy,
    pub(super) size: u64,
    pub(super) keep: Vec<Range<u32>>,
}

impl Plan {
    /// Only packs of versions that are `gone` are touched: any other may still get an index.
    pub(super) fn of(listed: &Inventory, gone: &BTreeSet<Version>, mut needed: Usage) -> Self {
        let all_needed: u64 = needed.0.values().map(|ranges| length(ranges)).sum();
        let mut plan = Self::default();
        for (&name, pack) in &listed.packs {
            if !gone.contains(&name.version) {
                continue;
            }
            let copies = pack.copies.keys();
            match (needed.0.remove(&name), pack.smallest()) {
                (None, _) => {
                    plan.delete.extend(copies.map(|&copy| name.pack(copy)));
                    plan.delete
                        .extend(pack.is_marked_damaged.then(|| name.damage_mark()));
                }
                // All copies of a damaged pack are kept, because a repair may need any of them.
                (Some(keep), Some((copy, size))) if !pack.is_marked_damaged => {
                    let larger = copies.filter(|&&other| other > copy);
                    plan.delete.extend(larger.map(|&other| name.pack(other)));
                    plan.thin.push(Thinning {
                        pack: name,
                        copy,
                        size,
                        keep,
                    });
                }
                _ => {}
            }
        }
        plan.thin
            .sort_by_key(|it| length(&it.keep) * 1000 / it.size.max(1));
        let mut waste: u64 = plan.thin.iter().map(Thinning::gain).sum();
        plan.thin.retain(|thinning| {
            let is_needed = waste > all_needed / 100 * SLACK_IN_100;
            waste -= thinning.gain();
            is_needed && thinning.gain() > 0
        });
        plan
    }
}

impl Thinning {
    fn gain(&self) -> u64 {
        let thinned = length(&self.keep) + Contents::size_for(self.keep.len());
        self.size.saturating_sub(thinned)
    }
}
