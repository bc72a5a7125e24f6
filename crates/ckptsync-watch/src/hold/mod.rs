//! Keeps the bytes of a finished checkpoint in the work folder, as hard links or copies, because the
//! trainer may delete or rewrite the originals before they are uploaded.

mod checkpoint;
mod companions;
mod folder;

pub use checkpoint::HeldCheckpoint;
pub(crate) use companions::{CompanionEntry, HeldCompanion, HeldCompanions};
pub(crate) use folder::{HoldDir, Method, changed};
