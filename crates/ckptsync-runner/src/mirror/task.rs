//! The task that brings `files/` up to date with the latest tree.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::{Outgoing, Source};
use ckptsync_tree::{Content, Stamp, Tree};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::copies::Copies;
use crate::options::POLL_INTERVAL;
use crate::restore::StartState;
use crate::session::{Session, StoreAccess};
use crate::trigger::Trigger;

/// At the end of a run, a pass that is under way has this long before the last one replaces it.
const OLD_PASS_WITHIN: Duration = Duration::from_secs(2);

/// Every store takes a path of this many bytes.
const PLAIN_NAME: usize = 200;

/// How the other tasks steer the mirror.
#[derive(Default)]
pub(crate) struct MirrorHandle {
    tree: Mutex<Arc<Tree>>,
    trigger: Trigger,
    ending: CancellationToken,
}

impl MirrorHandle {
    pub fn tree(&self) -> Arc<Tree> {
        self.tree.lock().clone()
    }

    pub fn set_tree(&self, tree: Arc<Tree>) {
        *self.tree.lock() = tree;
    }

    pub fn request(&self) {
        self.trigger.request();
    }

    pub fn has_failed(&self) -> bool {
        self.trigger.has_failed()
    }

    /// Waits for a new pass, and returns whether it sent all that was due.
    pub async fn pass(&self) -> bool {
        self.request();
        self.trigger.until_idle().await;
        !self.has_failed()
    }

    /// Like [`Self::pass`], but large files no longer lag.
    pub async fn last_pass(&self) -> bool {
        self.ending.cancel();
        self.pass().await
    }
}

/// Files that were restored from `files/` itself, each with its stamp on the disk.
type RestoredFiles = Vec<(Key, Stamp)>;

pub(crate) struct Mirror<A> {
    session: Arc<Session<A>>,
    handle: Arc<MirrorHandle>,
    /// Until the first pass: the stored tree, and the files that need not be sent back.
    start: Option<(Arc<Tree>, RestoredFiles)>,
    copies: Copies,
    /// The files and the messages that have been warned about.
    warned: HashSet<String>,
}

impl<A: StoreAccess> Mirror<A> {
    /// Call it before `start` has given its tree away.
    pub fn new(session: &Arc<Session<A>>, start: &StartState) -> Self {
        let tree = start
            .tree
            .as_ref()
            .map(|it| it.tree.clone())
            .unwrap_or_default();
        Self {
            session: session.clone(),
            handle: Arc::default(),
            start: Some((tree, start.restored_files.clone())),
            copies: Copies::default(),
            warned: HashSet::new(),
        }
    }

    pub fn handle(&self) -> Arc<MirrorHandle> {
        self.handle.clone()
    }

    /// Never returns. A pass is given up while `must_wait` holds. `after_pass` gets whether anything was
    /// sent, or the error that another writer has taken over.
    pub async fn run(
        mut self,
        must_wait: impl Fn() -> bool,
        after_pass: impl Fn(Result<bool>),
    ) -> Result<()> {
        let handle = self.handle();
        loop {
            handle.trigger.begin(Duration::MAX).await;
            let was_ending = handle.ending.is_cancelled();
            let is_outdated = async {
                handle.ending.cancelled().await;
                sleep(OLD_PASS_WITHIN).await;
            };
            let has_to_wait = async {
                while !must_wait() {
                    sleep(POLL_INTERVAL).await;
                }
            };
            let passed = tokio::select! {
                biased;
                () = has_to_wait => Ok((false, false)),
                passed = self.pass(!was_ending) => passed,
                () = is_outdated, if !was_ending => Ok((false, false)),
            };
            let is_complete = matches!(passed, Ok((true, _)));
            match passed {
                Err(error) if error.kind() != ErrorKind::Replaced => {
                    self.warn_once(format!("cannot mirror the other files: {error}"))
                }
                passed => after_pass(passed.map(|(_, has_sent)| has_sent)),
            }
            handle.trigger.end(!is_complete);
        }
    }

    /// Returns whether all that was due is now in `files/`, and whether anything was sent.
    async fn pass(&mut self, may_lag: bool) -> Result<(bool, bool)> {
        let (session, tree) = (self.session.clone(), self.handle.tree());
        let moves_only_folders = session.store().moves_only_folders();
        self.learn_what_is_stored(&tree).await;
        // Deletes go first, because a file may be in the way of a folder of the same name.
        let obsolete = self.copies.obsolete(&tree);
        if !obsolete.is_empty()
            && !moves_only_folders
            && session.access.delete_files(&obsolete).await?
        {
            self.copies.remove(&obsolete);
        }
        // On such a backend, `files/` is where the files that a tree's archive lacks are restored from.
        let mut due = self.copies.outdated(&tree, may_lag && !moves_only_folders);
        if moves_only_folders && !due.is_empty() {
            // A tool that copies folders may delete from `files/` whatever one call leaves out.
            due = tree
                .files()
                .filter(|(_, content)| content.is_local())
                .collect();
        }
        let files: Vec<_> = due
            .iter()
            .map(|(path, content)| self.outgoing(path, content))
            .collect();
        let failures = session
            .access
            .send_files(&files, &session.work.scratch()?)
            .await?;
        self.warn_about(&failures);

        // The store will never take a name that it has refused, and the tree has that file anyway.
        let failures = failures
            .into_iter()
            .filter(|(path, error)| !is_refused_name(path, error));
        let (changed, failed): (Vec<_>, Vec<_>) =
            failures.partition(|(_, error)| error.kind() == ErrorKind::SourceChanged);
        let unsent: HashSet<&Key> = changed
            .iter()
            .chain(&failed)
            .map(|(path, _)| path)
            .collect();
        for (path, content) in due.into_iter().filter(|(path, _)| !unsent.contains(path)) {
            self.copies.insert(path.clone(), Some(content));
        }
        Ok((failed.is_empty(), !files.is_empty()))
    }

    /// Before the first pass, finds out which files need not be sent again.
    async fn learn_what_is_stored(&mut self, tree: &Tree) {
        let Some((stored, restored)) = &self.start else {
            return;
        };
        let (store, node) = (self.session.store(), self.session.node());
        let listed = store
            .mirrored_files((node.count > 1).then_some(node.rank))
            .await;
        let mut sizes = listed
            .inspect_err(|error| tracing::debug!("{error}"))
            .unwrap_or_default();
        if store.moves_only_folders() {
            sizes.extend(
                stored
                    .files()
                    .map(|(path, content)| (path.clone(), content.size())),
            );
        }
        for (path, size) in sizes {
            let content = stored
                .entry(&path)
                .and_then(|it| it.content())
                .filter(|it| it.size() == size);
            self.copies.insert(path, content);
        }
        for (path, stamp) in restored {
            let entry = tree.entry(path).filter(|it| it.mtime_ns == stamp.mtime_ns);
            self.copies.insert(
                path.clone(),
                entry
                    .and_then(|it| it.content())
                    .filter(|it| it.size() == stamp.size),
            );
        }
        self.start = None;
    }

    fn outgoing(&self, path: &Key, content: &Content) -> Outgoing {
        let in_dir = || self.session.work.dir().join(path);
        let source = Source {
            path: content.copy().map_or_else(in_dir, ToOwned::to_owned),
            stamp: Stamp {
                size: content.size(),
                ..Stamp::default()
            },
            may_change: true,
        };
        Outgoing {
            path: path.clone(),
            source,
        }
    }

    fn warn_once(&mut self, message: String) {
        if self.warned.insert(message.clone()) {
            tracing::warn!("{message}");
        }
    }

    /// One line for the files that fail for the first time. A file that was being rewritten is not
    /// worth one, since the next pass sends it.
    fn warn_about(&mut self, failures: &[(Key, Error)]) {
        let mut new = failures.iter().filter(|(path, error)| {
            error.kind() != ErrorKind::SourceChanged && self.warned.insert(path.to_string())
        });
        if let Some((path, error)) = new.next() {
            match new.count() {
                0 => tracing::warn!("cannot mirror {path}: {error}"),
                more => tracing::warn!("cannot mirror {path} and {more} more: {error}"),
            }
        }
    }
}

/// No store refuses a short and plain name, so the fault then lies elsewhere, such as in a file that is
/// in the way.
fn is_refused_name(path: &Key, error: &Error) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-/".contains(letter);
    error.kind() == ErrorKind::Invalid
        && (path.as_str().len() > PLAIN_NAME || !path.as_str().chars().all(is_plain))
}
