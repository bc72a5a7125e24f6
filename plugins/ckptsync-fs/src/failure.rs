//! What the failures of a file system mean to a caller.

use std::io;
use std::path::Path;

use ckptsync_core::{Error, ErrorKind, Result};
use rustix::io::Errno;

/// The kind is never `NotFound`: only the caller knows whether absence is an answer.
pub(crate) fn failure(action: &str, path: &Path, cause: io::Error) -> Error {
    let kind = match Errno::from_io_error(&cause) {
        Some(Errno::ACCESS | Errno::PERM | Errno::ROFS) => ErrorKind::Denied,
        // How network and FUSE mounts report that their server is away.
        Some(
            Errno::STALE
            | Errno::TIMEDOUT
            | Errno::AGAIN
            | Errno::NOTCONN
            | Errno::HOSTDOWN
            | Errno::HOSTUNREACH,
        ) => ErrorKind::Unavailable,
        _ => ErrorKind::Io,
    };
    Error::new(kind, format!("cannot {action} {}", path.display())).with_cause(cause)
}

/// Whether nothing has this path, perhaps because a file stands where a folder would.
pub(crate) fn is_absent(cause: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound};
    matches!(cause.kind(), NotFound | NotADirectory)
}

/// Whether the file system lacks the call. FAT and many FUSE mounts say so with `EPERM`.
pub(crate) fn is_unsupported(cause: &io::Error) -> bool {
    let errnos = [
        Errno::INVAL,
        Errno::NOSYS,
        Errno::NOTSUP,
        Errno::OPNOTSUPP,
        Errno::PERM,
    ];
    Errno::from_io_error(cause).is_some_and(|errno| errnos.contains(&errno))
}

/// Runs `work` off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| {
        Error::new(ErrorKind::Other, "a file operation was cut short").with_cause(cause)
    })?
}
