//! Copies checkpoints to another store, or within one.
//!
//! A copy is an ordinary commit without an epoch, so the target is a whole store at every instant. It
//! has the epoch and the sequence of its original, and so keeps its place in the order. Its random part
//! is new, so that no collection of an earlier attempt can touch it.

mod commit;
mod copier;
mod mirrored;
mod originals;

pub(crate) use commit::{CommitCopy, refuse_if_damaged};
pub use copier::{Copied, Copier, CopyScope};
