use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use async_trait::async_trait;
use ckptsync_core::{
    Error, ErrorKind, Key, Location, Result, SyncCapabilities, SyncClient, SyncOptions,
};
use ckptsync_process::Finished;

use crate::template::Template;

/// Text that common tools print when a retry would fail in the same way, in lower case.
const PERMANENT_ERRORS: [(&str, ErrorKind); 10] = [
    ("accessdenied", ErrorKind::Denied),
    ("access denied", ErrorKind::Denied),
    ("permission denied", ErrorKind::Denied),
    ("forbidden", ErrorKind::Denied),
    ("invalidaccesskeyid", ErrorKind::Denied),
    ("signaturedoesnotmatch", ErrorKind::Denied),
    ("unable to locate credentials", ErrorKind::Denied),
    ("host key verification failed", ErrorKind::Denied),
    ("nosuchbucket", ErrorKind::Invalid),
    ("no space left on device", ErrorKind::Io),
];

#[derive(Debug)]
pub(crate) struct Templates {
    pub(crate) up: Template,
    pub(crate) down: Template,
    pub(crate) delete: Option<Template>,
}

/// The location at which the backend was opened, in the form that is passed to the tool.
pub(crate) enum RemoteBase {
    Uri(Location),
    Below(String, Key),
}

impl RemoteBase {
    fn path_of(&self, folder: &Key) -> String {
        let text = match self {
            Self::Uri(location) => location.join(folder).to_string(),
            Self::Below(root, below) => {
                let needs_no_separator = root.is_empty() || root.ends_with(['/', ':']);
                let separator = if needs_no_separator { "" } else { "/" };
                format!("{root}{separator}{}", below.join(folder))
            }
        };
        // A tool would treat a path that starts with a dash as an option.
        if text.starts_with('-') {
            format!("./{text}")
        } else {
            text
        }
    }
}

pub(crate) struct CommandClient {
    pub(crate) templates: Templates,
    pub(crate) location: Location,
    pub(crate) remote_base: RemoteBase,
    pub(crate) log: Option<PathBuf>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) bwlimit_warning: Once,
}

impl CommandClient {
    async fn run(
        &self,
        template: &Template,
        source: &str,
        target: &str,
        options: &SyncOptions,
    ) -> Result<()> {
        if options.bwlimit.is_some() {
            self.bwlimit_warning.call_once(|| {
                tracing::warn!("--bwlimit does not apply to a template; use the tool's own option");
            });
        }
        let tool = template.tool(source, target, self.timeout.unwrap_or(options.timeout));
        let finished = tool.log(self.log.as_deref()).run().await?;
        match finished.status() {
            0 => Ok(()),
            126 | 127 => Err(finished
                .error(ErrorKind::Invalid)
                .with_hint("install the program, or give its full path")),
            _ => Err(finished.error(kind_of(&finished, [source, target]))),
        }
    }

    fn failed(&self, action: &str, folder: &Key) -> impl FnOnce(Error) -> Error {
        let action = format!("cannot {action} {}", self.location.join(folder));
        move |error| error.context(action)
    }
}

/// An exit status does not tell why a tool failed, so a failure is retryable unless stderr shows
/// otherwise.
fn kind_of(finished: &Finished, paths: [&str; 2]) -> ErrorKind {
    let paths = paths.into_iter().filter(|path| !path.is_empty());
    let stderr = paths.fold(finished.stderr().to_owned(), |text, path| {
        text.replace(path, "")
    });
    let stderr = stderr.to_lowercase();
    let permanent = PERMANENT_ERRORS
        .iter()
        .find(|(text, _)| stderr.contains(text));
    permanent.map_or(ErrorKind::Unavailable, |&(_, kind)| kind)
}

/// Makes the path absolute, so that it neither starts with a dash nor looks like `host:path`.
fn local_path(folder: &Path) -> Result<String> {
    Location::local(folder).map(|location| location.to_string())
}

#[async_trait]
impl SyncClient for CommandClient {
    fn capabilities(&self) -> SyncCapabilities {
        match self.templates.delete {
            Some(_) => SyncCapabilities::default().with_delete(),
            None => SyncCapabilities::default(),
        }
    }

    async fn sync_up(&self, local: &Path, remote: &Key, options: &SyncOptions) -> Result<()> {
        let (source, target) = (local_path(local)?, self.remote_base.path_of(remote));
        let sent = self
            .run(&self.templates.up, &source, &target, options)
            .await;
        sent.map_err(self.failed("write", remote))
    }

    async fn sync_down(&self, remote: &Key, local: &Path, options: &SyncOptions) -> Result<()> {
        let (source, target) = (self.remote_base.path_of(remote), local_path(local)?);
        let fetched = self
            .run(&self.templates.down, &source, &target, options)
            .await;
        fetched.map_err(self.failed("read", remote))
    }

    async fn delete(&self, remote: &Key, options: &SyncOptions) -> Result<()> {
        let deleted = match &self.templates.delete {
            Some(template) => {
                self.run(template, "", &self.remote_base.path_of(remote), options)
                    .await
            }
            None => Err(
                Error::new(ErrorKind::Unsupported, "there is no delete template")
                    .with_hint("add `delete` to the backend's config, or pass --delete-template"),
            ),
        };
        deleted.map_err(self.failed("delete", remote))
    }
}

/// Leaves out the root, which may hold a password.
impl fmt::Debug for CommandClient {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("CommandClient")
            .field("location", &self.location)
            .field("templates", &self.templates)
            .finish_non_exhaustive()
    }
}
