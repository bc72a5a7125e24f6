//! One listing of `packs/`, or of a folder in it.

use std::collections::{BTreeMap, BTreeSet};

use ckptsync_core::{Key, ObjectInfo, Result};

use super::names::{Name, Object, PackCopy};
use crate::{Store, paths};

#[derive(Debug, Default)]
pub(super) struct Inventory {
    pub(super) indexes: BTreeSet<Name>,
    pub(super) packs: BTreeMap<Name, Pack>,
}

#[derive(Debug, Default)]
pub(super) struct Pack {
    /// Each copy, with its size. Every copy has the chunks of all checkpoints that count.
    pub(super) copies: BTreeMap<PackCopy, u64>,
    pub(super) is_marked_damaged: bool,
}

impl Inventory {
    pub(super) fn of(objects: impl IntoIterator<Item = ObjectInfo>) -> Self {
        let mut inventory = Self::default();
        for info in objects {
            match Name::parse_key(&info.key) {
                Some((name, Object::Index)) => inventory.indexes.extend([name]),
                Some((name, Object::Pack(copy))) => {
                    let pack = inventory.packs.entry(name).or_default();
                    pack.copies.insert(copy, info.size);
                }
                Some((name, Object::DamageMark)) => {
                    inventory.packs.entry(name).or_default().is_marked_damaged = true;
                }
                None => {}
            }
        }
        inventory
    }
}

impl Pack {
    /// The copy to keep, and its size. A copy whose size does not match its name is the last
    /// choice.
    pub(super) fn smallest(&self) -> Option<(PackCopy, u64)> {
        let copies = self.copies.iter().map(|(&copy, &size)| (copy, size));
        copies.min_by_key(|&(copy, size)| copy.is_cut_at(size))
    }

    /// Whether the frame that ends at `end` is intact, as far as a listing can show.
    pub(super) fn seems_to_hold(&self, end: u32) -> bool {
        let is_long_enough = match self.smallest() {
            Some((PackCopy::Original, size)) => size >= u64::from(end),
            Some((copy, size)) => !copy.is_cut_at(size),
            None => false,
        };
        is_long_enough && !self.is_marked_damaged
    }
}

impl Store {
    pub(crate) async fn all_indexes(&self) -> Result<Vec<Name>> {
        let inventory = self.inventory(&paths::packs()).await?;
        Ok(inventory.indexes.into_iter().collect())
    }

    pub(super) async fn inventory(&self, folder: &Key) -> Result<Inventory> {
        Ok(Inventory::of(self.engine()?.list(folder, None).await?))
    }
}
