//! Replays the order in which each trainer writes its files, with a kill after each write.
//!
//! [`script`] explains how a trainer is written down, and [`checks`] what is asserted.

mod checks;
mod files;
mod folders;
mod harness;
mod lightning;
mod pointers;
mod script;
mod store;
mod sweeps;

use harness::replay;

/// The lines of one save for each of `steps`.
fn each<T>(steps: impl IntoIterator<Item = T>, save: impl Fn(T) -> String) -> String {
    steps.into_iter().map(|it| save(it) + "\n").collect()
}

/// What torch.distributed.checkpoint writes into `folder`.
fn distributed_checkpoint(folder: &str) -> String {
    format!(
        "write {folder}/ __0_0.distcp .metadata.tmp
         rename {folder}/.metadata.tmp {folder}/.metadata"
    )
}

/// `lines`, or nothing.
fn only_if(condition: bool, lines: impl Into<String>) -> String {
    if condition {
        lines.into()
    } else {
        String::new()
    }
}
