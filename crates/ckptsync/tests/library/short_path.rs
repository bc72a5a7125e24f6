use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use ckptsync::{Cancellation, ErrorKind, Retention, Selection, Store};
use tempfile::TempDir;

async fn store_in(folder: &TempDir) -> Store {
    Store::open(folder.path().join("store").to_str().unwrap())
        .await
        .unwrap()
}

fn checkpoint(folder: &TempDir, name: &str, size: usize) -> PathBuf {
    let path = folder.path().join(name);
    fs::create_dir_all(&path).unwrap();
    fs::write(path.join("weights"), vec![1; size]).unwrap();
    fs::write(path.join("state"), name).unwrap();
    path
}

/// Drops `work` after `polls` polls, and returns whether it had ended by then.
async fn ends_within<T>(polls: usize, work: impl IntoFuture<Output = ckptsync::Result<T>>) -> bool {
    let (mut work, mut left) = (Box::pin(work.into_future()), polls);
    std::future::poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(result) => Poll::Ready(result.map(|_| true).unwrap()),
        Poll::Pending if left == 0 => Poll::Ready(false),
        Poll::Pending => {
            left -= 1;
            Poll::Pending
        }
    })
    .await
}

#[tokio::test]
async fn the_best_checkpoint_is_kept_and_restored() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_in(&folder).await;
    for (name, loss) in [("step-1", 0.5), ("step-2", 0.1), ("step-3", 0.7)] {
        store
            .save(checkpoint(&folder, name, 10))
            .metric("loss", loss)
            .await
            .unwrap();
    }
    let score = || "min-loss".parse().unwrap();
    store
        .prune(&Retention::keep(1).unwrap().best(score()))
        .await
        .unwrap();
    let steps: Vec<_> = store
        .list()
        .await
        .unwrap()
        .iter()
        .map(|listed| listed.step)
        .collect();
    assert_eq!(steps, [Some(2), Some(3)]);

    let restore = store
        .restore(folder.path().join("out"))
        .select(Selection::Best(score()));
    let path = tokio::spawn(restore.into_future())
        .await
        .unwrap()
        .unwrap()
        .unwrap()
        .path;
    assert_eq!(fs::read(path.join("state")).unwrap(), b"step-2");
    assert_eq!(Retention::keep(0).unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test(flavor = "multi_thread")]
async fn progress_rises_from_zero_to_the_total() {
    let folder = tempfile::tempdir().unwrap();
    let events = Arc::new(Mutex::new(Vec::new()));
    let seen = events.clone();
    let store = store_in(&folder)
        .await
        .with_progress(move |now| seen.lock().unwrap().push((now.done, now.total)));
    let check = || {
        let (events, total) = (std::mem::take(&mut *events.lock().unwrap()), 20_000_006);
        assert!(events.len() > 3 && events.is_sorted(), "{events:?}");
        assert_eq!(
            [events[0], *events.last().unwrap()],
            [(0, total), (total, total)]
        );
    };

    let saved = store
        .save(checkpoint(&folder, "step-1", 20_000_000))
        .await
        .unwrap();
    check();
    store.restore(folder.path().join("out")).await.unwrap();
    check();
    store.verify(&saved).await.unwrap();
    check();
}

#[tokio::test]
async fn a_cancelled_save_fails_as_cancelled_and_commits_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (store, cancellation) = (store_in(&folder).await, Cancellation::new());
    let cancelling = store
        .clone()
        .with_cancellation(cancellation.clone())
        .with_progress(move |now| {
            if now.done > 0 {
                cancellation.cancel();
            }
        });
    let error = cancelling
        .save(checkpoint(&folder, "step-1", 10))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    assert!(store.list().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_future_dropped_at_any_point_leaves_the_store_intact() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open("memory://drops").await.unwrap();
    let (path, keep_one) = (
        checkpoint(&folder, "step-1", 10),
        Retention::keep(1).unwrap(),
    );
    for polls in 0.. {
        store.save(&path).await.unwrap();
        let out = folder.path().join(format!("out-{polls}"));
        let ended = [
            ends_within(polls, store.save(&path)).await,
            ends_within(polls, store.prune(&keep_one)).await,
            ends_within(polls, store.restore(&out)).await,
        ];
        let listed = store.list().await.unwrap();
        assert!(!listed.is_empty());
        for checkpoint in &listed {
            store.verify(checkpoint).await.unwrap();
        }
        if out.join("step-1").exists() {
            assert_eq!(fs::read(out.join("step-1/weights")).unwrap(), [1; 10]);
        }
        if ended == [true; 3] {
            break;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_restore_can_be_retried_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_in(&folder).await;
    store
        .save(checkpoint(&folder, "step-1", 100_000))
        .await
        .unwrap();
    for polls in 0.. {
        let out = folder.path().join(format!("out-{polls}"));
        let has_ended = ends_within(polls, store.restore(&out)).await;
        let path = store.restore(&out).await.unwrap().unwrap().path;
        assert!(fs::read(path.join("weights")).unwrap() == [1; 100_000]);
        if has_ended {
            break;
        }
    }
}

#[tokio::test]
async fn a_limit_of_zero_is_refused() {
    for (builder, setting) in [
        (Store::builder().timeout(Duration::ZERO), "timeout"),
        (Store::builder().bwlimit(0), "bwlimit"),
    ] {
        let error = builder
            .open(&"memory://b".parse().unwrap())
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(setting), "{error}");
    }
}
