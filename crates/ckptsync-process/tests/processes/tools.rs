use std::fs;
use std::time::Duration;

use ckptsync_core::ErrorKind;
use ckptsync_process::Tool;

use crate::job::{is_alive, wait_until};

const LONG: Duration = Duration::from_secs(600);
const SHORT: Duration = Duration::from_secs(2);

fn shell(script: &str, timeout: Duration) -> Tool {
    Tool::new("sh", timeout).args(["-c", script])
}

#[tokio::test]
async fn a_tool_with_much_output_is_drained_and_the_end_of_its_stderr_is_in_the_error() {
    let script = "yes | head -c 5000000; yes | head -c 5000000 >&2; echo disk full >&2; exit 9";
    let finished = shell(script, LONG).named("`upload`").run().await.unwrap();
    let message = finished.error(ErrorKind::Other).to_string();
    assert!(
        message.starts_with("`upload` ended with status 9: "),
        "{message}"
    );
    assert!(message.ends_with("y; disk full"), "{message}");
    assert!(message.len() < 4096);
}

#[tokio::test]
async fn both_streams_are_appended_to_the_log_and_stdin_is_empty() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    for script in ["cat; echo out", "echo err >&2"] {
        let finished = shell(script, LONG).log(Some(&log)).run().await.unwrap();
        assert_eq!(finished.status(), 0);
    }
    assert_eq!(fs::read_to_string(log).unwrap(), "out\nerr\n");
}

#[tokio::test]
async fn a_missing_program_is_named_and_not_retried() {
    let error = Tool::new("no-such-tool", LONG).run().await.unwrap_err();
    assert!(error.to_string().contains("no-such-tool"), "{error}");
    assert!(!error.is_retryable());
}

#[tokio::test]
async fn a_stalled_tool_is_killed_with_its_children_and_may_be_retried() {
    // `timeout` moves to a process group of its own.
    let error = shell("timeout 600 sleep 600 & echo $! >&2; wait", SHORT)
        .run()
        .await
        .unwrap_err();
    assert!(error.is_retryable());
    let message = error.to_string();
    let pid = message
        .strip_prefix("sh made no progress for 2 s: ")
        .unwrap();
    wait_until("the tool's child has ended", || !is_alive(pid));
}

#[tokio::test]
async fn a_tool_that_prints_or_silently_moves_bytes_outlasts_the_timeout() {
    let printing = "import time\nfor _ in range(50): print(flush=True); time.sleep(0.1)";
    let moving =
        "import time\nfor _ in range(50): open('/dev/zero', 'rb').read(9999); time.sleep(0.1)";
    let run = |program| {
        shell(r#"python3 -c "$0"; exit $?"#, SHORT)
            .args([program])
            .run()
    };
    let (printing, moving) = tokio::join!(run(printing), run(moving));
    assert_eq!(
        (printing.unwrap().status(), moving.unwrap().status()),
        (0, 0)
    );
}

#[tokio::test]
async fn dropping_the_call_kills_the_tool_and_its_children() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pid");
    let pid = || fs::read_to_string(&file).unwrap_or_default();
    let started = async {
        while !pid().ends_with('\n') {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        ended = shell(&format!("sleep 600 & echo $! >{file:?}; wait"), LONG).run() => panic!("{ended:?}"),
        () = started => {}
    }
    wait_until("the tool's child has ended", || !is_alive(pid().trim()));
}
