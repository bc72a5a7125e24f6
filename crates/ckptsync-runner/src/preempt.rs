//! Learns that the machine is about to go away, and asks the trainer to save.

mod clouds;
mod hook;
mod http;
mod notice;
mod notices;

use std::time::Duration;

use ckptsync_process::Signal;

pub use clouds::Cloud;
pub(crate) use hook::Hook;
pub(crate) use notice::Notice;
pub(crate) use notices::Notices;

/// When and how a run asks its trainer to save. By default it never does.
#[derive(Clone, Copy, Debug, Default)]
pub struct SaveOptions {
    /// Whether to ask when the machine is about to go away.
    pub on_preemption: bool,
    /// Also ask when the last save is this old.
    pub every: Option<Duration>,
    /// Ask with this signal, and not through the hook for Python.
    pub signal: Option<Signal>,
    /// The cloud whose notices to watch for.
    pub cloud: Option<Cloud>,
}
