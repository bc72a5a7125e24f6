use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ckptsync::{
    Cancellation, Cluster, ErrorKind, Job, JobEnd, Result, Retention, StdStream, Store,
};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinHandle;

use crate::zips::{archive, lines_of, shell};

/// Prints its folder and its worker's process id, and waits.
const WAITING: &str = "sleep 600 & pwd; echo $!; wait";

fn start(job: Job) -> (JoinHandle<Result<JobEnd>>, UnboundedReceiver<String>) {
    let (sender, lines) = unbounded_channel();
    let job = job.on_line(move |line| drop(sender.send(line.text().into_owned())));
    (tokio::spawn(job.archive(archive(&[])).run()), lines)
}

async fn until_gone(folder: &str, process: &str) {
    let deadline = Instant::now() + Duration::from_secs(90);
    let is_alive = || {
        let stat = fs::read_to_string(format!("/proc/{process}/stat"));
        stat.is_ok_and(|stat| !stat.contains(") Z "))
    };
    while Path::new(folder).exists() || is_alive() {
        assert!(
            Instant::now() < deadline,
            "{folder} or {process} is still there"
        );
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[tokio::test]
async fn lines_come_by_stream_without_their_endings_and_need_not_be_utf8() {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let heard = Arc::clone(&lines);
    let job = shell(r"printf 'a\r\n\n1%%\r2%%\r\377\nlast'; echo oops >&2; exit 3").on_line(
        move |line| {
            let line = (
                line.stream == StdStream::Stderr,
                line.bytes.to_vec(),
                line.text().into_owned(),
            );
            heard.lock().unwrap().push(line);
        },
    );
    assert_eq!(job.run().await.unwrap().status, 3);
    let mut lines = lines.lock().unwrap();
    lines.sort_by_key(|line| line.0);
    let texts: Vec<_> = lines.iter().map(|line| line.2.as_str()).collect();
    assert_eq!(texts, ["a", "", "1%", "2%", "\u{fffd}", "last", "oops"]);
    assert_eq!((lines[4].1[0], lines[5].0, lines[6].0), (0xff, false, true));
}

#[tokio::test]
async fn a_huge_line_comes_in_bounded_pieces_of_whole_characters() {
    let pieces = Arc::new(Mutex::new(Vec::new()));
    let heard = Arc::clone(&pieces);
    let print = "import sys; sys.stdout.buffer.write(('€' * 5_000_000 + '\\n').encode())";
    let job = Job::new("python3")
        .args(["-c", print])
        .on_line(move |line| {
            assert!(line.bytes.len() <= 64 << 10 && str::from_utf8(line.bytes).is_ok());
            heard
                .lock()
                .unwrap()
                .push((line.bytes.len(), line.is_partial));
        });
    assert!(job.run().await.unwrap().success());
    let pieces = pieces.lock().unwrap();
    assert_eq!(
        pieces.iter().map(|piece| piece.0).sum::<usize>(),
        15_000_000
    );
    assert_eq!(
        pieces.iter().position(|piece| !piece.1),
        Some(pieces.len() - 1)
    );
}

#[tokio::test]
async fn a_failed_job_is_started_again_until_it_succeeds_or_the_restarts_are_used() {
    let third_time = shell("echo >> tries; test $(wc -l < tries) = 3").archive(archive(&[]));
    let end = third_time.clone().restarts(5).run().await.unwrap();
    assert_eq!((end.status, end.restarts), (0, 2));
    let end = third_time.restarts(1).run().await.unwrap();
    assert_eq!((end.status, end.restarts), (1, 1));
}

#[tokio::test]
async fn a_killed_job_leaves_neither_its_workers_nor_a_read_only_folder() {
    let script = "mkdir -p a/b; chmod 500 a; sleep 600 & pwd; echo $!; kill -9 $$";
    let (end, lines) = lines_of(shell(script).archive(archive(&[]))).await.unwrap();
    assert_eq!(end.status, 137);
    assert!(!Path::new(&lines[0]).exists());
    until_gone(&lines[0], &lines[1]).await;
}

#[tokio::test]
async fn a_cancelled_job_gets_sigterm_and_is_not_restarted() {
    let cancellation = Cancellation::new();
    let job = shell(&format!("trap 'echo saved; exit 1' TERM; {WAITING}")).restarts(3);
    let (job, mut lines) = start(job.cancellation(cancellation.clone()));
    let (folder, worker) = (lines.recv().await.unwrap(), lines.recv().await.unwrap());
    cancellation.cancel();
    assert_eq!(job.await.unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(
        (lines.recv().await.unwrap().as_str(), lines.recv().await),
        ("saved", None)
    );
    until_gone(&folder, &worker).await;
}

#[tokio::test]
async fn a_job_that_ignores_sigterm_and_prints_without_pause_is_killed_after_its_grace() {
    let cancellation = Cancellation::new();
    let job = shell("trap '' TERM; yes").grace(Duration::from_millis(50));
    let job = job
        .cancellation(cancellation.clone())
        .on_line(move |_| cancellation.cancel());
    assert_eq!(job.run().await.unwrap_err().kind(), ErrorKind::Cancelled);
}

#[tokio::test]
async fn dropping_the_future_ends_the_job_and_deletes_its_folder() {
    let (job, mut lines) = start(shell(WAITING));
    let (folder, worker) = (lines.recv().await.unwrap(), lines.recv().await.unwrap());
    assert!(Path::new(&folder).exists());
    job.abort();
    until_gone(&folder, &worker).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_job_leaves_the_signals_of_this_process_alone() {
    let (_, lines) = lines_of(shell("grep SigCgt /proc/$PPID/status"))
        .await
        .unwrap();
    let caught = u64::from_str_radix(lines[0].rsplit('\t').next().unwrap(), 16).unwrap();
    let hup_int_term = 1 << 0 | 1 << 1 | 1 << 14;
    assert_eq!(caught & hup_int_term, 0);
}

#[test]
fn debug_shows_neither_arguments_nor_values() {
    let text = format!(
        "{:?}",
        Job::new("train").arg("--token=hush").env("KEY", "hush")
    );
    assert!(text.contains("train") && !text.contains("hush"), "{text}");
}

#[tokio::test]
async fn a_cluster_becomes_tensorflows_variables() {
    let spec = json!({"chief": ["h0:2222"], "worker": ["h1:2222", "[::1]:2222"]});
    let cluster: Cluster = format!("\u{feff}{spec:#}").parse().unwrap();
    let jobs = [
        ("worker", vec!["h1:2222", "[::1]:2222"]),
        ("chief", vec!["h0:2222"]),
    ];
    assert_eq!(cluster, Cluster::new(jobs).unwrap());

    let job = shell(r#"printf '%s\n' "$TF_CLUSTER" "$TF_WORKERS" "$TF_CHIEF_SERVER" "$TF_CONFIG""#);
    let job = job.env("TF_CONFIG", "mine");
    let (_, lines) = lines_of(job.clone().cluster(cluster.clone()))
        .await
        .unwrap();
    let parsed = |line: &str| serde_json::from_str::<Value>(line).unwrap();
    assert_eq!(parsed(&lines[0]), spec);
    assert_eq!(
        parsed(&lines[1]),
        json!(["/job:worker/task:0", "/job:worker/task:1"])
    );
    assert_eq!(lines[2..], ["grpc://h0:2222", "mine"]);

    let (_, lines) = lines_of(job.cluster(cluster.with_task("worker", 1).unwrap()))
        .await
        .unwrap();
    assert_eq!(
        parsed(&lines[3]),
        json!({"cluster": spec, "task": {"type": "worker", "index": 1}})
    );
}

#[test]
fn a_cluster_that_tensorflow_could_not_use_is_refused_with_the_cause() {
    let huge = json!({"chief": ["h:1"], "worker": vec!["worker.example:2222"; 7000]}).to_string();
    for (text, cause) in [
        (r#"{"worker": ["h:1"]}"#, "no chief"),
        (r#"{"chief": []}"#, "no chief"),
        (r#"{"chief": ["h:1", "h:2"]}"#, "2 chiefs"),
        (r#"{"chief": ["h:1"], "chief": ["h:2"]}"#, "twice"),
        (r#"{"chief": ["h"]}"#, "not host:port"),
        (r#"{"chief": ["grpc://h:1"]}"#, "not host:port"),
        (r#"{"chief": ["h:1"], "a b": []}"#, "\"a b\""),
        (r#"{"chief": "h:1"}"#, "line 1"),
        (r#"{"chief": ["h:1"]"#, "EOF"),
        ("[]", "a list of addresses for each job"),
        (&huge, "TF_CLUSTER would have more than"),
    ] {
        let error = text.parse::<Cluster>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(cause), "{error}");
    }
    let cluster = Cluster::new([("chief", ["h:1"])]).unwrap();
    for (job, index) in [("chief", 1), ("worker", 0)] {
        let error = cluster.clone().with_task(job, index).unwrap_err();
        assert_eq!(error.hint(), Some("it has chief:0"));
    }
}

/// Defines `save STEP`, which writes a checkpoint in the order of the Hugging Face Trainer.
const SAVE: &str = r#"save() {
    folder="$CKPTSYNC_DIR/checkpoint-$1"
    mkdir "$folder" && echo "$1" > "$folder/model.safetensors" && echo {} > "$folder/trainer_state.json"
}"#;

/// A job that runs `script` on the disk called `disk`, and keeps two checkpoints.
async fn training(root: &Path, disk: &str, script: &str) -> (Job, Store) {
    let store = Store::open(root.join("store").to_str().unwrap())
        .await
        .unwrap();
    let job = shell(&format!("{SAVE}\n{script}"));
    (
        job.checkpoints(root.join(disk), &store, Retention::keep(2).unwrap()),
        store,
    )
}

async fn stored_steps(store: &Store) -> Vec<u64> {
    store
        .list()
        .await
        .unwrap()
        .iter()
        .filter_map(|it| it.step)
        .collect()
}

#[tokio::test]
async fn a_job_with_checkpoints_resumes_after_a_restart_and_on_another_disk() {
    let root = tempfile::tempdir().unwrap();
    let script = r#"if [ -z "$CKPTSYNC_RESUME" ]; then save 1; exit 3; fi; save 2; save 3"#;
    let (job, store) = training(root.path(), "first", script).await;
    let end = job.restarts(1).run().await.unwrap();
    assert_eq!((end.status, end.restarts), (0, 1));
    assert_eq!(stored_steps(&store).await, [2, 3]);

    let script = r#"save $(($(cat "$CKPTSYNC_RESUME/model.safetensors") + 1))"#;
    let (job, _) = training(root.path(), "second", script).await;
    assert!(job.run().await.unwrap().success());
    assert_eq!(stored_steps(&store).await, [3, 4]);
}

#[tokio::test]
async fn a_cancelled_job_stores_the_checkpoint_that_it_saves_on_its_way_out() {
    let root = tempfile::tempdir().unwrap();
    let script = "trap 'save 7; exit 0' TERM; echo ready; while :; do sleep 0.05; done";
    let (job, store) = training(root.path(), "out", script).await;
    let cancellation = Cancellation::new();
    let job = job
        .cancellation(cancellation.clone())
        .on_line(move |_| cancellation.cancel());
    assert_eq!(job.run().await.unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(stored_steps(&store).await, [7]);
}

#[tokio::test]
async fn a_job_fails_if_its_last_checkpoint_cannot_be_stored() {
    let root = tempfile::tempdir().unwrap();
    let script = r#"touch "$CKPTSYNC_DIR/../store/data"; save 1"#;
    let (job, _) = training(root.path(), "out", script).await;
    let error = job.run().await.unwrap_err().to_string();
    assert!(
        error.contains("not every checkpoint reached the store"),
        "{error}"
    );
}
