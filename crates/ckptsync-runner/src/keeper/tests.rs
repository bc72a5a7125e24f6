//! The background work against a store that fails, with time paused.

use std::fs;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use ckptsync_core::{Backend, ByteStream, Location, ObjectInfo, ObjectStream, Payload, Storage};
use ckptsync_fs::FsStorage;
use ckptsync_store::Store;
use ckptsync_store::retention::Policy;
use ckptsync_sync::TransferContext;
use ckptsync_watch::Rules;
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::TempDir;

use super::*;
use crate::Options;
use crate::polling::POLL_EVERY;

const MINUTE: Duration = Duration::from_secs(60);

/// Serves as many requests as are left, and fails the rest with `fault`, or never answers them.
#[derive(Debug)]
struct Failing {
    inner: FsStorage,
    requests_left: AtomicUsize,
    refused: AtomicUsize,
    fault: Option<ErrorKind>,
}

impl Failing {
    async fn admit(&self) -> Result<&FsStorage> {
        let take_one = |left: usize| left.checked_sub(1);
        if self
            .requests_left
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, take_one)
            .is_ok()
        {
            return Ok(&self.inner);
        }
        self.refused.fetch_add(1, Ordering::SeqCst);
        match self.fault {
            Some(kind) => Err(Error::new(kind, "the store says no")),
            None => std::future::pending().await,
        }
    }
}

#[async_trait]
impl Storage for Failing {
    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        self.admit().await?.put(key, body).await
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        self.admit().await?.read(key, range).await
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        self.admit().await?.stat(key).await
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        let folder = folder.clone();
        let listing = async move { self.admit().await.map(|inner| inner.list(&folder)) };
        stream::once(listing).try_flatten().boxed()
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        self.admit().await?.delete(key).await
    }
}

/// A fresh disk, restored from the store in `bucket`, that keeps two checkpoints there.
struct Machine {
    keeper: Keeper,
    storage: Arc<Failing>,
    session: Arc<Session>,
    _disk: TempDir,
}

impl Machine {
    async fn start(bucket: &TempDir, fault: Option<ErrorKind>) -> Self {
        let storage = Arc::new(Failing {
            inner: FsStorage::new(bucket.path()),
            requests_left: usize::MAX.into(),
            refused: 0.into(),
            fault,
        });
        let (disk, link) = (tempfile::tempdir().unwrap(), TransferContext::default());
        let location = Location::parse("failing://bucket").unwrap();
        let store = Store::new(location, Backend::Storage(storage.clone()), link.clone());
        let options = Options {
            dir: disk.path().join("out"),
            work_dir: None,
            rules: Rules::default(),
            policy: Policy {
                keep: 2.try_into().ok(),
                ..Policy::default()
            },
            every: MINUTE,
            keep_local: None,
            nodes: crate::Nodes::default(),
        };
        let session = Session::open(options, &store, link.clone()).await.unwrap();
        let keeper = Keeper::start(&session, startup::prepare(&session).await.unwrap())
            .await
            .unwrap();
        link.retry_forever();
        Self {
            keeper,
            storage,
            session,
            _disk: disk,
        }
    }

    fn serve(&self, requests: usize) {
        self.storage.requests_left.store(requests, Ordering::SeqCst);
    }

    /// Saves as a trainer that keeps one checkpoint does.
    async fn save(&self, step: u32) {
        let folder = |step| self.session.work.dir().join(format!("checkpoint-{step}"));
        fs::create_dir(folder(step)).unwrap();
        fs::write(
            folder(step).join("model.safetensors"),
            format!("weights {step}"),
        )
        .unwrap();
        fs::write(folder(step).join("trainer_state.json"), "{}").unwrap();
        self.keeper.poll().await.unwrap();
        ckptsync_tree::remove_tree(&folder(step - 1)).unwrap();
    }

    fn last_safe(&self) -> Option<u32> {
        self.keeper
            .shared
            .queue
            .lock()
            .last_safe()
            .map(|safe| step_of(&safe.name))
    }

    async fn until(&self, condition: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + 3 * MINUTE;
        while !condition(self) {
            assert!(Instant::now() < deadline, "it did not happen");
            sleep(POLL_EVERY).await;
        }
    }

    /// The step that a trainer would resume from, whose bytes are checked.
    async fn resumed_step(&self) -> u32 {
        let name = self.keeper.newest().await.unwrap().unwrap();
        let weights = fs::read_to_string(
            self.session
                .work
                .dir()
                .join(&name)
                .join("model.safetensors"),
        );
        assert_eq!(weights.unwrap(), format!("weights {}", step_of(&name)));
        step_of(&name)
    }
}

fn step_of(name: &Key) -> u32 {
    name.as_str()
        .strip_prefix("checkpoint-")
        .unwrap()
        .parse()
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn through_an_hour_without_the_store_disk_use_is_bounded_and_then_uploads_catch_up() {
    let bucket = tempfile::tempdir().unwrap();
    let machine = Machine::start(&bucket, Some(ErrorKind::Unavailable)).await;
    machine.save(1).await;
    machine
        .until(|machine| machine.last_safe() == Some(1))
        .await;
    machine.serve(0);
    for step in 2..=61 {
        machine.save(step).await;
        for _ in 0..6 {
            tokio::time::advance(MINUTE / 6).await;
            sleep(POLL_EVERY).await;
        }
        let holds = fs::read_dir(machine.session.work.scratch().unwrap())
            .unwrap()
            .count();
        assert!(holds <= 3, "{holds} checkpoints are held at step {step}");
    }
    assert_eq!(machine.last_safe(), Some(1));
    assert!(machine.session.link.outage().unwrap().duration > 59 * MINUTE);

    machine.serve(usize::MAX);
    machine
        .until(|machine| machine.last_safe() == Some(61))
        .await;
    assert!(machine.keeper.report());
    assert_eq!(Machine::start(&bucket, None).await.resumed_step().await, 61);
}

#[tokio::test(start_paused = true)]
async fn a_refused_upload_is_tried_again_for_as_long_as_the_trainer_lives() {
    let bucket = tempfile::tempdir().unwrap();
    let machine = Machine::start(&bucket, Some(ErrorKind::Denied)).await;
    machine.serve(0);
    machine.save(1).await;
    sleep(2 * MINUTE).await;
    let refused = machine.storage.refused.load(Ordering::SeqCst);
    assert!((5..60).contains(&refused), "{refused} tries are no backoff");
    machine.serve(usize::MAX);
    machine
        .until(|machine| machine.last_safe() == Some(1))
        .await;
}

#[tokio::test(start_paused = true)]
async fn the_last_flush_ends_in_bounded_time_and_admits_the_loss_however_the_store_fails() {
    for fault in [Some(ErrorKind::Unavailable), Some(ErrorKind::Denied), None] {
        let bucket = tempfile::tempdir().unwrap();
        let mut machine = Machine::start(&bucket, fault).await;
        machine.save(1).await;
        machine
            .until(|machine| machine.last_safe() == Some(1))
            .await;
        machine.serve(0);
        machine.save(2).await;
        machine.session.link.limit_retries();
        tokio::time::timeout(4 * MINUTE, machine.keeper.flush())
            .await
            .unwrap()
            .unwrap();
        assert!(!machine.keeper.report(), "{fault:?}");
        assert_eq!(Machine::start(&bucket, None).await.resumed_step().await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_lost_after_any_request_comes_back_no_older_than_it_reported() {
    for requests in 0.. {
        let bucket = tempfile::tempdir().unwrap();
        let machine = Machine::start(&bucket, None).await;
        for step in 1..=2 {
            machine.save(step).await;
            machine
                .until(|machine| machine.last_safe() == Some(step))
                .await;
        }
        machine.serve(requests);
        machine.save(3).await;
        sleep(Duration::from_secs(1)).await;
        let reported = machine.last_safe().unwrap();
        let was_cut_off = machine.storage.refused.load(Ordering::SeqCst) > 0;
        drop(machine);

        let resumed = Machine::start(&bucket, None).await.resumed_step().await;
        assert!(
            resumed >= reported,
            "after {requests} requests: {resumed} < {reported}"
        );
        if !was_cut_off {
            assert_eq!(reported, 3);
            return assert!(requests > 5);
        }
    }
}
