//! Removes a temporary folder even if this process is killed.

use std::io::{self, PipeWriter};
use std::path::Path;
use std::sync::Arc;

use rustix::io::{FdFlags, fcntl_setfd};
use tokio::process::Command;

use crate::child::{ClaimedChild, helper_shell};

const SCRIPT: &str = r#"trap '' HUP INT TERM; read _; chmod -R u+rwx "$1"; rm -rf "$1""#;

/// Deletes a temporary folder if we are killed before we can. Dropping it deletes nothing.
#[derive(Debug)]
pub struct TempDirCleaner {
    /// This field comes first, so that on drop the shell is killed before the pipe closes.
    _shell: ClaimedChild,
    /// The shell deletes the folder when the last copy of this pipe is closed.
    pipe: Arc<PipeWriter>,
}

impl TempDirCleaner {
    /// Starts a cleaner for `folder`, which must be absolute. Returns `None` on a system without a
    /// shell.
    pub fn start(folder: &Path) -> Option<Self> {
        let (reader, writer) = io::pipe().ok()?;
        let mut shell = helper_shell(SCRIPT);
        shell.arg("sh").arg(folder).stdin(reader).process_group(0);
        Some(Self {
            _shell: ClaimedChild::spawn(&mut shell).ok()?,
            pipe: Arc::new(writer),
        })
    }

    /// Makes the cleaner also wait for `command`, which may outlive us and still need the folder.
    #[allow(unsafe_code)]
    pub fn wait_for(&self, command: &mut Command) {
        let pipe = Arc::clone(&self.pipe);
        // SAFETY: `fcntl` is one system call, which neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(fcntl_setfd(&*pipe, FdFlags::empty())?)) };
    }
}
