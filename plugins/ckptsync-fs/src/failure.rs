//! Converts file system errors to ckptsync errors.

use std::io;
use std::path::Path;

use ckptsync_core::{Error, ErrorKind, Result};
use rustix::io::Errno;

/// The kind is never `NotFound`, because only the caller knows whether a missing file means that
/// the object is missing.
pub(crate) fn failure(action: &str, path: &Path, cause: io::Error) -> Error {
    let kind = match Errno::from_io_error(&cause) {
        Some(Errno::ACCESS | Errno::PERM | Errno::ROFS) => ErrorKind::Denied,
        Some(Errno::NAMETOOLONG | Errno::ILSEQ) => ErrorKind::Invalid,
        // Network and FUSE mounts report these when their server is unreachable.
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

/// Whether the path does not exist. That includes the case where one of its parents is a file.
pub(crate) fn is_absent(cause: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound};
    matches!(cause.kind(), NotFound | NotADirectory)
}

/// Whether the file system does not support the call. FAT and many FUSE mounts report that with
/// `EPERM`.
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

/// Runs `work` on a blocking thread.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| {
        Error::new(ErrorKind::Other, "a file operation was interrupted").with_cause(cause)
    })?
}
