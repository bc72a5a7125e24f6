use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ckptsync::SyncStatus::{NotDue, NothingToDo, Queued, Started};
use ckptsync::{Error, ErrorKind, NodeSyncer, SyncConfig, SyncMethod, Syncer, Syncers};
use tempfile::TempDir;
use tokio::time::{Instant, advance, sleep};

const SYNC_TIME: Duration = Duration::from_secs(10);

/// A local folder with one file, and a sync closure that takes [`SYNC_TIME`] and records its calls.
struct Fixture {
    folder: TempDir,
    calls: Arc<Mutex<Vec<String>>>,
    failures_to_come: Arc<Mutex<u32>>,
}

impl Fixture {
    fn new() -> Self {
        let fixture = Self {
            folder: tempfile::tempdir().unwrap(),
            calls: Arc::default(),
            failures_to_come: Arc::default(),
        };
        fs::create_dir(fixture.local()).unwrap();
        fs::write(fixture.local().join("result"), "1").unwrap();
        fixture
    }

    fn local(&self) -> PathBuf {
        self.folder.path().join("local")
    }

    fn config(&self) -> SyncConfig {
        let (calls, failures) = (self.calls.clone(), self.failures_to_come.clone());
        let method = SyncMethod::closure(move |source, target| {
            let (calls, failures) = (calls.clone(), failures.clone());
            async move {
                sleep(SYNC_TIME).await;
                calls.lock().unwrap().push(match source.as_local() {
                    Some(_) => format!("to {target}"),
                    None => format!("from {source}"),
                });
                let mut failures = failures.lock().unwrap();
                if *failures == 0 {
                    return Ok(());
                }
                *failures -= 1;
                Err(Error::new(ErrorKind::Denied, "refused").with_hint("ask"))
            }
        });
        SyncConfig::default()
            .with_upload_dir("x://b".parse().unwrap())
            .with_cloud_sync_period(Duration::from_secs(300))
            .with_ssh_user("me")
            .with_sync_to_cloud(method.clone())
            .with_sync_to_driver(method)
    }

    async fn cloud(&self, config: SyncConfig) -> Syncer {
        let syncers = Syncers::new(config).unwrap();
        syncers.cloud(self.local(), "").await.unwrap()
    }

    async fn node(&self, config: SyncConfig) -> NodeSyncer {
        let syncers = Syncers::new(config).unwrap();
        syncers.node(self.local(), "/dir/").await.unwrap()
    }

    fn fail(&self, times: u32) {
        *self.failures_to_come.lock().unwrap() = times;
    }

    fn calls(&self) -> Vec<String> {
        self.calls.lock().unwrap().clone()
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_call_syncs_and_later_ones_once_a_period_in_each_direction() {
    let fixture = Fixture::new();
    let syncer = fixture.cloud(fixture.config()).await;
    assert_eq!(syncer.sync_up_if_needed(), Started);
    sleep(Duration::from_secs(299)).await;
    assert_eq!(syncer.sync_up_if_needed(), NotDue);
    assert_eq!(syncer.sync_down_if_needed(), Started);
    advance(Duration::from_secs(1)).await;
    assert_eq!(syncer.sync_up_if_needed(), Queued);
    assert_eq!(syncer.sync_down_if_needed(), NotDue);
    syncer.wait().await.unwrap();
    assert_eq!(fixture.calls(), ["to x://b", "from x://b", "to x://b"]);

    syncer.reset();
    assert_eq!(syncer.sync_up_if_needed(), Started);
    assert_eq!(syncer.sync_down_if_needed(), Queued);
}

#[tokio::test(start_paused = true)]
async fn a_node_has_its_own_period_of_five_minutes_unless_it_is_set() {
    let fixture = Fixture::new();
    let default = fixture.config().with_cloud_sync_period(Duration::ZERO);
    let set = fixture
        .config()
        .with_node_sync_period(Duration::from_secs(40));
    for (config, period) in [(default, 300), (set, 40)] {
        let node = fixture.node(config).await;
        node.set_worker("w1").await.unwrap();
        assert_eq!(node.sync_down_if_needed(), Started);
        sleep(Duration::from_secs(period - 1)).await;
        assert_eq!(node.sync_down_if_needed(), NotDue);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(node.sync_down_if_needed(), Started);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_starts_nothing_does_not_begin_a_period() {
    let fixture = Fixture::new();
    let node = fixture.node(fixture.config()).await;
    assert_eq!(node.sync_down_if_needed(), NothingToDo);
    node.set_worker("w1").await.unwrap();
    assert_eq!(node.sync_down_if_needed(), Started);

    fs::remove_file(fixture.local().join("result")).unwrap();
    let cloud = fixture.cloud(fixture.config()).await;
    assert_eq!(cloud.sync_up_if_needed(), NothingToDo);
    fs::write(fixture.local().join("result"), "2").unwrap();
    assert_eq!(cloud.sync_up_if_needed(), Started);
}

#[tokio::test(start_paused = true)]
async fn equal_syncs_requested_during_another_are_merged_and_run_after_it() {
    let fixture = Fixture::new();
    let (syncer, start) = (fixture.cloud(fixture.config()).await, Instant::now());
    assert_eq!(syncer.sync_up(), Started);
    for _ in 0..1000 {
        assert_eq!((syncer.sync_up(), syncer.sync_down()), (Queued, Queued));
    }
    syncer.wait().await.unwrap();
    assert_eq!(fixture.calls(), ["to x://b", "to x://b", "from x://b"]);
    assert_eq!(start.elapsed(), SYNC_TIME * 3);
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_kept_for_wait_despite_later_syncs_and_a_reset() {
    let fixture = Fixture::new();
    let syncer = fixture.cloud(fixture.config()).await;
    fixture.fail(2);
    for _ in 0..3 {
        assert_eq!(syncer.sync_up(), Started);
        sleep(SYNC_TIME * 2).await;
    }
    syncer.reset();
    let error = syncer.wait().await.unwrap_err();
    assert_eq!(error.to_string(), "2 syncs failed, the first: refused");
    assert_eq!(error.kind(), ErrorKind::Denied);
    syncer.wait().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn everyone_who_waits_for_a_sync_learns_that_it_failed() {
    let fixture = Fixture::new();
    let syncer = fixture.cloud(fixture.config()).await;
    fixture.fail(1);
    syncer.sync_up();
    let (one, other) = tokio::join!(syncer.wait(), syncer.wait());
    for error in [one.unwrap_err(), other.unwrap_err()] {
        assert_eq!(error.to_string(), "refused");
        assert_eq!(error.hint(), Some("ask"));
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_stops_only_the_syncs_that_were_already_requested() {
    let fixture = Fixture::new();
    let syncer = fixture.cloud(fixture.config()).await;
    syncer.sync_down();
    syncer.sync_up();
    let cancel = async {
        sleep(SYNC_TIME / 2).await;
        syncer.cancel();
        syncer.sync_up();
        syncer.wait().await
    };
    let (earlier, later) = tokio::join!(syncer.wait(), cancel);
    assert_eq!(earlier.unwrap_err().kind(), ErrorKind::Cancelled);
    later.unwrap();
    assert_eq!(fixture.calls(), ["to x://b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_download_may_follow_a_cancelled_one_at_once() {
    let fixture = Fixture::new();
    let remote = fixture.folder.path().join("remote");
    let config = SyncConfig::default().with_upload_dir(remote.to_str().unwrap().parse().unwrap());
    for number in 0..8 {
        fs::write(
            fixture.local().join(number.to_string()),
            vec![number; 1 << 20],
        )
        .unwrap();
    }
    let syncer = fixture.cloud(config).await;
    syncer.sync_up();
    syncer.wait().await.unwrap();
    for delay in 0..20 {
        fs::remove_dir_all(fixture.local()).unwrap();
        syncer.sync_down();
        sleep(Duration::from_millis(delay)).await;
        syncer.cancel();
        syncer.sync_down();
        syncer.wait().await.unwrap();
        assert_eq!(
            fs::read(fixture.local().join("7")).unwrap(),
            vec![7; 1 << 20]
        );
    }
}

#[tokio::test]
async fn two_syncers_can_download_into_one_folder_at_the_same_time() {
    let fixture = Fixture::new();
    let remote = fixture.folder.path().join("remote");
    let config = SyncConfig::default().with_upload_dir(remote.to_str().unwrap().parse().unwrap());
    let syncers = Syncers::new(config).unwrap();
    for name in ["a", "b"] {
        fs::create_dir_all(remote.join(name)).unwrap();
        fs::write(remote.join(name).join(name), name).unwrap();
        syncers
            .cloud(fixture.local(), name)
            .await
            .unwrap()
            .sync_down();
    }
    syncers.wait().await.unwrap();
    for name in ["a", "b"] {
        assert_eq!(
            fs::read_to_string(fixture.local().join(name)).unwrap(),
            name
        );
    }
}

#[tokio::test]
async fn a_closure_that_panics_is_a_failure_and_blocks_nothing() {
    let fixture = Fixture::new();
    let method = SyncMethod::closure(|source, _| async move {
        assert!(source.as_local().is_some(), "it can only send");
        Ok(())
    });
    let syncer = fixture
        .cloud(fixture.config().with_sync_to_cloud(method))
        .await;
    syncer.sync_down();
    let error = syncer.wait().await.unwrap_err();
    assert!(error.to_string().contains("panicked"), "{error}");
    assert_eq!(syncer.sync_up(), Started);
    syncer.wait().await.unwrap();
}

#[tokio::test]
async fn without_a_remote_a_folder_or_a_method_a_sync_says_that_it_does_nothing() {
    let fixture = Fixture::new();
    let off = fixture.config().with_sync_to_cloud(SyncMethod::off());
    let syncers = Syncers::new(fixture.config()).unwrap();
    for syncer in [
        fixture.cloud(SyncConfig::default()).await,
        fixture
            .cloud(SyncConfig::parse("upload_dir = ''").unwrap())
            .await,
        fixture.cloud(off).await,
        syncers.cloud("", "run").await.unwrap(),
    ] {
        assert_eq!([syncer.sync_up(), syncer.sync_down()], [NothingToDo; 2]);
        syncer.wait().await.unwrap();
    }
    let off = fixture.config().with_sync_to_driver(SyncMethod::off());
    for node in [
        fixture.node(off).await,
        syncers.node(fixture.local(), "").await.unwrap(),
    ] {
        node.set_worker("w1").await.unwrap();
        assert_eq!([node.sync_up(), node.sync_down()], [NothingToDo; 2]);
    }
    assert!(fixture.calls().is_empty());
}

#[tokio::test]
async fn a_worker_that_is_unknown_or_this_machine_is_not_synced_with() {
    let fixture = Fixture::new();
    let node = fixture.node(fixture.config()).await;
    let own_name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    for worker in ["LocalHost", "you@127.0.0.1", "[::1]", own_name.trim(), ""] {
        node.set_worker("w1").await.unwrap();
        node.set_worker(worker).await.unwrap();
        assert_eq!(node.sync_up(), NothingToDo, "{worker}");
        assert_eq!(node.checkpoint_reported().await.unwrap(), NothingToDo);
        node.wait().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_is_a_host_with_or_without_a_user_and_nothing_else() {
    let fixture = Fixture::new();
    let config = fixture.config().with_sync_to_this_machine(true);
    let node = fixture.node(config).await;
    node.set_worker("you@w1").await.unwrap();
    for bad in ["-x", "w1:22", "a b", "w1/x", "@w1", "me:secret@w1", "$(w)"] {
        let error = node.set_worker(bad).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{bad}");
        assert!(!error.to_string().contains("secret"));
    }
    node.checkpoint_reported().await.unwrap();
    node.set_worker("::1").await.unwrap();
    node.checkpoint_reported().await.unwrap();
    assert_eq!(fixture.calls(), ["from you@w1:/dir", "from me@[::1]:/dir"]);
}

#[tokio::test(start_paused = true)]
async fn changing_workers_finishes_the_pull_from_the_old_one_and_then_pushes_to_the_new_one() {
    let fixture = Fixture::new();
    let node = fixture.node(fixture.config()).await;
    node.set_worker("w1").await.unwrap();
    node.sync_down();
    assert_eq!(node.sync_up_to_new_location("w2").await.unwrap(), Queued);
    let again = node.sync_up_to_new_location("me@w2").await;
    assert_eq!(again.unwrap(), NothingToDo);
    assert_eq!(node.sync_down_if_needed(), Queued);
    node.wait().await.unwrap();
    let expected = ["from me@w1:/dir", "to me@w2:/dir", "from me@w2:/dir"];
    assert_eq!(fixture.calls(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_reported_checkpoint_gets_a_pull_and_a_result_of_its_own() {
    let fixture = Fixture::new();
    let node = fixture.node(fixture.config()).await;
    node.set_worker("w1").await.unwrap();
    fixture.fail(1);
    node.sync_down();
    node.checkpoint_reported().await.unwrap();
    assert_eq!(fixture.calls().len(), 2);
    assert_eq!(node.wait().await.unwrap_err().to_string(), "refused");

    fixture.fail(1);
    let error = node.checkpoint_reported().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied);
    node.wait().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn without_sync_on_checkpoint_a_checkpoint_is_pulled_in_the_next_period() {
    let fixture = Fixture::new();
    let node = fixture
        .node(fixture.config().with_sync_on_checkpoint(false))
        .await;
    node.set_worker("w1").await.unwrap();
    assert_eq!(node.checkpoint_reported().await.unwrap(), Started);
    assert!(fixture.calls().is_empty());
    sleep(Duration::from_secs(299)).await;
    assert_eq!(node.checkpoint_reported().await.unwrap(), NotDue);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(node.checkpoint_reported().await.unwrap(), Started);
}

#[tokio::test(start_paused = true)]
async fn a_set_has_one_syncer_for_each_pair_and_waits_for_all_despite_a_failure() {
    let fixture = Fixture::new();
    let syncers = Syncers::new(fixture.config()).unwrap();
    for (local, below, status) in [
        (fixture.local(), "a", Started),
        (fixture.local().join("."), "a/", NotDue),
        (fixture.local(), "b", Started),
    ] {
        let syncer = syncers.cloud(local, below).await.unwrap();
        assert_eq!(syncer.sync_up_if_needed(), status);
    }
    let node = syncers.node(fixture.local(), "dir/").await.unwrap();
    node.set_worker("w1").await.unwrap();
    let same = syncers.node(fixture.local(), "dir").await.unwrap();
    assert_eq!((node.sync_up(), same.sync_down()), (Started, Queued));
    fixture.fail(1);
    assert_eq!(syncers.wait().await.unwrap_err().to_string(), "refused");
    assert_eq!(fixture.calls().len(), 4);
    syncers.wait().await.unwrap();
}

#[tokio::test]
async fn by_default_a_folder_makes_the_round_trip_through_the_registrys_backend() {
    let fixture = Fixture::new();
    let path = fixture.folder.path().join("bucket").display().to_string();
    for (uri, back) in [
        ("memory://syncer-round-trip", "one"),
        (path.as_str(), "other"),
    ] {
        let config = SyncConfig::default().with_upload_dir(uri.parse().unwrap());
        let (syncers, back) = (
            Syncers::new(config).unwrap(),
            fixture.folder.path().join(back),
        );
        syncers
            .cloud(fixture.local(), "run")
            .await
            .unwrap()
            .sync_up();
        syncers.wait().await.unwrap();
        syncers.cloud(&back, "run").await.unwrap().sync_down();
        syncers.wait().await.unwrap();
        assert_eq!(fs::read_to_string(back.join("result")).unwrap(), "1");
    }
}

#[tokio::test]
async fn a_remote_that_is_empty_unknown_or_inside_the_folder_is_an_error() {
    let fixture = Fixture::new();
    let to = |uri: &str| SyncConfig::default().with_upload_dir(uri.parse().unwrap());
    let syncer = fixture.cloud(to("memory://b")).await;
    syncer.sync_down();
    assert_eq!(syncer.wait().await.unwrap_err().kind(), ErrorKind::NotFound);
    let inside = fixture.local().join("backup").display().to_string();
    for (uri, below) in [("nope://b", ""), (&inside, ""), ("memory://b/x", "../y")] {
        let syncers = Syncers::new(to(uri)).unwrap();
        let error = syncers.cloud(fixture.local(), below).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{uri}");
    }
}

#[cfg(feature = "command")]
mod templates {
    use ckptsync::CommandConfig;

    use super::*;

    async fn with_method(fixture: &Fixture, method: SyncMethod, timeout: u64) -> Syncer {
        let remote = fixture.folder.path().join("it's a $HOME {x}");
        let config = SyncConfig::default()
            .with_upload_dir(remote.to_str().unwrap().parse().unwrap())
            .with_timeout(Duration::from_secs(timeout))
            .with_sync_to_cloud(method);
        fixture.cloud(config).await
    }

    #[test]
    fn a_template_that_lacks_a_placeholder_is_refused_when_it_is_made() {
        let error = SyncMethod::template("cp {source} there").unwrap_err();
        assert!(error.to_string().contains("lacks {target}"), "{error}");
        let copy = "cp {source} {target}";
        let error = SyncMethod::backend(CommandConfig::new(copy, copy).with_delete("rm it"));
        assert!(error.unwrap_err().to_string().contains("delete template"));
    }

    #[tokio::test]
    async fn paths_are_not_expanded_and_a_command_with_much_output_is_logged_in_full() {
        let fixture = Fixture::new();
        let copy = "head -c 1000000 /dev/zero >&2; cp -a {source}/. {target}";
        let log = fixture.folder.path().join("log");
        let method = SyncMethod::backend(CommandConfig::new(copy, copy).with_log(&log));
        let syncer = with_method(&fixture, method.unwrap(), 600).await;
        syncer.sync_up();
        syncer.wait().await.unwrap();
        assert!(
            fixture
                .folder
                .path()
                .join("it's a $HOME {x}/result")
                .exists()
        );
        assert!(fs::metadata(log).unwrap().len() >= 1_000_000);
    }

    #[tokio::test]
    async fn a_failure_gives_the_command_its_status_and_its_stderr() {
        let fixture = Fixture::new();
        let method = SyncMethod::template(": {source} {target}; echo $((6 * 7))x >&2; exit 3");
        let syncer = with_method(&fixture, method.unwrap(), 600).await;
        syncer.sync_up();
        let error = syncer.wait().await.unwrap_err().to_string();
        for part in ["exit 3`", "status 3", "42x"] {
            assert!(error.contains(part), "{error}");
        }
    }

    #[tokio::test]
    async fn a_hung_command_is_timed_out() {
        let fixture = Fixture::new();
        let method = SyncMethod::template(": {source} {target}; sleep 600").unwrap();
        let syncer = with_method(&fixture, method, 1).await;
        syncer.sync_up();
        let error = syncer.wait().await.unwrap_err();
        assert!(error.to_string().contains("no progress"), "{error}");
    }

    #[tokio::test]
    async fn a_worker_is_given_as_user_at_host_with_slashes_and_a_missing_program_is_named() {
        let fixture = Fixture::new();
        let recorded = fixture.folder.path().join("recorded");
        let echo = format!("echo '{{source}}' {{target}} > {}", recorded.display());
        let using = |template: &str| {
            SyncConfig::default().with_sync_to_driver(SyncMethod::template(template).unwrap())
        };
        let node = fixture.node(using(&echo)).await;
        let error = node.set_worker("w1").await.unwrap_err();
        assert!(error.hint().unwrap().contains("ssh_user"));
        node.set_worker("me@w1").await.unwrap();
        node.checkpoint_reported().await.unwrap();
        let expected = format!("me@w1:/dir/ {}/\n", fixture.local().display());
        assert_eq!(fs::read_to_string(recorded).unwrap(), expected);

        let node = fixture.node(using("no-such-tool {source} {target}")).await;
        let error = node.set_worker("me@w1").await.unwrap_err();
        assert!(error.to_string().contains("no-such-tool"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_returns_cancelled_by_itself_is_a_failure() {
    let fixture = Fixture::new();
    let method =
        SyncMethod::closure(|_, _| async { Err(Error::new(ErrorKind::Cancelled, "mine")) });
    let syncer = fixture
        .cloud(fixture.config().with_sync_to_cloud(method))
        .await;
    syncer.sync_up();
    sleep(SYNC_TIME).await;
    assert_eq!(syncer.wait().await.unwrap_err().to_string(), "mine");
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_a_failed_download_left_empty_is_not_sent() {
    let fixture = Fixture::new();
    fs::remove_dir_all(fixture.local()).unwrap();
    let syncer = fixture.cloud(fixture.config()).await;
    fixture.fail(1);
    assert_eq!((syncer.sync_down(), syncer.sync_up()), (Started, Queued));
    syncer.wait().await.unwrap_err();
    assert_eq!(fixture.calls(), ["from x://b"]);
}
