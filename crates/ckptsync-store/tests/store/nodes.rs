//! Two nodes on a backend whose deletes do not work, or that panics.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ckptsync_core::Result;
use ckptsync_store::nodes::{
    CheckpointLabel, HeldFiles, Member, NodeConfig, OfferSource, Outcome, Ticket,
};
use ckptsync_store::{Draft, Writer};
use futures::FutureExt;
use tokio::time::{Instant, sleep};

use crate::fixture::Fixture;
use crate::memory_backend::{Fault, Kind, MemoryBackend, Request};

async fn two_nodes(fixture: &Fixture, backend: &Arc<MemoryBackend>) -> (Writer, Member) {
    let config = |rank| NodeConfig {
        rank,
        count: 2,
        join_timeout: Duration::from_secs(20),
        silence_timeout: Duration::from_secs(20),
    };
    let mut writer = fixture.claim(backend.store(Kind::Plain)).await;
    let store = backend.store(Kind::Plain);
    let joined = tokio::try_join!(
        writer.wait_for_nodes(config(0), "zero", 0),
        store.join(config(1), "one", |_| false)
    );
    let ((), member) = joined.unwrap();
    writer.coordinator().unwrap().start(None);
    (writer, member)
}

/// Node 1's disk, with one shard of each checkpoint.
struct Shards(Fixture);

#[async_trait]
impl OfferSource for Shards {
    async fn offer(&self, _: Ticket, label: &CheckpointLabel) -> Result<Option<HeldFiles>> {
        self.0.write(&format!("src/{}/shard", label.name), "shard");
        Ok(Some(HeldFiles {
            draft: Draft::of_path(&self.0.path("src").join(&label.name))?,
            is_rewritable: false,
            guard: Box::new(()),
        }))
    }

    fn update_progress(&self, _: &[CheckpointLabel], _: &[Outcome]) {}

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn deletes_that_hang_delay_neither_a_round_nor_the_shutdown() {
    let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
    backend.set_rule(|request, key| match request {
        Request::Delete => Some(Fault::Hangs),
        Request::Write if key.ends_with("step-1/shard") => Some(Fault::IsRefused),
        _ => None,
    });
    let (writer, member) = two_nodes(&fixture, &backend).await;
    let coordinator = writer.coordinator().unwrap();
    let lead = async {
        let (mut slot, draft) = (writer.reserve(), fixture.draft(1));
        writer.commit(&mut slot, &draft).await.unwrap_err();
        let id = fixture.commit(&writer, 2).await.id;
        member.report_late_files(id).await.unwrap();
        coordinator.close().await.unwrap();
        assert_eq!(coordinator.newest_with_late_files(), Some(id));
        writer.revise(id, &Draft::default(), &[]).await.unwrap();
        // The note is still in the store, and must not be acted on again.
        coordinator.close().await.unwrap();
        assert_eq!(coordinator.newest_with_late_files(), None);
        coordinator.finish(true).await;
    };
    let (shards, scratch, start) = (Shards(Fixture::new()), fixture.path(""), Instant::now());
    tokio::join!(lead, member.serve(&shards, &scratch));
    assert!(
        start.elapsed() < Duration::from_secs(20),
        "{:?}",
        start.elapsed()
    );
    assert_eq!(backend.steps().await, [2]);
}

#[tokio::test(start_paused = true)]
async fn a_background_task_that_panics_is_reported() {
    let (fixture, backend) = (Fixture::new(), MemoryBackend::new());
    let (writer, member) = two_nodes(&fixture, &backend).await;
    let coordinator = writer.coordinator().unwrap();
    // Time is paused, so this lets every task run, and those that have nothing to do end.
    sleep(Duration::from_secs(10)).await;
    assert!(coordinator.task_failure().now_or_never().is_none());
    assert!(member.task_failure().now_or_never().is_none());

    backend.set_rule(|_, key| key.ends_with("board.json").then_some(Fault::Panics));
    for error in [
        coordinator.task_failure().await,
        member.task_failure().await,
    ] {
        assert!(error.to_string().ends_with("as the test asked"), "{error}");
    }
}
