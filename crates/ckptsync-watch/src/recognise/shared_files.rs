//! Which of node 0's files the other nodes need in order to resume.

use ckptsync_core::Key;

use super::names;
use super::row::Row;
use super::table::Table;

/// A weights file up to this size is not a shard, but something like a scheduler's state.
const SHARED_WEIGHTS: u64 = 1 << 20;
const SHARED_OTHERS: u64 = 16 << 20;

/// Whether a file of node 0 is one that every node needs in order to resume.
pub fn is_shared_by_nodes(path: &Key, size: u64) -> bool {
    let name = path.name();
    let limit = match names::is_weights(name) {
        true => SHARED_WEIGHTS,
        false => SHARED_OTHERS,
    };
    let is_sign = |row: &Row| row.finish().marker() == Some(name) || row.pointers.matches(name);
    size <= limit || Table::default().rows().any(is_sign)
}
