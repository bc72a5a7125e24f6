//! Who runs when, and what must be true at the end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use ckptsync_core::{Backend, Location, Result};
use ckptsync_pack::Geometry;
use ckptsync_store::{Layout, Store};
use ckptsync_sync::TransferContext;
use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use crate::actors::{Actor, Role};
use crate::backend::Simulated;
use crate::bucket::{Bucket, InjectedBug};
use crate::chores::Chore;
use crate::participants::{self, Participants};
use crate::sharded::LAUNCHES;
use crate::world::{Process, Side, World};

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
    /// Objects, with most processes saving in the delta layout.
    Deltas,
    Folders,
}

#[derive(Debug)]
pub struct Schedule {
    seed: u64,
    transport: Transport,
    keep: usize,
    bug: Option<InjectedBug>,
    participants: Participants,
}

#[derive(Debug)]
pub struct Outcome {
    /// How many requests each participant made.
    pub requests: Vec<u64>,
    pub thinned: usize,
    pub with_chains: usize,
    /// How many checkpoints were reported saved.
    pub saved: usize,
    /// What each launch resumed from, if anything.
    pub resumed: BTreeMap<u64, Option<String>>,
    pub trace: Vec<String>,
}

impl Schedule {
    pub fn random(seed: u64, transport: Transport) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let participants = participants::of_single_machines(&mut rng, transport);
        Self {
            seed,
            keep: rng.usize(1..3),
            ..Self::of(participants, transport)
        }
    }

    pub fn random_launches(seed: u64, transport: Transport) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let participants = participants::of_launches(&mut rng);
        Self {
            seed,
            keep: rng.usize(1..3),
            ..Self::of(participants, transport)
        }
    }

    pub fn random_chore(seed: u64, transport: Transport, chore: Chore) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let participants = participants::of_a_raced_chore(&mut rng, chore);
        Self {
            seed,
            keep: rng.usize(1..3),
            ..Self::of(participants, transport)
        }
    }

    /// With `--keep 2`.
    pub fn of(participants: Participants, transport: Transport) -> Self {
        Self {
            seed: 0,
            transport,
            keep: 2,
            bug: None,
            participants,
        }
    }

    pub fn with_crash(mut self, index: usize, moment: u64) -> Self {
        self.participants[index].2.crash_at = Some(moment);
        self
    }

    pub fn with_bug(mut self, bug: InjectedBug) -> Self {
        self.bug = Some(bug);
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
            let world = World::new(self.seed, Bucket::new(self.keep, self.bug));
            let requests = self.run_participants(&world).await;
            let mut state = world.state();
            if std::env::var_os("CKPTSYNC_SEED").is_some() {
                println!("{self:#?}\n{}", state.trace.join("\n"));
            }
            let outcome = Outcome {
                requests,
                thinned: state.bucket.thinned,
                with_chains: state.bucket.with_chains,
                saved: state.bucket.reported.len(),
                resumed: state.bucket.resumed.clone(),
                trace: std::mem::take(&mut state.trace),
            };
            let in_second = state
                .second
                .broken
                .take()
                .map(|it| format!("in the copy, {it}"));
            let broken = state.bucket.broken.take().or(in_second);
            broken.map_or(Ok(outcome), Err)
        })
    }

    async fn run_participants(&self, world: &Arc<World>) -> Vec<u64> {
        let next_step = &AtomicU64::new(0);
        let parts = self.participants.iter().enumerate().map(
            |(index, &(start, role, faults))| async move {
                sleep(start).await;
                let process = Process::new(world, format!("#{index}"), faults);
                let mut crashed = process.crashed.subscribe();
                tokio::select! {
                    biased;
                    _ = crashed.changed() => {}
                    _ = self.run_process(&process, index, role, next_step) => {}
                }
                process.requests()
            },
        );
        let Ok(requests) = timeout(DAY * 30, join_all(parts)).await else {
            world
                .state()
                .bucket
                .fail("a process waits for ever".to_owned());
            return Vec::new();
        };

        // Wait until the record of a dead `save` has expired, and then start the next machines.
        sleep(DAY * 2).await;
        let is_node = |(_, role, _): &(_, Role, _)| matches!(role, Role::Node(_));
        let alone = |role| vec![(Duration::ZERO, role, Default::default())];
        let last = if self.participants.iter().any(is_node) {
            participants::of_one_launch(LAUNCHES - 1, 1, None)
        } else if self.has(Chore::RemoveAll) {
            alone(Role::Chore(Chore::RemoveAll))
        } else {
            participants::of_one_writer(0, 0)
        };
        if self.has(Chore::Copy) {
            Box::pin(self.finish_copy(world, next_step)).await;
        }
        let last = last.into_iter().enumerate();
        let last = last.map(|(index, (_, role, faults))| async move {
            let process = Process::new(world, format!("last {index}"), faults);
            self.run_process(&process, self.participants.len() + index, role, next_step)
                .await
        });
        let result = join_all(last)
            .await
            .into_iter()
            .collect::<Result<Vec<()>>>();
        let bucket = &mut world.state().bucket;
        match result {
            Err(error) if !bucket.may_refuse(&error) => {
                bucket.fail(format!("the next machine fails: {error}"))
            }
            Ok(_) => {
                let mut leftovers = bucket.leftovers();
                leftovers.retain(|key| self.collects_everything() || is_listed_whole(key));
                if !leftovers.is_empty() {
                    bucket.fail(format!("never collected: {leftovers:?}"));
                }
            }
            _ => {}
        }
        requests
    }

    async fn finish_copy(&self, world: &Arc<World>, next_step: &AtomicU64) {
        let process = Process::new(world, "last copy".to_owned(), Default::default());
        let index = self.participants.len() + 1;
        let result = self
            .run_process(&process, index, Role::FinishCopy, next_step)
            .await;
        let second = &mut world.state().second;
        let leftovers = second.leftovers();
        match result {
            Err(error) => second.fail(format!("the next copy fails: {error}")),
            Ok(()) if leftovers.is_empty() => {}
            Ok(()) => second.fail(format!("never collected: {leftovers:?}")),
        }
    }

    fn has(&self, chore: Chore) -> bool {
        self.participants
            .iter()
            .any(|it| it.1 == Role::Chore(chore))
    }

    /// A replaced writer, or a node that node 0 gave up on, can send a file after that upload was
    /// collected.
    fn collects_everything(&self) -> bool {
        let writers = self
            .participants
            .iter()
            .map(|(start, role, faults)| match role {
                Role::Node(node_role) if node_role.rank > 0 => usize::from(
                    faults.pause_at.is_some()
                        || faults.failures_in_100 > 0
                        || faults.undeletable_in_100 > 0,
                ),
                Role::Writer { .. } | Role::Node(_) => 1,
                Role::Chore(Chore::Rollback | Chore::RemoveAll) => {
                    usize::from(*start < participants::AFTERWARDS)
                }
                _ => 0,
            });
        writers.sum::<usize>() == 1
    }

    async fn run_process(
        &self,
        process: &Arc<Process>,
        index: usize,
        role: Role,
        next_step: &AtomicU64,
    ) -> Result<()> {
        let backend = |side| {
            let process = process.clone();
            let backend = Arc::new(Simulated { process, side });
            match self.transport {
                Transport::Folders => Backend::SyncClient(backend),
                _ => Backend::Storage(backend),
            }
        };
        // A paused process does not see its requests time out.
        let context =
            TransferContext::new(Duration::from_mins(if process.faults.pause_at.is_some() {
                90
            } else {
                1
            }));
        let start = process.world.start;
        let open = |uri, side| {
            let store = Store::new(
                Location::parse(uri).unwrap(),
                backend(side),
                context.clone(),
            );
            let seed = (side as u64) << 63 | self.seed << 8 | index as u64;
            store.repeatable(seed, move || Timestamp::UNIX_EPOCH + start.elapsed())
        };
        let store = open("sim://store", Side::First);
        // Half the writers rely on their caches, as they would in a store with a long history.
        let store = match index < self.participants.len() && (self.seed / 2 + index as u64) % 2 == 1
        {
            true => store.with_listing_budget(self.seed as usize % 2),
            false => store,
        };
        let (kind, layout) = match (self.transport, (self.seed + index as u64) % 7) {
            (Transport::Packs, 6) => ("tuned", Layout::Plain),
            (Transport::Packs, _) => ("tuned", Layout::Packed),
            (Transport::Deltas, 6) => ("drifted", Layout::Packed),
            (Transport::Deltas, _) => ("drifted", Layout::Delta),
            _ => ("step", Layout::Plain),
        };
        Actor {
            process,
            store: store.with_layout(layout)?.with_geometry(TINY),
            second: open("sim://second", Side::Second).with_geometry(TINY),
            has_heartbeat: self.has(Chore::RemoveAll)
                || (self.seed % 4 == 3 && Chore::ALL.iter().any(|it| self.has(*it))),
            kind,
            keep: self.keep,
            next_step,
        }
        .run_role(role)
        .await
    }
}

/// Collection lists these folders, so nothing in them escapes it.
fn is_listed_whole(key: &str) -> bool {
    key.starts_with("packs/") || key.starts_with("writers/nodes/")
}
