//! Many nodes in one process, each running all of `ckptsync watch` on its own folder.

mod bucket;

use std::collections::HashMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use ckptsync_core::{Backend, Location};
use ckptsync_runner::{Nodes, Options};
use ckptsync_store::Store;
use ckptsync_store::retention::Policy;
use ckptsync_sync::TransferContext;
use integration_tests::{Run, wait_until};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::measure::Series;
use crate::namespace;
use crate::report::{Report, Target};
use bucket::{Bucket, Connection, Request, Verb};

const COUNTS: [u32; 3] = [8, 64, 512];
/// The first `KEEP` saves are not measured, so that every measured commit is followed by a prune.
const KEEP: usize = 2;
const SAVES: usize = 3;
const IDLE_WINDOW: Duration = Duration::from_secs(10);
/// Time for the prune to end, and for the nodes to return to their idle polling rate.
const SETTLE_TIME: Duration = Duration::from_secs(3);

struct Cluster {
    runtime: Runtime,
    bucket: Arc<Mutex<Bucket>>,
    disks: TempDir,
    count: u32,
}

#[derive(Serialize, Deserialize)]
struct Figures {
    count: u32,
    /// The requests a second that the busiest node makes while nothing is saved.
    idle: f64,
    saves: Vec<Save>,
}

#[derive(Serialize, Deserialize)]
struct Save {
    reads: f64,
    writes: f64,
    /// The most reads, and the most writes, in any one second.
    peaks: [f64; 2],
    seconds_after_stored: f64,
    seconds_after_written: f64,
}

pub fn scale(report: &mut Report) {
    let all = COUNTS.map(measure);
    let header = [
        "Nodes",
        "Idle: busiest node's requests a second",
        "Reads per checkpoint",
        "Writes and deletes per checkpoint",
        "Busiest second: reads, writes",
        "Last part stored to commit, s",
        "Last part written to commit, s",
    ];
    report.table(header, all.iter().map(Figures::row));
    let worst = |of: fn(&Figures) -> f64| all.iter().map(of).collect::<Series>().max();
    let slowest = worst(|it| it.series(|save| save.seconds_after_stored).max());
    report.text(format!(
        "The slowest commit came {slowest:.3} s after its last part was stored."
    ));
    let target = |what: &str, measured, at_most| Target {
        what: what.to_owned(),
        measured,
        at_most,
    };
    let [.., fewer, most] = &all;
    report.targets([
        target(
            "Requests per node and checkpoint, 512 nodes over 64",
            most.requests_per_node() / fewer.requests_per_node(),
            1.0,
        ),
        target("An idle node's requests a second", worst(|it| it.idle), 1.0),
        target(
            "From the last part stored to the commit, slowest s",
            slowest,
            3.0,
        ),
    ]);
}

impl Figures {
    fn series(&self, of: impl Fn(&Save) -> f64) -> Series {
        self.saves.iter().map(of).collect()
    }

    fn requests_per_node(&self) -> f64 {
        self.series(|save| save.reads + save.writes).median() / f64::from(self.count)
    }

    fn row(&self) -> [String; 7] {
        let peak = |index: usize| self.series(|save| save.peaks[index]).max();
        [
            self.count.to_string(),
            format!("{:.2}", self.idle),
            format!("{:.0}", self.series(|it| it.reads).median()),
            format!("{:.0}", self.series(|it| it.writes).median()),
            format!("{:.0}, {:.0}", peak(0), peak(1)),
            format!("{:.2}", self.series(|it| it.seconds_after_stored).median()),
            format!("{:.2}", self.series(|it| it.seconds_after_written).median()),
        ]
    }
}

/// Runs the nodes in a child process without `/proc`. A node searches `/proc` for open files, and
/// would otherwise find those of all the other nodes.
fn measure(count: u32) -> Figures {
    let mut child = namespace::rerun_without_proc();
    let printed = child.arg(format!("--nodes-step={count}")).succeeds().stdout;
    let figures: Figures = serde_json::from_str(&printed).expect("the child's figures");
    eprintln!("{}", figures.row().join(" | "));
    figures
}

/// The child's side of [`measure`].
pub fn step(count: u32) {
    let cluster = Cluster::start(count);
    let saves = (1..=KEEP + SAVES).map(|step| cluster.save(step));
    let saves = saves.collect::<Vec<_>>().split_off(KEEP);
    let idle = cluster.idle();
    cluster.runtime.shutdown_timeout(SETTLE_TIME);
    let figures = serde_json::to_string(&Figures { count, idle, saves });
    println!("{}", figures.expect("plain numbers"));
}

impl Cluster {
    fn start(count: u32) -> Self {
        let cluster = Self {
            runtime: Runtime::new().expect("a runtime"),
            bucket: Arc::default(),
            disks: tempfile::tempdir_in("/dev/shm").expect("a folder in memory"),
            count,
        };
        (0..count).for_each(|rank| cluster.start_node(rank));
        cluster.wait_for("board.json");
        sleep(SETTLE_TIME);
        cluster
    }

    fn start_node(&self, rank: u32) {
        let options = Options {
            dir: self.dir(rank),
            work_dir: None,
            rules: Default::default(),
            policy: Policy {
                keep: NonZeroUsize::new(KEEP),
                ..Policy::default()
            },
            every: Duration::from_secs(60),
            keep_local: None,
            start: Default::default(),
            nodes: Nodes {
                rank,
                count: self.count,
                ..Nodes::default()
            },
        };
        let (bucket, transfers) = (self.bucket.clone(), TransferContext::default());
        let backend = Backend::Storage(Arc::new(Connection { bucket, rank }));
        let location = Location::parse("memory://nodes").expect("a URI");
        let store = Store::new(location, backend, transfers.clone());
        self.runtime.spawn(async move {
            let end = ckptsync_runner::watch(options, Duration::ZERO, &store, &transfers).await;
            eprintln!("node {rank} has ended: {end:?}");
        });
    }

    fn dir(&self, rank: u32) -> PathBuf {
        self.disks.path().join(format!("{rank}/out"))
    }

    /// Writes what torch.distributed.checkpoint does, with a shard of 4 KiB on each node.
    fn save(&self, step: usize) -> Save {
        self.take_requests();
        let write = |rank, name: &str| {
            let folder = self.dir(rank).join(format!("step_{step}"));
            fs::create_dir_all(&folder).expect("a new folder");
            fs::write(folder.join(name), [step as u8; 4096]).expect("a new file");
        };
        (0..self.count).for_each(|rank| write(rank, &format!("__{rank}_0.distcp")));
        write(0, ".metadata");
        let written = Instant::now();
        let committed = self.wait_for("manifest.json");
        sleep(SETTLE_TIME);

        let requests = self.take_requests();
        let is_shard = |it: &&Request| it.verb == Verb::Put && it.key.name().ends_with(".distcp");
        let stored: Vec<_> = requests.iter().filter(is_shard).collect();
        assert_eq!(stored.len(), self.count as usize, "each shard is sent once");
        let (reads, writes): (Vec<_>, Vec<_>) =
            requests.iter().partition(|it| it.verb == Verb::Read);
        Save {
            reads: reads.len() as f64,
            writes: writes.len() as f64,
            peaks: [busiest_second(&reads), busiest_second(&writes)],
            seconds_after_stored: (committed - stored[stored.len() - 1].time).as_secs_f64(),
            seconds_after_written: (committed - written).as_secs_f64(),
        }
    }

    fn idle(&self) -> f64 {
        sleep(SETTLE_TIME);
        self.take_requests();
        sleep(IDLE_WINDOW);
        let mut by_rank: HashMap<u32, u32> = HashMap::new();
        for request in self.take_requests() {
            *by_rank.entry(request.rank).or_default() += 1;
        }
        f64::from(by_rank.into_values().max().unwrap_or(0)) / IDLE_WINDOW.as_secs_f64()
    }

    /// Waits until an object with this name is written, and returns the time of that write.
    fn wait_for(&self, name: &str) -> Instant {
        let written = || {
            let requests = &self.bucket.lock().expect("no earlier panic").requests;
            let mut puts = requests.iter().filter(|it| it.verb == Verb::Put);
            puts.find(|it| it.key.name() == name).map(|it| it.time)
        };
        wait_until(name, || written().is_some());
        written().expect("what was waited for")
    }

    fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.bucket.lock().expect("no earlier panic").requests)
    }
}

/// The most requests in any one second. `requests` must be sorted by time.
fn busiest_second(requests: &[&Request]) -> f64 {
    let from = |(index, first): (usize, &&Request)| {
        requests[index..].partition_point(|it| it.time < first.time + Duration::from_secs(1))
    };
    requests.iter().enumerate().map(from).max().unwrap_or(0) as f64
}
