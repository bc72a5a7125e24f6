//! A multipart upload is one staged file, in which each part is written at its offset.

use std::fs::{File, OpenOptions};
use std::path::{Path, PathBuf};

use ckptsync_core::{Error, ErrorKind, Key, Result};

use crate::failure::{failure, is_absent};
use crate::publish::publish;
use crate::staging::{self, StagingFolder};

/// Opens the staged file of an upload. It never creates the file, or a late part could revive an
/// aborted upload with holes in it.
pub(crate) fn open(root: &Path, key: &Key, upload: &str) -> Result<(File, PathBuf)> {
    let target = root.join(key);
    let unknown = || {
        let message = format!(
            "cannot write {}: its upload no longer exists",
            target.display()
        );
        Error::new(ErrorKind::NotFound, message)
    };
    let path = StagingFolder::of(root)
        .upload(key, upload)
        .ok_or_else(unknown)?;
    match OpenOptions::new().write(true).open(&path) {
        Ok(file) => Ok((file, path)),
        Err(cause) if is_absent(&cause) => Err(unknown()),
        Err(cause) => Err(failure("write", &target, cause)),
    }
}

pub(crate) fn receipt(offset: u64, length: usize) -> String {
    format!("{offset}+{length}")
}

/// The size of the object, if the parts follow each other from byte 0 without a gap.
fn total_size(receipts: &[String]) -> Option<u64> {
    receipts.iter().try_fold(0_u64, |end, receipt| {
        let (offset, length) = receipt.split_once('+')?;
        (offset.parse() == Ok(end)).then_some(())?;
        end.checked_add(length.parse().ok()?)
    })
}

pub(crate) fn complete(root: &Path, key: &Key, upload: &str, receipts: &[String]) -> Result<()> {
    let target = root.join(key);
    let failed = |cause| failure("write", &target, cause);
    let (file, path) = open(root, key, upload)?;
    let written = file.metadata().map_err(failed)?.len();
    let Some(size) = total_size(receipts).filter(|size| *size <= written) else {
        let message = format!("cannot write {}: a part is missing", target.display());
        return Err(Error::new(ErrorKind::Invalid, message));
    };
    if size < written {
        file.set_len(size).map_err(failed)?;
    }
    publish(root, key, file, &path)?;
    staging::discard(&path).map_err(failed)
}

pub(crate) fn abort(root: &Path, key: &Key, upload: &str) -> Result<()> {
    match StagingFolder::of(root).upload(key, upload) {
        Some(path) => staging::discard(&path).map_err(|cause| failure("delete", &path, cause)),
        None => Ok(()),
    }
}
