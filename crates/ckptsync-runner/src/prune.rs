//! Removes from the store what retention does not keep, without ever delaying an upload.
//!
//! It takes two tasks. Pruning takes checkpoints off the store's list, which is quick. Collecting
//! deletes their bytes and any leftovers, which may be slow. What either cannot delete stays recorded
//! in the store, so a later pass or a later run finds it.

mod pruner;

pub(crate) use pruner::{Pass, Pruner};
