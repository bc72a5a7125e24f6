//! Writes lines to a stderr that the trainer may be drawing its bar on.
//!
//! The trainer's output does not pass through us, because the trainer must keep its terminal and be
//! able to outlive us. So we cannot see whether it left a line unfinished, and need a different way
//! to start a fresh line on a terminal, in a file and in a pipe.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{FileType, fstat};
use rustix::process::getpgrp;
use rustix::termios::{tcgetpgrp, tcgetwinsize};

const ERASE_LINE: &str = "\x1b[K";

static HAS_TRAINER: AtomicBool = AtomicBool::new(false);

/// Records that a trainer may be writing to this stderr too.
pub(super) fn share_with_trainer() {
    HAS_TRAINER.store(true, Ordering::Relaxed);
}

pub(super) fn has_trainer() -> bool {
    HAS_TRAINER.load(Ordering::Relaxed)
}

/// Whether stderr is a terminal that neither a trainer nor another shell job is using.
pub(super) fn is_own_terminal() -> bool {
    let is_in_background = || tcgetpgrp(io::stderr()).is_ok_and(|group| group != getpgrp());
    !has_trainer() && io::stderr().is_terminal() && !is_in_background()
}

/// The width of stderr, if it is a terminal that reports one.
pub(super) fn columns() -> Option<usize> {
    let size = tcgetwinsize(io::stderr()).ok()?;
    Some(size.ws_col.into()).filter(|columns| *columns > 0)
}

/// Uses a single write, so that the trainer's output cannot end up in the middle of the line.
pub(super) fn write_line(line: &str) {
    let _ = io::stderr().write_all(format!("{}{line}\n", to_fresh_line()).as_bytes());
}

fn to_fresh_line() -> String {
    if is_own_terminal() {
        return String::new();
    }
    match columns() {
        // A full row of spaces wraps to the next row only if the current row is not empty.
        Some(columns) => {
            let is_dumb = std::env::var_os("TERM").is_none_or(|name| name == "dumb");
            let erase = if is_dumb { "" } else { ERASE_LINE };
            format!("{}\r{erase}", " ".repeat(columns))
        }
        // A file can be checked. A pipe cannot, so assume that a trainer left a line unfinished.
        None if file_ends_mid_line().unwrap_or_else(has_trainer) => "\n".to_owned(),
        None => String::new(),
    }
}

/// Whether the last line on stderr is unfinished. `None` unless stderr is a file that we can read.
fn file_ends_mid_line() -> Option<bool> {
    let status = fstat(io::stderr()).ok()?;
    FileType::from_raw_mode(status.st_mode)
        .is_file()
        .then_some(())?;
    let Ok(end) = u64::try_from(status.st_size - 1) else {
        return Some(false);
    };
    let mut last = [0];
    let file = File::open("/dev/stderr").ok()?;
    file.read_exact_at(&mut last, end).ok()?;
    Some(last != *b"\n")
}
