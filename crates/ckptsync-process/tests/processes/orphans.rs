use std::io::{BufRead, BufReader};

use ckptsync_process::Trainer;
use rustix::process::Signal;

use crate::job::{Job, WRAPPER, is_alive, state_of, wait_until};

#[test]
fn a_descendant_that_called_setsid_is_listed_signalled_and_waited_for() {
    let script = "setsid sleep 600 & echo daemon $!; exit 3";
    let mut job = Job::start(&[WRAPPER, "sh", "-c", script]);
    let daemon = job.expect("daemon");
    assert_eq!(job.expect("left behind:"), "1");
    assert!(is_alive(&daemon));
    job.signal(Signal::TERM);
    assert_eq!(job.status(), Some(3));
    assert!(!is_alive(&daemon));
}

#[test]
fn orphans_are_reaped_while_the_trainer_runs_and_a_tool_keeps_its_status() {
    let script = "(true & echo orphan $!); read _";
    let mut job = Job::start(&["TOOL=exit 23", WRAPPER, "sh", "-c", script]);
    let orphan = job.expect("orphan");
    wait_until("the orphan is reaped", || state_of(&orphan).is_none());
    job.type_in("\n");
    assert_eq!(job.expect("tool ended with"), "23");
    assert_eq!(job.status(), Some(0));
}

#[test]
fn a_child_that_we_inherited_does_not_count_as_left_behind() {
    let script = r#"exec 3<&0; cat <&3 & exec "$0" true"#;
    let mut job = Job::start(&["sh", "-c", script, WRAPPER]);
    assert_eq!(job.expect("left behind:"), "0");
    assert_eq!(job.status(), Some(0));
}

#[test]
fn a_daemon_of_a_tool_does_not_count_as_left_behind() {
    let folder = tempfile::tempdir().unwrap();
    let mark = folder.path().join("mark");
    let daemon = format!(": >{mark:?}; while [ -e {mark:?} ]; do sleep 0.1; done");
    let tool = format!("TOOL=setsid sh -c '{daemon}' & until [ -e {mark:?} ]; do sleep 0.05; done");
    let mut job = Job::start(&[&tool, WRAPPER, "true"]);
    assert_eq!(job.expect("left behind:"), "0");
    assert_eq!(job.status(), Some(0));
}

#[test]
fn a_tool_does_not_survive_a_sigkill_to_us() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pid");
    let tool = format!("TOOL=sleep 600 & echo $! >{file:?}; wait");
    let mut job = Job::start(&[&tool, WRAPPER, "sleep", "600"]);
    let pid = || std::fs::read_to_string(&file).unwrap_or_default();
    wait_until("the tool runs", || pid().ends_with('\n'));
    // The wrapper answers only after it has finished starting the tool.
    job.signal(Signal::USR1);
    job.expect("wrapper handled");
    job.signal_group(Signal::KILL);
    wait_until("the tool has ended", || !is_alive(pid().trim()));
}

#[tokio::test]
async fn killing_the_tree_kills_the_workers_too() {
    let mut command = tokio::process::Command::new("sh");
    command.args(["-c", "setsid sleep 600 & echo $!; wait"]);
    let (reader, writer) = std::io::pipe().unwrap();
    let mut trainer = Trainer::spawn(command.stdout(writer)).unwrap();
    let worker = BufReader::new(reader).lines().next().unwrap().unwrap();
    trainer.kill_tree();
    assert_eq!(trainer.wait().await.unwrap(), 137);
    wait_until("the worker has ended", || !is_alive(&worker));
}
