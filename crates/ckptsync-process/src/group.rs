//! Process groups and sessions. These use `libc`, because the id of a group or session is 0 if its
//! leader is outside our PID namespace, and rustix assumes that this cannot happen.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;

use rustix::process::Pid;

/// Whether `pid` is in our group.
pub(crate) fn has_member(pid: Pid) -> bool {
    // SAFETY: both calls take and return plain numbers.
    unsafe { libc::getpgid(pid.as_raw_pid()) == libc::getpgrp() }
}

/// Whether our group is in the foreground of a terminal, so that Ctrl-C is sent to it.
pub(crate) fn has_terminal() -> bool {
    // SAFETY: as above.
    let in_front =
        |terminal: File| unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgrp() };
    File::open("/dev/tty").is_ok_and(in_front)
}

pub(crate) fn is_in_session(pid: Pid, leader: Pid) -> bool {
    // SAFETY: as above.
    unsafe { libc::getsid(pid.as_raw_pid()) == leader.as_raw_pid() }
}
