//! Decides when each request takes effect, and what goes wrong with it.

use std::collections::{BTreeSet, HashMap};
use std::future::pending;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::bucket::Bucket;

/// Long enough for other writers to start, commit and prune.
const PAUSE: Duration = Duration::from_mins(20);
const TICK: Duration = Duration::from_millis(1);

/// What goes wrong for one process. A moment is twice a request's number, plus 1 for just after it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub failures_in_100: u8,
    /// The share of all keys that this process can never delete.
    pub undeletable_in_100: u8,
    pub crash_at: Option<u64>,
    pub pause_at: Option<u64>,
}

/// Which of the two buckets a request goes to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    First,
    Second,
}

#[derive(Debug)]
pub struct World {
    pub seed: u64,
    pub start: Instant,
    state: Mutex<State>,
}

#[derive(Debug)]
pub struct State {
    pub bucket: Bucket,
    /// The target of copies, where nothing may be pruned.
    pub second: Bucket,
    pub trace: Vec<String>,
    /// Requests on their way, by arrival.
    queue: BTreeSet<(Instant, u64)>,
    last_effect: Instant,
    repeats: HashMap<String, u64>,
}

impl World {
    pub fn new(seed: u64, bucket: Bucket) -> Arc<Self> {
        let start = Instant::now();
        let state = State {
            bucket,
            second: Bucket::new(usize::MAX, None),
            trace: Vec::new(),
            queue: BTreeSet::new(),
            last_effect: start,
            repeats: HashMap::new(),
        };
        Arc::new(Self {
            seed,
            start,
            state: Mutex::new(state),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A random generator that depends only on the request, and not on which thread asked first.
    fn rng_for(&self, request: &str) -> fastrand::Rng {
        let mut hasher = DefaultHasher::new();
        let mut state = self.state();
        let repeats = state.repeats.entry(request.to_owned()).or_default();
        *repeats += 1;
        (self.seed, request, *repeats).hash(&mut hasher);
        fastrand::Rng::with_seed(hasher.finish())
    }

    /// Lets one request through per tick. Paused time moves only when every task and blocking
    /// thread is idle, so all that one request causes is done before the next.
    async fn arrive(&self, rng: &mut fastrand::Rng) {
        let longest = if rng.u8(..10) == 0 { 3000 } else { 100 };
        let entry = QueueEntry(
            self,
            (Instant::now() + TICK * rng.u32(1..longest), rng.u64(..)),
        );
        self.state().queue.insert(entry.1);
        sleep_until(entry.1.0).await;
        loop {
            {
                let mut state = self.state();
                if state.queue.first() == Some(&entry.1) && state.last_effect < Instant::now() {
                    state.last_effect = Instant::now();
                    return;
                }
            }
            sleep(TICK).await;
        }
    }
}

struct QueueEntry<'a>(&'a World, (Instant, u64));

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        self.0.state().queue.remove(&self.1);
    }
}

/// One process's connection to the world.
#[derive(Debug)]
pub struct Process {
    pub world: Arc<World>,
    pub name: String,
    pub faults: Faults,
    pub crashed: watch::Sender<bool>,
    progress: Mutex<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    requests: u64,
    paused_until: Option<Instant>,
}

impl Process {
    pub fn new(world: &Arc<World>, name: String, faults: Faults) -> Arc<Self> {
        Arc::new(Self {
            world: world.clone(),
            name,
            faults,
            crashed: watch::Sender::new(false),
            progress: Mutex::default(),
        })
    }

    pub fn requests(&self) -> u64 {
        self.progress.lock().unwrap().requests
    }

    /// Makes a request. If it is to hang, it does so for `hang` and then fails.
    pub async fn request<T>(
        &self,
        side: Side,
        what: String,
        hang: Duration,
        effect: impl FnOnce(&mut Bucket) -> Result<T>,
    ) -> Result<T> {
        let place = if side == Side::First { "" } else { " (second)" };
        let request = format!("{} {what}{place}", self.name);
        let mut rng = self.world.rng_for(&request);
        self.world.arrive(&mut rng).await;
        let number = {
            let mut progress = self.progress.lock().unwrap();
            progress.requests += 1;
            progress.requests - 1
        };
        if self.moment(2 * number).await {
            self.world.arrive(&mut rng).await;
        }
        let is_undeletable = self.is_undeletable(&what);
        let fails = is_undeletable || rng.u8(..100) < self.faults.failures_in_100;
        let takes_effect = !fails || (!is_undeletable && rng.bool());
        let result = takes_effect.then(|| match side {
            Side::First => effect(&mut self.world.state().bucket),
            Side::Second => effect(&mut self.world.state().second),
        });
        let line = format!(
            "{:?} {request} effect={takes_effect} fails={fails}",
            self.world.start.elapsed()
        );
        self.world.state().trace.push(line);
        self.moment(2 * number + 1).await;
        match (result, rng.u8(..8)) {
            (Some(result), _) if !fails => return result,
            (_, 0) => return Err(Error::new(ErrorKind::Denied, "simulated refusal")),
            (_, 1 | 2) => sleep(hang).await,
            _ => {}
        }
        Err(Error::new(ErrorKind::Unavailable, "simulated fault"))
    }

    fn is_undeletable(&self, request: &str) -> bool {
        let mut hasher = DefaultHasher::new();
        (self.world.seed, request).hash(&mut hasher);
        (request.starts_with("delete ") || request.starts_with("abort "))
            && hasher.finish() % 100 < u64::from(self.faults.undeletable_in_100)
    }

    /// Crashes or pauses if this is the moment. Returns whether it has paused.
    async fn moment(&self, moment: u64) -> bool {
        if self.faults.crash_at == Some(moment) {
            self.crashed.send_replace(true);
        }
        let paused_until = {
            let mut progress = self.progress.lock().unwrap();
            if self.faults.pause_at == Some(moment) {
                progress.paused_until = Some(Instant::now() + PAUSE);
            }
            progress.paused_until.filter(|end| *end > Instant::now())
        };
        if let Some(end) = paused_until {
            sleep_until(end).await;
        }
        if *self.crashed.borrow() {
            pending::<()>().await;
        }
        paused_until.is_some()
    }
}
