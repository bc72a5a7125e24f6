//! The benchmark's private namespaces: one in which loopback can be slowed down, and one without
//! `/proc`.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use integration_tests::{Run, tools};

const UNSHARED_VARIABLE: &str = "CKPTSYNC_BENCH_UNSHARED";

static INSIDE: AtomicBool = AtomicBool::new(false);

/// Starts this program again in a new namespace, and returns only in that new process.
pub fn enter() {
    if env::var_os(UNSHARED_VARIABLE).is_none() {
        let mut unshare = unshare();
        let program = env::current_exe().expect("our own path");
        unshare
            .arg("--net")
            .arg(program)
            .args(env::args_os().skip(1));
        panic!(
            "cannot start unshare: {}",
            unshare.env(UNSHARED_VARIABLE, "1").exec()
        );
    }
    // Only a new namespace has all its interfaces down. Check that, so that we never change the real
    // network, even if someone else has set the variable.
    assert!(
        run("ip -o link show up").is_empty(),
        "unset {UNSHARED_VARIABLE}"
    );
    run("ip link set lo up");
    INSIDE.store(true, Ordering::Relaxed);
}

/// A command that runs this program with an empty `/proc`.
pub fn rerun_without_proc() -> Command {
    let mut command = unshare();
    command.args([
        "--mount",
        "sh",
        "-c",
        r#"mount -t tmpfs none /proc && exec "$@""#,
        "sh",
    ]);
    command.arg(env::current_exe().expect("our own path"));
    command
}

fn unshare() -> Command {
    let mut unshare = Command::new(tools::program("unshare"));
    if !rustix::process::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    unshare
}

/// Until this is dropped, loopback behaves like an Ethernet link whose rate both directions share.
pub struct BandwidthLimit;

impl BandwidthLimit {
    pub fn to_one_gigabit() -> Self {
        assert!(INSIDE.load(Ordering::Relaxed), "not in our own namespace");
        run("ip link set lo mtu 1500");
        run("tc qdisc add dev lo root tbf rate 1gbit burst 1mb latency 50ms");
        Self
    }
}

impl Drop for BandwidthLimit {
    fn drop(&mut self) {
        run("tc qdisc del dev lo root");
        run("ip link set lo mtu 65536");
    }
}

fn run(line: &str) -> String {
    let mut words = line.split(' ');
    let program = tools::program(words.next().unwrap_or_default());
    Command::new(program).args(words).succeeds().stdout
}
