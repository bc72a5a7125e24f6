//! Who runs when, and what must be true at the end.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use ckptsync_core::{Backend, Location, Result};
use ckptsync_pack::Geometry;
use ckptsync_store::{Layout, Store};
use ckptsync_sync::Link;
use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use crate::actors::{Actor, Role};
use crate::backend::Simulated;
use crate::bucket::{Bucket, Flaw};
use crate::world::{Faults, Process, World};

const DAY: Duration = Duration::from_hours(24);
/// A checkpoint has about ten chunks in three packs.
const TINY: Geometry = Geometry {
    chunk: 256,
    segment: 2048,
    pack: 1300,
    index_chunks: 50,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Objects,
    /// Objects, with most processes saving in the packed layout.
    Packs,
    Folders,
}

#[derive(Debug)]
pub struct Schedule {
    seed: u64,
    transport: Transport,
    keep: usize,
    flaw: Option<Flaw>,
    cast: Vec<(Duration, Role, Faults)>,
}

#[derive(Debug)]
pub struct Outcome {
    /// How many requests each of the cast made.
    pub requests: Vec<u64>,
    pub thinned: usize,
    pub trace: Vec<String>,
}

impl Schedule {
    pub fn random(seed: u64, transport: Transport) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        let failures_in_100 = [0, 2, 10][dice.usize(..3)];
        let mut cast = Vec::new();
        for index in 0..dice.usize(2..6) {
            let role = match dice.u8(..12) {
                kind if kind < 4 || index == 0 => Role::Writer {
                    commits: dice.u64(1..4),
                    revisions: [0, 0, 1, 4][dice.usize(..4)],
                },
                4..6 => Role::Save,
                6..9 => Role::Prune,
                9..11 => Role::Restore,
                _ => Role::BitRot,
            };
            let moments = match (role, transport) {
                (Role::Writer { .. }, Transport::Packs) => 300,
                (Role::Writer { .. }, _) => 160,
                (_, Transport::Packs) => 100,
                _ => 40,
            };
            let mut sometimes = || (dice.u8(..3) == 0).then(|| dice.u64(..moments));
            let faults = Faults {
                failures_in_100,
                crash_at: sometimes(),
                pause_at: sometimes(),
            };
            let start = if index == 0 {
                0
            } else {
                [500, 8000, 25_000][dice.usize(..3)]
            };
            cast.push((Duration::from_millis(dice.u64(..=start)), role, faults));
        }
        Self {
            seed,
            transport,
            keep: dice.usize(1..3),
            flaw: None,
            cast,
        }
    }

    /// One writer with `--keep 2`, and no fault but its crash.
    pub fn crash_at(moment: Option<u64>, transport: Transport) -> Self {
        let faults = Faults {
            crash_at: moment,
            ..Faults::default()
        };
        let cast = vec![(
            Duration::ZERO,
            Role::Writer {
                commits: 3,
                revisions: 3,
            },
            faults,
        )];
        Self {
            seed: 0,
            transport,
            keep: 2,
            flaw: None,
            cast,
        }
    }

    pub fn with_flaw(mut self, flaw: Flaw) -> Self {
        self.flaw = Some(flaw);
        self
    }

    pub fn run(&self) -> Result<Outcome, String> {
        // The jitter of retries.
        fastrand::seed(self.seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime
            .enable_time()
            .start_paused(true)
            .max_blocking_threads(1)
            .build()
            .unwrap();
        runtime.block_on(async {
            let world = World::new(self.seed, Bucket::new(self.keep, self.flaw));
            let requests = self.perform(&world).await;
            let mut state = world.state();
            if std::env::var_os("CKPTSYNC_SEED").is_some() {
                println!("{self:#?}\n{}", state.trace.join("\n"));
            }
            let outcome = Outcome {
                requests,
                thinned: state.bucket.thinned,
                trace: std::mem::take(&mut state.trace),
            };
            state.bucket.broken.take().map_or(Ok(outcome), Err)
        })
    }

    async fn perform(&self, world: &Arc<World>) -> Vec<u64> {
        let next_step = &AtomicU64::new(0);
        let parts =
            self.cast
                .iter()
                .enumerate()
                .map(|(index, &(start, role, faults))| async move {
                    sleep(start).await;
                    let process = Process::new(world, format!("#{index}"), faults);
                    let mut crashed = process.crashed.subscribe();
                    tokio::select! {
                        biased;
                        _ = crashed.changed() => {}
                        _ = self.act(&process, index, role, next_step) => {}
                    }
                    process.requests()
                });
        let Ok(requests) = timeout(DAY * 30, join_all(parts)).await else {
            world
                .state()
                .bucket
                .fail("a process waits for ever".to_owned());
            return Vec::new();
        };

        // The next machine, once a dead `save` is no longer spared.
        sleep(DAY * 2).await;
        let process = Process::new(world, "last".to_owned(), Faults::default());
        let role = Role::Writer {
            commits: 0,
            revisions: 0,
        };
        let result = self.act(&process, self.cast.len(), role, next_step).await;
        let bucket = &mut world.state().bucket;
        match result {
            Err(error) if !bucket.may_refuse(&error) => {
                bucket.fail(format!("the next machine fails: {error}"))
            }
            Ok(()) => {
                let mut leftovers = bucket.leftovers();
                leftovers.retain(|key| self.collects_everything() || key.starts_with("packs/"));
                if !leftovers.is_empty() {
                    bucket.fail(format!("never collected: {leftovers:?}"));
                }
            }
            _ => {}
        }
        requests
    }

    /// A replaced writer can send a file after its successor has collected that upload. Packs are
    /// listed, so none escapes.
    fn collects_everything(&self) -> bool {
        self.cast
            .iter()
            .filter(|(_, role, _)| matches!(role, Role::Writer { .. }))
            .count()
            == 1
    }

    async fn act(
        &self,
        process: &Arc<Process>,
        index: usize,
        role: Role,
        next_step: &AtomicU64,
    ) -> Result<()> {
        let backend = Arc::new(Simulated(process.clone()));
        let backend = match self.transport {
            Transport::Objects | Transport::Packs => Backend::Storage(backend),
            Transport::Folders => Backend::SyncClient(backend),
        };
        // A paused process does not see its requests time out.
        let link = Link::new(Duration::from_mins(if process.faults.pause_at.is_some() {
            90
        } else {
            1
        }));
        let start = process.world.start;
        let store = Store::new(Location::parse("sim://store")?, backend, link)
            .repeatable(self.seed << 8 | index as u64, move || {
                Timestamp::UNIX_EPOCH + start.elapsed()
            });
        let fine_tunes = self.transport == Transport::Packs;
        let is_packed = fine_tunes && (self.seed + index as u64) % 7 != 6;
        let layout = if is_packed {
            Layout::Packed
        } else {
            Layout::Plain
        };
        Actor {
            process,
            store: store.with_layout(layout)?.with_geometry(TINY),
            fine_tunes,
            keep: self.keep,
            next_step,
        }
        .play(role)
        .await
    }
}
