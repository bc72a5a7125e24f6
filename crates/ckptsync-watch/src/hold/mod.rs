//! Keeps the bytes of a finished checkpoint in the work folder, as hard links or copies, because the
//! trainer may delete or rewrite the originals before they are uploaded.

mod checkpoint;
mod companions;
mod copy;
mod folder;
mod method;

pub use checkpoint::HeldCheckpoint;
pub(crate) use companions::{CompanionEntry, HeldCompanion, HeldCompanions};
#[cfg(test)]
pub(crate) use copy::reflink;
pub(crate) use folder::{HoldDir, changed};
pub(crate) use method::Method;
