//! Local file trees: listing a folder, telling whether a file has changed, and managing the work
//! folder beside it. Everything here blocks, and knows nothing of stores.
//!
//! This crate is internal. Its API may change in any release; use the `ckptsync` crate.

mod change;
mod entry;
mod free_space;
mod globs;
mod place;
mod walk;
mod work_dir;

pub use change::Change;
pub use entry::{Entry, EntryKind, Stamp, nanos};
pub use free_space::free_space;
pub use globs::Globs;
pub use place::{create_parents, link_or_copy, remove_tree, resolved, set_mtime};
pub use walk::{Walk, walk};
pub use work_dir::{Scratch, WorkDir, is_work_dir_name, same_mount};
