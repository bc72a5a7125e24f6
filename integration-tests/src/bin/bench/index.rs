//! The memory that the packed layout needs for a checkpoint of 100 GB.
//!
//! That memory grows with the number of chunks, and not with their size. So this runs the real
//! code on the same number of chunks, each 128 times smaller. Packs and all buffers keep their usual
//! sizes.

use std::env;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use ckptsync_core::{Backend, Location, Result};
use ckptsync_fs::FsStorage;
use ckptsync_pack::Geometry;
use ckptsync_store::retention::Policy;
use ckptsync_store::{Draft, Layout, Selection, Store};
use ckptsync_sync::TransferContext;
use ckptsync_tree::WorkDir;
use clap::ValueEnum;
use integration_tests::{Machine, digests};

use crate::measure::sample;
use crate::medium::Medium;
use crate::report::{Report, Target};
use crate::workload::Checkpoint;

const BYTES: u64 = 100_000_000_000;
const SCALE: usize = 128;
const KEEP: NonZeroUsize = NonZeroUsize::new(2).unwrap();

/// What a child process does, so that its peak memory can be measured.
#[derive(Clone, Copy, ValueEnum)]
pub enum Step {
    Save,
    Restore,
}

pub fn memory(report: &mut Report) {
    let machine = Machine::new();
    let peak_of = |step| {
        let mut command = machine.command(env::current_exe().expect("our own path"));
        command.args(["--index-step", step]);
        let sample = sample(command);
        eprintln!("{step}: {sample}");
        sample.peak_mib
    };
    let (mut peaks, mut last) = (Vec::new(), None);
    for (seed, what) in (0..).zip(["First save", "Second save", "Third save and prune"]) {
        let checkpoint = Checkpoint::seeded(seed, 1, BYTES / SCALE as u64, Medium::Disk);
        peaks.push((
            what,
            checkpoint.with_source_on(&machine, || peak_of("save")),
        ));
        last = Some(checkpoint.digests);
    }
    peaks.push(("Restore", peak_of("restore")));
    let restored = digests(&machine.path("out/checkpoint-1"));
    assert!(Some(restored) == last, "the wrong bytes were restored");

    report.text(format!(
        "Each checkpoint has as many chunks as one of 100 GB, but each chunk is {SCALE} times \
         smaller than usual. The checkpoints share no bytes, and {KEEP} are kept."
    ));
    report.figures(peaks.into_iter().map(|(what, measured)| Target {
        what: format!("{what}: peak MiB"),
        measured,
        at_most: 400.0,
    }));
}

impl Step {
    /// Works on `checkpoint-1`, `store` and `out` in the current folder.
    #[tokio::main]
    pub async fn run(self) -> Result<()> {
        let root = env::current_dir().expect("a current folder").join("store");
        let backend = Backend::Storage(Arc::new(FsStorage::new(&root)));
        let usual = Geometry::default();
        let store = Store::new(Location::local(&root)?, backend, TransferContext::default())
            .with_layout(Layout::Packed)?
            .with_geometry(Geometry {
                chunk: usual.chunk / SCALE,
                ..usual
            });
        match self {
            Self::Save => {
                let draft = Draft::of_path(Path::new("checkpoint-1"))?;
                store.save(&draft).await?;
                store.prune(&keep_two()).await.map(drop)
            }
            Self::Restore => {
                let work = WorkDir::open(Path::new("out"), None)?;
                store.restore(&Selection::Newest, &work).await.map(drop)
            }
        }
    }
}

fn keep_two() -> Policy {
    Policy {
        keep: Some(KEEP),
        ..Policy::default()
    }
}
