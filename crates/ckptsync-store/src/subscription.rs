//! Waits for a store's next commit, and keeps the checkpoints that a follower has not seen from being
//! pruned.

use std::time::Duration;

use ckptsync_core::{ErrorKind, Key, Result};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::paths::{self, Record};
use crate::{Catalog, Checkpoint, Metrics, RunState, Store, display};

const POLL_INTERVAL: Duration = Duration::from_millis(750);
/// Each poll of such a backend starts a tool that fetches every manifest.
const FOLDER_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How often a poll also looks at the heartbeats.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
/// After this long the store is listed in any case, since a score or a pin is no commit.
const LISTING_INTERVAL: Duration = Duration::from_secs(30);
const RENEW_EVERY: Duration = Duration::from_mins(10);
const OUTAGE_PAUSE: Duration = Duration::from_secs(5);

/// The keys and sizes in a folder.
type Listing = Vec<(Key, u64)>;

/// One reader's view of a store that is being written.
#[derive(Debug)]
pub struct Subscription {
    store: Store,
    /// The pause between two looks for a new commit.
    pub poll_interval: Duration,
    /// The commits at the last listing, if there has been one.
    commits: Option<Listing>,
    /// The run's state at the last listing, if there was a store.
    state: Option<RunState>,
    follower: Option<(u32, AbortOnDropHandle<()>)>,
}

/// Repeats `work` for as long as the store is unavailable, with a warning.
pub async fn until_available<T, Work: Future<Output = Result<T>>>(
    mut work: impl FnMut() -> Work,
) -> Result<T> {
    loop {
        match work().await {
            Err(error) if error.is_retryable() => {
                tracing::warn!(event = "failure", "{error}; trying again");
                sleep(OUTAGE_PAUSE).await;
            }
            result => return result,
        }
    }
}

impl Subscription {
    /// Nothing is read yet.
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            poll_interval: match store.moves_only_folders() {
                true => FOLDER_POLL_INTERVAL,
                false => POLL_INTERVAL,
            },
            commits: None,
            state: None,
            follower: None,
        }
    }

    /// Whether the run had finished before the last listing, which therefore has all of it.
    pub fn has_finished(&self) -> bool {
        self.state == Some(RunState::Finished)
    }

    /// Lists the store. Only the first call fails if the store is unavailable; later ones wait.
    pub async fn list(&mut self) -> Result<Catalog> {
        let store = &self.store;
        let list = || async {
            let (commits, last) =
                futures::try_join!(store.commit_listing(), store.last_heartbeat())?;
            let catalog = store.catalog().await?.unless_too_new()?;
            let state = last.map(|it| it.state_in(&catalog.view, store.now()));
            let state = catalog
                .is_store()
                .then(|| state.unwrap_or(RunState::Unknown));
            Ok((commits, state, catalog))
        };
        let (commits, state, catalog) = match self.commits {
            Some(_) => until_available(list).await?,
            None => list().await?,
        };
        let (location, is_news) = (
            store.location(),
            self.commits.is_none() || state != self.state,
        );
        match state {
            _ if !is_news => {}
            Some(RunState::Running | RunState::Finished) => {}
            Some(state) => tracing::info!(
                "the state of {location} is {state}, so this goes on until a run there has finished"
            ),
            None => tracing::info!("there is no store at {location} yet; waiting for one"),
        }
        (self.commits, self.state) = (Some(commits), state);
        Ok(catalog)
    }

    /// Returns when the store may have changed since the last listing.
    pub async fn changed(&self) -> Result<()> {
        let store = &self.store;
        let (listed, mut heard) = (Instant::now(), Instant::now());
        while listed.elapsed() < LISTING_INTERVAL {
            sleep(self.poll_interval).await;
            let is_due = heard.elapsed() >= HEARTBEAT_INTERVAL;
            if is_due {
                heard = Instant::now();
            }
            let has_changed = || async {
                if Some(store.commit_listing().await?) != self.commits {
                    return Ok(true);
                }
                Ok(is_due
                    && store
                        .last_heartbeat()
                        .await?
                        .is_some_and(|it| it.state == RunState::Finished))
            };
            if until_available(has_changed).await? {
                break;
            }
        }
        Ok(())
    }

    /// Asks every prune to keep the checkpoints that the follower `name` has not seen. It does nothing
    /// until `catalog` shows a store, or if it has been done already.
    pub async fn hold_back_pruning(&mut self, name: u32, catalog: &Catalog) -> Result<()> {
        if self.follower.is_some() || !catalog.is_store() || !self.store.can_remove() {
            return Ok(());
        }
        let (store, record) = (self.store.for_background(), Record::Follower(name));
        if !catalog.view.has(Record::SCORES_GUARD) {
            until_available(|| store.write_guard(Record::SCORES_GUARD)).await?;
        }
        until_available(|| store.write_dated(record)).await?;
        let renew = async move {
            loop {
                sleep(RENEW_EVERY).await;
                if let Err(error) = store.write_dated(record).await {
                    tracing::warn!(
                        "checkpoints may be pruned before their turn: {}",
                        display::with_hint(&error)
                    );
                }
            }
        };
        self.follower = Some((name, AbortOnDropHandle::new(tokio::spawn(renew))));
        Ok(())
    }

    /// The checkpoints to follow, oldest first, apart from those that the follower `name` has scored.
    pub fn unscored(catalog: &Catalog, name: u32) -> impl DoubleEndedIterator<Item = &Checkpoint> {
        catalog.checkpoints.iter().filter(move |checkpoint| {
            let mut scores = catalog.view.scores_of(checkpoint.id);
            checkpoint.is_followed()
                && !scores.any(|(it, metrics)| it.by == name && !metrics.is_empty())
        })
    }

    /// Whether no later checkpoint is there to follow.
    pub fn is_newest(catalog: &Catalog, checkpoint: &Checkpoint) -> bool {
        let mut later = catalog
            .checkpoints
            .iter()
            .filter(|it| it.id > checkpoint.id);
        !later.any(Checkpoint::is_followed)
    }

    /// Records that the follower `name` has seen `checkpoint`, and has given it `metrics`.
    pub async fn record(&self, name: u32, checkpoint: &Checkpoint, metrics: Metrics) -> Result<()> {
        if metrics.is_empty() && self.follower.is_none() {
            return Ok(());
        }
        let add = || self.store.add_scores_as(name, checkpoint, metrics.clone());
        match until_available(add).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                tracing::warn!("its scores are not kept: {error}");
                Ok(())
            }
            added => added,
        }
    }

    /// Stops holding back the prunes.
    pub async fn end(&mut self) {
        if let Some((name, _)) = self.follower.take() {
            let record = Record::Follower(name);
            self.store.try_delete_records(vec![record]).await;
        }
    }
}

impl Store {
    async fn commit_listing(&self) -> Result<Listing> {
        let objects = self.remote().list_records(&paths::commits()).await?;
        let mut listing = Vec::from_iter(objects.into_iter().map(|it| (it.key, it.size)));
        listing.sort_unstable();
        Ok(listing)
    }
}
