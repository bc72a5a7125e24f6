//! How a background context shares a bandwidth limit with its parent.

use std::sync::Arc;
use std::time::Duration;

use ckptsync_sync::{Engine, TransferContext};
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::fake_storage::{FakeStorage, key};

const MIB: u64 = 1 << 20;
/// Transfers go one at a time at the first rate, and in parallel at the second.
const RATES: [u64; 2] = [MIB, 4 * MIB];

struct Network {
    storage: Arc<FakeStorage>,
    context: TransferContext,
    foreground: Engine,
    background: Engine,
    start: Instant,
}

impl Network {
    /// Its time-out is shorter than any of the waits in these tests, and a background request is
    /// given up after a few of them.
    fn new(rate: u64) -> Self {
        let storage = Arc::new(FakeStorage::default());
        let context = TransferContext::new(Duration::from_millis(500));
        context.set_bwlimit(Some(rate));
        let background = context.for_background();
        background.retry_briefly();
        Self {
            foreground: storage.engine(&context),
            background: storage.engine(&background),
            storage,
            context,
            start: Instant::now(),
        }
    }

    /// After `delay` seconds, uploads `count` objects of 8 MiB. Returns the second when it ended.
    async fn upload(&self, engine: &Engine, delay: f64, count: u64) -> f64 {
        sleep(Duration::from_secs_f64(delay)).await;
        let upload = async |_| {
            let buffer = engine.buffer(8 * MIB as usize).await.unwrap();
            engine.put_buffer(&key("object"), buffer).await.unwrap();
        };
        join_all((0..count).map(upload)).await;
        self.start.elapsed().as_secs_f64()
    }

    /// Checks that `total` bytes arrived, so none were sent twice, and never ahead of the limit.
    fn assert_within(&self, rate: u64, total: u64) {
        let mut sent = 0;
        for (time, length) in self.storage.chunks.lock().iter() {
            sent += *length as u64;
            let seconds = (*time - self.start).as_secs_f64();
            assert!(
                sent as f64 <= (seconds + 0.05) * rate as f64,
                "{sent} after {seconds} s"
            );
        }
        assert_eq!(sent, total);
    }
}

#[tokio::test(start_paused = true)]
async fn a_background_upload_waits_for_the_foreground_and_then_gets_the_whole_rate() {
    for rate in RATES {
        let (network, object_time) = (Network::new(rate), (8 * MIB / rate) as f64);
        let (foreground, background) = tokio::join!(
            network.upload(&network.foreground, 0.0, 8),
            network.upload(&network.background, 0.1, 2),
        );
        assert!(foreground < 8.0 * object_time + 0.1, "{foreground}");
        assert!(background < 10.0 * object_time + 0.1, "{background}");
        network.assert_within(rate, 80 * MIB);
    }
}

#[tokio::test(start_paused = true)]
async fn a_background_upload_that_has_begun_leaves_the_foreground_most_of_the_rate() {
    for rate in RATES {
        let (network, object_time) = (Network::new(rate), (8 * MIB / rate) as f64);
        let (foreground, background) = tokio::join!(
            network.upload(&network.foreground, 0.1, 2),
            network.upload(&network.background, 0.0, 2),
        );
        assert!(foreground < 0.1 + 2.0 * object_time * 1.15, "{foreground}");
        assert!(background < 4.0 * object_time * 1.15, "{background}");
        network.assert_within(rate, 32 * MIB);
    }
}

#[tokio::test(start_paused = true)]
async fn lifting_the_limit_releases_a_waiting_background_upload() {
    let network = Network::new(1000);
    let lift = async {
        sleep(Duration::from_secs(5)).await;
        network.context.set_bwlimit(None);
    };
    let (foreground, background, ()) = tokio::join!(
        network.upload(&network.foreground, 0.0, 1),
        network.upload(&network.background, 0.1, 1),
        lift,
    );
    // The foreground still has to finish the wait for its first chunk.
    assert!(
        (5.0..5.1).contains(&background) && foreground > 5.1,
        "{background}"
    );
}
