//! Our process group. Its id is 0 where its leader is outside our PID namespace, which rustix's
//! calls take for impossible.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;

use rustix::process::Pid;

pub(crate) fn has_member(pid: Pid) -> bool {
    // SAFETY: both calls take and return plain numbers.
    unsafe { libc::getpgid(pid.as_raw_pid()) == libc::getpgrp() }
}

/// Whether Ctrl-C comes to this group.
pub(crate) fn has_terminal() -> bool {
    // SAFETY: as above.
    let in_front =
        |terminal: File| unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgrp() };
    File::open("/dev/tty").is_ok_and(in_front)
}
