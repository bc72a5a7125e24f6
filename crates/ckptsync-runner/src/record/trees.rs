//! What one node's tasks share about its trees, and how a tree is handed to the store.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use ckptsync_core::{Error, Result};
use ckptsync_store::display::{first_and_more, with_hint};
use ckptsync_store::{CheckpointId, RestoredTree, SentTree, TreeSender, TreeSource, TreeUpload};
use ckptsync_sync::blocking;
use ckptsync_tree::{Tree, TreeLog};
use ckptsync_watch::Capturer;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::events;
use crate::hold::{Behind, Destination, Moment, Moments, TOO_LATE};
use crate::mirror::MirrorHandle;
use crate::nodes::random_token;
use crate::options::POLL_INTERVAL;
use crate::restore::{self, StartState};
use crate::session::{Session, StoreAccess};

/// How long a commit waits for the large files of its tree. What is left goes into a revision.
const BRIEF_WAIT: Duration = Duration::from_secs(2);
/// How much longer it then waits for the listing and the smallest files.
const LAST_WAIT: Duration = Duration::from_secs(5);
const LAST_WAIT_IN_A_HURRY: Duration = Duration::from_millis(500);
/// How long a revision uploads large files before it commits what it has.
const LONG_WAIT: Duration = Duration::from_secs(60);
/// The pause after a tree could not be stored by itself.
const RETRY_AFTER: Duration = Duration::from_secs(15);

pub(crate) struct Trees {
    pub moments: Arc<Moments>,
    /// Tells the uploader that a moment has a new tree.
    pub updated: Notify,
    pub mirror: Arc<MirrorHandle>,
    /// Revisions would pile up on a backend that cannot delete.
    pub(super) revises_at_intervals: bool,
    /// Until the store has a tree, a restore would take `files/`, so that must not run ahead.
    holds_back_mirror: AtomicBool,
    /// Asks the recorder for a capture before `--every` has passed.
    pub wanted: Notify,
    /// The latest tree that has reached the store, as it was captured.
    stored: Mutex<Arc<Tree>>,
    sender: Arc<TreeSender>,
    log: Mutex<TreeLog>,
    status: Mutex<Status>,
}

/// How the last trees have fared.
#[derive(Default)]
struct Status {
    is_failing: bool,
    is_incomplete: bool,
    /// The unusual omissions of the last stored tree, and all that have been warned about.
    omitted: HashSet<String>,
    warned: HashSet<String>,
}

/// How long the large files of a tree are waited for.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    Brief,
    Long,
    Unlimited,
}

impl Patience {
    /// Small changes are stored first, and large files get a revision of their own.
    pub fn for_revision_of(moment: &Moment) -> Self {
        if moment.lacks_only_large_files() {
            Self::Long
        } else {
            Self::Brief
        }
    }
}

impl Trees {
    /// Continues from the tree that the run has started with.
    pub async fn start(
        session: &Arc<Session<impl StoreAccess>>,
        start: &mut StartState,
        mirror: Arc<MirrorHandle>,
    ) -> Result<(Arc<Self>, Capturer)> {
        let has_tree = start.tree.is_some();
        let (store, restored) = (session.store(), start.tree.take().unwrap_or_default());
        let (sender, is_stored) = store.tree_sender(session.node().rank, &restored).await?;
        let RestoredTree { tree, .. } = restored;
        let destination = match restore::newest(&start.checkpoints) {
            Some(newest) => Some(Destination::Revision(newest.id)),
            None => store.can_remove().then_some(Destination::Record),
        };
        let trees = Arc::new(Self {
            moments: Moments::new(destination, is_stored.then(|| tree.clone())),
            updated: Notify::new(),
            mirror,
            revises_at_intervals: store.can_remove(),
            holds_back_mirror: AtomicBool::new(!has_tree && destination.is_some()),
            wanted: Notify::new(),
            stored: Mutex::new(tree.clone()),
            sender,
            log: Mutex::new(TreeLog::open(&session.work)?),
            status: Mutex::default(),
        });
        let committed = start.committed_paths();
        let companions = std::mem::take(&mut start.companions);
        // Other programs read the id from JSON, where a larger number may lose digits.
        let (session, run) = (session.clone(), random_token()? >> 11);
        let capturer =
            blocking(move || {
                let (dir, holds, rules) = (
                    session.work.dir(),
                    session.work.scratch()?.join("trees"),
                    session.options.rules.clone(),
                );
                Ok(Capturer::new(dir, &holds, rules, tree, &committed, run)
                    .with_companions(companions))
            });
        Ok((trees, capturer.await?))
    }

    /// The tree of `moment`, to go with a checkpoint. Large files stop early once `gives_way` holds.
    pub fn upload(
        self: &Arc<Self>,
        moment: Arc<Moment>,
        patience: Patience,
        gives_way: impl Fn() -> bool + Send + Sync + 'static,
    ) -> TreeUpload {
        self.upload_without(Behind::nothing, moment, patience, gives_way)
    }

    /// Like [`Self::upload`], but what is `behind` when the tree is sent stays as the store has it.
    pub fn upload_without(
        self: &Arc<Self>,
        behind: impl Fn() -> Behind + Send + Sync + 'static,
        moment: Arc<Moment>,
        patience: Patience,
        gives_way: impl Fn() -> bool + Send + Sync + 'static,
    ) -> TreeUpload {
        let source = Source {
            behind: Box::new(behind),
            trees: self.clone(),
            moment,
            patience,
            gives_way: Box::new(gives_way),
        };
        TreeUpload {
            sender: self.sender.clone(),
            source: Arc::new(source),
            is_required: false,
        }
    }

    pub fn stored(&self) -> Arc<Tree> {
        self.stored.lock().clone()
    }

    /// Asks for a pass of the mirror, unless that still waits for the first tree.
    pub(super) fn request_mirror(&self) {
        if !self.holds_back_mirror.load(Ordering::Relaxed) {
            self.mirror.request();
        }
    }

    /// Lets the mirror begin, because the first tree is stored, has failed, or is long in coming.
    pub(super) fn release_mirror(&self) {
        if self.holds_back_mirror.swap(false, Ordering::Relaxed) {
            self.mirror.request();
        }
    }

    /// Warns that the tree of `moment` is not stored, and puts off the next attempt.
    pub fn postpone(&self, moment: &Moment, error: &Error) {
        moment.postpone(RETRY_AFTER);
        self.warn_of_failure(error);
    }

    fn has_backlog(&self) -> bool {
        let status = self.status.lock();
        status.is_failing || status.is_incomplete
    }

    /// Warns only once until a tree has been stored again.
    fn warn_of_failure(&self, error: &Error) {
        self.release_mirror();
        match std::mem::replace(&mut self.status.lock().is_failing, true) {
            true => tracing::debug!("{error}"),
            false => events::failure(format_args!(
                "cannot store the other files in DIR yet: {}",
                with_hint(error)
            )),
        }
    }

    /// Most omissions are mended by the next tree, so only one that lasts is worth a warning. At the
    /// end of the run there is no next tree.
    fn warn_of_omissions(&self, tree: &Tree, is_last: bool) {
        let Status {
            omitted, warned, ..
        } = &mut *self.status.lock();
        let lasting = tree.unusual_omissions().filter(|it| {
            (is_last || omitted.contains(&it.path))
                && it.reason != TOO_LATE
                && tree_lacks(tree, &it.path)
        });
        let new = lasting.filter(|it| warned.insert(it.path.clone()));
        if let Some(paths) = first_and_more(new.map(|it| format!("{} ({})", it.path, it.reason))) {
            tracing::warn!(
                "the store lacks {paths}; `ckptsync ls --files` lists what was left out"
            );
        }
        *omitted = tree.unusual_omissions().map(|it| it.path.clone()).collect();
    }

    /// Returns whether the store has the last tree, and warns about what that lacks.
    pub fn report_end(&self) -> bool {
        let moment = self.moments.current();
        let is_stored = !moment.has_unsent_tree();
        if let Some(tree) = moment.tree().filter(|_| is_stored) {
            self.warn_of_omissions(&tree, true);
        }
        is_stored
    }
}

fn tree_lacks(tree: &Tree, path: &str) -> bool {
    tree.entries
        .binary_search_by(|it| it.path.as_str().cmp(path))
        .is_err()
}

struct Source {
    trees: Arc<Trees>,
    moment: Arc<Moment>,
    patience: Patience,
    gives_way: Box<dyn Fn() -> bool + Send + Sync>,
    behind: Box<dyn Fn() -> Behind + Send + Sync>,
}

#[async_trait]
impl TreeSource for Source {
    async fn tree(&self) -> Result<Arc<Tree>> {
        let (tree, trees) = (self.moment.wait_for_tree().await, self.trees.clone());
        let tree = (self.behind)().revert(tree, &trees.stored());
        blocking(move || trees.log.lock().add(tree.id).map(|()| tree)).await
    }

    async fn time_is_up(&self) {
        let limit = match self.patience {
            // What the last tree had no time for would hold up every commit.
            Patience::Brief if self.trees.has_backlog() => Duration::ZERO,
            Patience::Brief => BRIEF_WAIT,
            Patience::Long => LONG_WAIT,
            Patience::Unlimited => Duration::MAX,
        };
        let started = Instant::now();
        // Even in a hurry there is time for the few new lines of a large log.
        sleep(2 * POLL_INTERVAL).await;
        while started.elapsed() < limit && !(self.gives_way)() {
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn give_up(&self) {
        self.time_is_up().await;
        let started = Instant::now();
        sleep(LAST_WAIT_IN_A_HURRY).await;
        // After one tree has failed, the revisions find out whether trees work again.
        while started.elapsed() < LAST_WAIT
            && !(self.gives_way)()
            && !self.trees.status.lock().is_failing
        {
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn mirror(&self) -> bool {
        !self.trees.holds_back_mirror.load(Ordering::Relaxed) && self.trees.mirror.pass().await
    }

    fn committed(&self, checkpoint: Option<CheckpointId>, sent: Result<SentTree>) {
        if let Some(id) = checkpoint {
            self.moment.set_checkpoint(id);
        }
        match sent {
            Ok(sent) => {
                // A large file that cannot be mirrored would otherwise be tried without a pause.
                let is_stuck = !sent.is_complete && self.trees.mirror.has_failed();
                self.moment.set_stored(&sent);
                {
                    let (mut stored, id) = (self.trees.stored.lock(), sent.captured.id);
                    if stored.id.run != id.run || stored.id.number <= id.number {
                        *stored = sent.captured.clone();
                    }
                }
                self.trees.release_mirror();
                if is_stuck {
                    self.moment.postpone(RETRY_AFTER);
                }
                {
                    let mut status = self.trees.status.lock();
                    (status.is_failing, status.is_incomplete) = (false, !sent.is_complete);
                }
                if sent.is_complete {
                    self.trees.warn_of_omissions(&sent.stored, false);
                }
                tracing::debug!(
                    "recorded the tree of DIR, with {} files",
                    sent.stored.files().count()
                );
            }
            Err(error) => self.trees.warn_of_failure(&error),
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.moment.fmt(formatter)
    }
}
