//! Converts a failed rsync run to an error. The exit status alone does not distinguish a rejected
//! key from a lost connection.

use ckptsync_core::{Error, ErrorKind};
use ckptsync_process::Finished;

const INSTALL: &str = "install rsync on the remote host";

/// Text to look for on stderr, with the error kind and hint that it implies. The first match is
/// used. The numbers are `errno` values, which rsync prints whatever the remote host's language.
const KNOWN_ERRORS: [(&str, ErrorKind, Option<&str>); 17] = [
    (
        "Host key verification failed",
        ErrorKind::Denied,
        Some("the host's key is not the one in known_hosts; find out why before you replace it"),
    ),
    (
        ": Permission denied (publickey",
        ErrorKind::Denied,
        Some("ssh cannot prompt here; load a key into the agent, or set `key` in the config"),
    ),
    (
        "Too many authentication failures",
        ErrorKind::Denied,
        Some("set `key` in the config"),
    ),
    (
        "@ERROR: auth failed",
        ErrorKind::Denied,
        Some("check the user name, and RSYNC_PASSWORD or `password_file` in the config"),
    ),
    ("@ERROR: access denied", ErrorKind::Denied, None),
    (
        "@ERROR: Unknown module",
        ErrorKind::Invalid,
        Some("`rsync rsync://HOST` lists the modules"),
    ),
    ("module is read only", ErrorKind::Denied, None),
    ("module is write only", ErrorKind::Denied, None),
    (
        "rsync: command not found",
        ErrorKind::Invalid,
        Some(INSTALL),
    ),
    ("rsync: not found", ErrorKind::Invalid, Some(INSTALL)),
    ("Permission denied", ErrorKind::Denied, None),
    (" (13);", ErrorKind::Denied, None),
    (" (28);", ErrorKind::Io, None),
    (" (30);", ErrorKind::Denied, None),
    // A file is where a folder is needed, or the reverse, or a name is too long.
    (" (20);", ErrorKind::Invalid, None),
    ("could not make way for", ErrorKind::Invalid, None),
    (" (36);", ErrorKind::Invalid, None),
];

pub(crate) fn to_error(finished: &Finished) -> Error {
    let stderr = finished.stderr();
    match KNOWN_ERRORS.iter().find(|(text, ..)| stderr.contains(text)) {
        Some(&(_, kind, Some(hint))) => finished.error(kind).with_hint(hint),
        Some(&(_, kind, None)) => finished.error(kind),
        None if lacks_folder(stderr, "change_dir") || lacks_folder(stderr, "mkdir") => {
            finished.error(ErrorKind::NotFound)
        }
        None => finished.error(match finished.status() {
            // A usage error, a protocol mismatch, an unsupported action, or the shell could not run
            // the remote rsync.
            1 | 2 | 4 | 126 | 127 => ErrorKind::Invalid,
            // Individual files could not be transferred.
            3 | 23 => ErrorKind::Other,
            _ => ErrorKind::Unavailable,
        }),
    }
}

fn lacks_folder(stderr: &str, call: &str) -> bool {
    stderr.contains(call) && stderr.contains(" (2);")
}
