//! Finds the files that are open for writing, as far as `/proc` shows. On other systems, and for
//! the processes of other users or containers, it finds nothing, and the verdict rests on the other
//! evidence.
//!
//! While a checkpoint waits for evidence, this runs in every poll. The `procfs` crate is not used
//! because it makes four system calls for each descriptor, where most need only one here.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::entry::Entry;

/// The descriptors that were open for writing at one moment, indexed by file name.
#[derive(Debug)]
pub struct OpenFiles(HashMap<OsString, Vec<PathBuf>>);

impl OpenFiles {
    /// Looks at every process that we are allowed to.
    pub fn now() -> Self {
        let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let processes = list("/proc".into()).filter(|process| {
            let name = process.file_name();
            name.as_encoded_bytes().iter().all(u8::is_ascii_digit)
        });
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for descriptor in processes.flat_map(|process| list(process.path().join("fd"))) {
            // The link's own permission bits tell how the file was opened.
            if descriptor
                .metadata()
                .is_ok_and(|link| link.mode() & 0o200 != 0)
                && let Ok(target) = fs::read_link(descriptor.path())
                && let Some(name) = target.file_name()
            {
                by_name
                    .entry(name.to_owned())
                    .or_default()
                    .push(descriptor.path());
            }
        }
        Self(by_name)
    }

    /// Whether `file` is open for writing. The inode decides, because the path may differ in the
    /// writer's mount namespace. Only open files with the same name are examined, since any other
    /// might be on a mount that hangs.
    pub fn contains(&self, file: &Entry) -> bool {
        let mut descriptors = self
            .0
            .get(OsStr::new(file.path.name()))
            .into_iter()
            .flatten();
        descriptors.any(|descriptor| {
            fs::metadata(descriptor)
                .is_ok_and(|open| (open.dev(), open.ino()) == (file.stamp.device, file.stamp.inode))
        })
    }
}
