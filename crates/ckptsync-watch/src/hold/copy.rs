//! Copies a file, and checks that it did not change meanwhile.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ckptsync_tree::{Entry, Stamp};

/// Marks a stamp as that of our own copy. A link count of 0 tells the uploader that nobody else has
/// the file, so a changed ctime does not mean that it was written.
pub(super) fn private(stamp: Stamp) -> Stamp {
    Stamp {
        links: 0,
        ctime_ns: 0,
        ..stamp
    }
}

/// Copies the file that `entry` describes. Returns the copy's stamp, or `None` if the file changed
/// before the copy was complete.
pub(super) fn copy(from: &Path, to: &Path, entry: &Entry) -> io::Result<Option<Stamp>> {
    copy_with(from, to, entry, |source, target| {
        io::copy(source, target).map(drop)
    })
}

/// Like [`copy`], but fails unless the file system can share the blocks between the two files.
#[cfg(target_os = "linux")]
pub(crate) fn reflink(from: &Path, to: &Path, entry: &Entry) -> io::Result<Option<Stamp>> {
    copy_with(from, to, entry, |source, target| {
        Ok(rustix::fs::ioctl_ficlone(target, source)?)
    })
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn reflink(_: &Path, _: &Path, _: &Entry) -> io::Result<Option<Stamp>> {
    Err(io::ErrorKind::Unsupported.into())
}

fn copy_with(
    from: &Path,
    to: &Path,
    entry: &Entry,
    transfer: fn(&mut File, &mut File) -> io::Result<()>,
) -> io::Result<Option<Stamp>> {
    let mut source = File::open(from)?;
    let before = Stamp::of(&source.metadata()?);
    if !before.same_write(&entry.stamp) {
        return Ok(None);
    }
    let mut target = File::create_new(to)?;
    transfer(&mut source, &mut target)?;
    let after = source.metadata()?;
    target.set_modified(after.modified()?)?;
    // Some file systems have no permission bits. The entry records the mode anyway.
    let _ = target.set_permissions(fs::Permissions::from_mode(entry.mode | 0o400));
    drop(target);
    let stamp = private(Stamp::of(&fs::metadata(to)?));
    Ok(Stamp::of(&after).same_content(&before).then_some(stamp))
}
