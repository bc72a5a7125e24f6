//! Local file trees: listing a folder, telling whether a file has changed, describing what a folder
//! held at one moment, and managing the work folder beside it.
//! Everything here blocks, and knows nothing of stores.
//!
//! This crate is internal. Its API may change in any release; use the `ckptsync` crate.

mod change;
mod content;
mod entry;
mod free_space;
mod globs;
mod open_files;
mod place;
pub mod sqlite;
mod tree;
mod tree_log;
mod walk;
mod work_dir;

pub use change::Change;
pub use content::{Content, SMALL_FILE, Sample, Source, open_regular};
pub use entry::{Entry, EntryKind, Stamp, nanos};
pub use free_space::free_space;
pub use globs::Globs;
pub use open_files::OpenFiles;
pub use place::{create_parents, link_or_copy, remove_tree, resolved, set_mtime};
pub use tree::{LeftOut, Tree, TreeEntry, TreeId, TreeKind, path_and_parents};
pub use tree_log::TreeLog;
pub use walk::{Walk, walk};
pub use work_dir::{Scratch, SetAside, WorkDir, is_work_dir_name, same_mount};
