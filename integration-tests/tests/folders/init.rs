//! `ckptsync run` as PID 1, as in a container.

use integration_tests::{Machine, Run, tools};

#[test]
fn as_pid_1_it_reaps_orphans_and_forwards_sigterm() {
    let trainer = r#"
        [ $PPID = 1 ] || exit 9
        orphan=$(sh -c 'true & echo $!')
        while [ -e /proc/$orphan ]; do sleep 0.1; done
        trap 'exit 7' TERM
        kill 1
        while :; do sleep 0.1; done"#;
    let machine = Machine::new();
    let mut command = machine.command("unshare");
    command
        .args(["--map-root-user", "--pid", "--kill-child", "--mount-proc"])
        .arg(tools::ckptsync());
    let finished = command
        .args(["run", "out", "store", "--", "sh", "-c", trainer])
        .finishes();
    assert_eq!(finished.status.code(), Some(7), "{finished}");
}
