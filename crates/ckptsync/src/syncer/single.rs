//! The syncer for one pair of folders.

use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::Result;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::queue::{Queue, SyncHandle};
use super::route::{Direction, Route};
use super::status::SyncStatus;

/// Syncs a local folder with a remote one. Get one from [`Syncers`](crate::Syncers). Clones refer
/// to the same syncer.
///
/// Its syncs run one at a time, and continue if the syncer is dropped. They copy what differs and
/// delete nothing. The syncer has no timer of its own: call
/// [`sync_up_if_needed`](Self::sync_up_if_needed) as often as you like.
#[derive(Clone, Debug)]
pub struct Syncer {
    period: Duration,
    state: Arc<Mutex<State>>,
    pub(super) queue: Queue,
}

#[derive(Debug, Default)]
struct State {
    route: Option<Arc<Route>>,
    /// When a sync in each direction was last started or queued.
    last_requested: [Option<Instant>; 2],
}

impl Syncer {
    pub(super) fn new(route: Option<Route>, period: Duration) -> Self {
        let state = State {
            route: route.map(Arc::new),
            ..State::default()
        };
        Self {
            period,
            state: Arc::new(Mutex::new(state)),
            queue: Queue::new(),
        }
    }

    /// Starts copying the local folder to the remote one.
    pub fn sync_up(&self) -> SyncStatus {
        self.request(Direction::Up, Duration::ZERO).0
    }

    /// Starts copying the remote folder to the local one, which is created if needed. If the remote
    /// is in an object store and has no files, [`wait`](Self::wait) fails with
    /// [`NotFound`](crate::ErrorKind::NotFound).
    pub fn sync_down(&self) -> SyncStatus {
        self.request(Direction::Down, Duration::ZERO).0
    }

    /// [`sync_up`](Self::sync_up), unless one was started or queued less than a period ago.
    pub fn sync_up_if_needed(&self) -> SyncStatus {
        self.request(Direction::Up, self.period).0
    }

    /// [`sync_down`](Self::sync_down), unless one was started or queued less than a period ago.
    pub fn sync_down_if_needed(&self) -> SyncStatus {
        self.request(Direction::Down, self.period).0
    }

    /// Waits for the syncs that have been requested so far. It fails if any sync has failed or
    /// panicked since the last `wait`, even if a later one succeeded. If this future is dropped,
    /// the failures are kept for the next `wait`.
    pub async fn wait(&self) -> Result<()> {
        self.queue.wait().await
    }

    /// Forgets when the last syncs were requested, so that both directions are due. Running syncs
    /// continue, and failures are still kept for `wait`.
    pub fn reset(&self) {
        self.state.lock().last_requested = [None; 2];
    }

    /// Stops the running and queued syncs. A caller that is already waiting for them gets
    /// [`Cancelled`](crate::ErrorKind::Cancelled). Later syncs run as usual.
    pub fn cancel(&self) {
        self.queue.cancel();
    }

    pub(super) fn request(
        &self,
        direction: Direction,
        period: Duration,
    ) -> (SyncStatus, Option<SyncHandle>) {
        let mut state = self.state.lock();
        let Some(route) = state.route.clone() else {
            return (SyncStatus::NothingToDo, None);
        };
        let last_requested = &mut state.last_requested[direction as usize];
        if last_requested.is_some_and(|last| last.elapsed() < period) {
            return (SyncStatus::NotDue, None);
        }
        // An empty folder is skipped only if the queue is idle, since a pending download may fill
        // it.
        if direction == Direction::Up && self.queue.is_idle() && route.has_nothing_to_send() {
            return (SyncStatus::NothingToDo, None);
        }
        *last_requested = Some(Instant::now());
        let (status, handle) = self.queue.push(route, direction);
        (status, Some(handle))
    }

    /// Changes the route for later syncs. Those that were already requested keep the old one.
    pub(super) fn set_route(&self, route: Option<Route>) {
        self.state.lock().route = route.map(Arc::new);
    }
}
