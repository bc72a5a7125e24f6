use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, fs};

use async_trait::async_trait;
use ckptsync_core::{
    Error, ErrorKind, Key, Location, Result, SyncCapabilities, SyncClient, SyncOptions,
};
use ckptsync_process::Tool;
use tempfile::TempDir;

use crate::address::Address;
use crate::failure::to_error;
use crate::filter;

/// Owners are not copied. They mean nothing on another machine, and failing to set one would fail
/// the transfer.
const ARCHIVE: [&str; 5] = [
    "--archive",
    "--recursive",
    "--no-owner",
    "--no-group",
    "--no-D",
];

/// With these flags, the part of the source path after `/./` is recreated below the target, and
/// existing folders on that path are left unchanged.
const RELATIVE: [&str; 2] = ["--relative", "--no-implied-dirs"];

/// rsync can exit before ssh has passed on the remote side's message, and only that message
/// distinguishes a missing folder from a full disk. So a run that fails without a message is
/// repeated, up to this many runs in all.
const MAX_RUNS_WITHOUT_MESSAGE: u32 = 5;

pub(crate) struct RsyncClient {
    pub(crate) program: PathBuf,
    /// The options from the config, which are passed to every call.
    pub(crate) options: Vec<OsString>,
    pub(crate) location: Location,
    pub(crate) address: Address,
    pub(crate) log: Option<PathBuf>,
    pub(crate) timeout: Option<Duration>,
    /// Whether the last call timed out without progress.
    pub(crate) has_stalled: AtomicBool,
}

impl RsyncClient {
    async fn run(
        &self,
        flags: &[OsString],
        source: OsString,
        target: OsString,
        options: &SyncOptions,
    ) -> Result<()> {
        // rsync's limit is in KiB, and 0 means no limit.
        let bwlimit = options
            .bwlimit
            .map(|rate| format!("--bwlimit={}", (rate / 1024).clamp(1, 1 << 30)));
        let tool = || {
            Tool::new(&self.program, self.timeout.unwrap_or(options.timeout))
                .named("rsync")
                .log(self.log.as_deref())
                // The spelling of `--secluded-args` that every version knows.
                .args(["-s"])
                .args(flags)
                .args(&bwlimit)
                .args(&self.options)
                .args(["--".as_ref(), source.as_os_str(), target.as_os_str()])
        };
        let mut runs = 0;
        loop {
            let finished = tool().run().await.inspect_err(|error| {
                self.has_stalled
                    .fetch_or(error.is_retryable(), Ordering::Relaxed);
            })?;
            runs += 1;
            match finished.status() {
                0 => return Ok(()),
                1..128
                    if runs < MAX_RUNS_WITHOUT_MESSAGE && !finished.stderr().contains("rsync") => {}
                _ => return Err(to_error(&finished)),
            }
        }
    }

    /// The flags for a copy that replaces each file that differs, whatever its size and mtime.
    /// `top` is the folder's path within the transfer.
    fn copy_flags(&self, top: &Key, options: &SyncOptions) -> Result<Vec<OsString>> {
        // The remote side is silent while it computes checksums, which for large files looks like a
        // stall. Comparing block by block also sends only what differs, and shows progress.
        let stalled = self.has_stalled.swap(false, Ordering::Relaxed);
        let comparison = if stalled {
            "--ignore-times"
        } else {
            "--checksum"
        };
        let mut flags = Vec::from(ARCHIVE.map(OsString::from));
        flags.push(comparison.into());
        if options.delete_extra {
            flags.push("--delete-delay".into());
            flags.extend(
                filter::protect_rules(top, &options.spare)?
                    .into_iter()
                    .map(OsString::from),
            );
        }
        Ok(flags)
    }

    /// Sends the contents of `local` to `folder`.
    async fn push(
        &self,
        mut flags: Vec<OsString>,
        local: &Path,
        folder: &Address,
        options: &SyncOptions,
    ) -> Result<()> {
        let target = folder.argument().into();
        if folder.rest.is_root() {
            return self.run(&flags, contents_of(local)?, target, options).await;
        }
        // A temporary symlink gives `local` the relative path that it should have below the target.
        let link_folder = temporary_folder()?;
        let link = link_folder.path().join(&folder.rest);
        let local = contents_of(local)?;
        fs::create_dir_all(link.parent().unwrap_or(&link))
            .and_then(|()| symlink(local, &link))
            .map_err(|cause| Error::io("create", &link, cause))?;
        let mut source = contents_of(link_folder.path())?;
        source.push(format!("./{}/", folder.rest));
        flags.extend(RELATIVE.map(OsString::from));
        self.run(&flags, source, target, options).await
    }

    async fn pull(&self, folder: &Address, local: &Path, options: &SyncOptions) -> Result<()> {
        let folder = folder.for_file_list();
        let mut flags = self.copy_flags(&Key::root(), options)?;
        let scratch = temporary_folder()?;
        if !folder.rest.is_root() {
            let list = scratch.path().join("list");
            let written = fs::write(&list, format!("./{}/./\0", folder.rest));
            written.map_err(|cause| Error::io("write", &list, cause))?;
            flags.extend(["--from0".into(), "--files-from".into(), list.into()]);
        }
        self.run(
            &flags,
            folder.argument().into(),
            contents_of(local)?,
            options,
        )
        .await
    }

    /// rsync creates only the last folder of its target. `--mkpath` needs 3.2.3 on both sides, which
    /// many clusters lack.
    async fn create_parents(&self, folder: &Address, options: &SyncOptions) -> Result<()> {
        let empty = temporary_folder()?;
        let above = |folder: &Address| folder.split_last().map(|(parent, _)| parent);
        let mut missing = Vec::from_iter(above(&folder.plain_part()));
        let mut searching_upwards = true;
        while let Some(next) = missing.last() {
            match self
                .push(vec!["--dirs".into()], empty.path(), next, options)
                .await
            {
                Ok(()) => {
                    missing.pop();
                    searching_upwards = false;
                }
                Err(error) if searching_upwards && error.kind() == ErrorKind::NotFound => {
                    missing.push(above(next).ok_or(error)?)
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn send(&self, local: &Path, folder: &Address, options: &SyncOptions) -> Result<()> {
        fs::read_dir(local).map_err(|cause| Error::io("read", local, cause))?;
        let flags = self.copy_flags(&folder.rest, options)?;
        match self.push(flags.clone(), local, folder, options).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.create_parents(folder, options).await?;
                self.push(flags, local, folder, options).await
            }
            result => result,
        }
    }

    /// rsync has no delete command, so this mirrors an empty folder onto the parent and protects
    /// every other name in it.
    async fn remove(&self, folder: &Address, options: &SyncOptions) -> Result<()> {
        let (parent, name) = folder
            .split_last()
            .ok_or_else(|| Error::new(ErrorKind::Invalid, "it is a home folder or a module"))?;
        let mut flags = vec!["--recursive".into(), "--delete".into()];
        flags.extend(filter::delete_only_rules(&parent.rest, &name).map(OsString::from));
        let empty = temporary_folder()?;
        match self.push(flags, empty.path(), &parent, options).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn failed(&self, action: &str, folder: &Key) -> impl FnOnce(Error) -> Error {
        let action = format!("cannot {action} {}", self.location.join(folder));
        move |error| error.context(action)
    }
}

#[async_trait]
impl SyncClient for RsyncClient {
    fn capabilities(&self) -> SyncCapabilities {
        SyncCapabilities::default()
            .with_delete()
            .with_delete_extra()
            .with_bwlimit()
            .with_incremental()
    }

    async fn sync_up(&self, local: &Path, remote: &Key, options: &SyncOptions) -> Result<()> {
        let sent = self.send(local, &self.address.join(remote), options).await;
        sent.map_err(self.failed("write", remote))
    }

    async fn sync_down(&self, remote: &Key, local: &Path, options: &SyncOptions) -> Result<()> {
        let fetched = self.pull(&self.address.join(remote), local, options).await;
        fetched.map_err(self.failed("read", remote))
    }

    async fn delete(&self, remote: &Key, options: &SyncOptions) -> Result<()> {
        let deleted = self.remove(&self.address.join(remote), options).await;
        deleted.map_err(self.failed("delete", remote))
    }
}

impl fmt::Debug for RsyncClient {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("RsyncClient")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}

/// Returns the absolute path, so that a colon in it cannot be read as a host, with the trailing `/`
/// that makes rsync copy the folder's contents.
fn contents_of(folder: &Path) -> Result<OsString> {
    let absolute =
        std::path::absolute(folder).map_err(|cause| Error::io("resolve", folder, cause))?;
    Ok(absolute.join("").into())
}

fn temporary_folder() -> Result<TempDir> {
    use std::os::unix::fs::PermissionsExt;
    // A remote folder that is created from this one inherits its mode.
    let mut builder = tempfile::Builder::new();
    builder
        .prefix("ckptsync-rsync-")
        .permissions(fs::Permissions::from_mode(0o755));
    builder
        .tempdir()
        .map_err(|cause| Error::io("create a folder in", &std::env::temp_dir(), cause))
}
