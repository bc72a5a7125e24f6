//! How the nodes of a job learn their ranks, find one another, and find out whether they share DIR.

mod join;
mod launcher;
mod shared_dir;

pub(crate) use join::{join, wait_for_nodes};
pub(crate) use launcher::refuse_several_nodes;
pub use launcher::which_node;
pub(crate) use shared_dir::{Registration, SharedDirRegistry, random_token};
