//! Hosts with network namespaces of their own, on one bridge.
//!
//! The bridge is in a namespace too, and no namespace has a name. That way nothing can conflict
//! with the machine's network or with another test, and the kernel removes everything when the
//! last process exits.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::thread;

use crate::{Job, Machine, Run, tools};

const IN_NAMESPACE: &str = "CKPTSYNC_TEST_UNSHARED";
const REQUIREMENTS: &str = "this test needs network namespaces with bridges and veth pairs: run it as \
                     root (in a container, with CAP_SYS_ADMIN and CAP_NET_ADMIN), or allow \
                     unprivileged user namespaces";

/// The bridge. On it, the test and its servers have the address [`Network::SERVERS`].
pub struct Network(());

/// A network namespace that is connected to the [`Network`] by [`Host::INTERFACE`].
pub struct Host {
    address: Ipv4Addr,
    /// A sleeping process that keeps the namespace in existence.
    namespace_owner: Job,
}

impl Network {
    /// The address at which hosts reach the test's servers.
    pub const SERVERS: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 254);

    /// Runs the calling test again in a new namespace, and calls `test` only there.
    pub fn run(test: impl FnOnce(&Self)) {
        if env::var_os(IN_NAMESPACE).is_none() {
            return run_unshared();
        }
        // All interfaces are down only in a new namespace. This check protects the real network if
        // someone has set the variable by hand.
        assert!(
            ip(None, "-o link show up").is_empty(),
            "unset {IN_NAMESPACE}"
        );
        ip(None, "link set lo up");
        ip(None, "link add switch up type bridge");
        ip(None, &format!("addr add {}/24 dev switch", Self::SERVERS));
        test(&Self(()));
    }

    /// Adds a host. Hosts are numbered from 0.
    pub fn host(&self, number: u8) -> Host {
        let [a, b, c, _] = Self::SERVERS.octets();
        let address = Ipv4Addr::new(a, b, c, number + 1);
        let namespace_owner = Command::new(tools::program("unshare"))
            .args(["--net", "sh", "-c", "echo inside; exec sleep infinity"])
            .start();
        namespace_owner.wait_for_output("inside");
        let (pid, end) = (namespace_owner.pid().as_raw_nonzero(), Host::INTERFACE);
        let pair = format!("port{number} up master switch type veth peer name {end} netns {pid}");
        ip(None, &format!("link add {pair}"));
        let host = Host {
            address,
            namespace_owner,
        };
        ip(Some(&host), "link set lo up");
        ip(Some(&host), &format!("link set {end} up"));
        ip(Some(&host), &format!("addr add {address}/24 dev {end}"));
        host
    }
}

impl Host {
    /// The name of the interface that connects it to the bridge.
    pub const INTERFACE: &str = "eth0";

    /// Its address.
    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    /// A command that runs on this host, with the disk and environment of `machine`.
    pub fn command(&self, machine: &Machine, program: impl AsRef<OsStr>) -> Command {
        let mut command = machine.command(tools::program("nsenter"));
        let pid = self.namespace_owner.pid().as_raw_nonzero();
        command
            .arg(format!("--net=/proc/{pid}/ns/net"))
            .arg(program);
        command
    }

    /// Drops its packets to and from [`Network::SERVERS`]. Other hosts still reach it.
    pub fn cut_off_from_servers(&self) {
        self.drop_packets("add");
    }

    /// Undoes [`Host::cut_off_from_servers`].
    pub fn reconnect(&self) {
        self.drop_packets("del");
    }

    fn drop_packets(&self, verb: &str) {
        let (there, here) = (Network::SERVERS, self.address);
        ip(Some(self), &format!("route {verb} blackhole {there}"));
        ip(None, &format!("route {verb} blackhole {here}"));
    }
}

fn run_unshared() {
    let unshare = || {
        let mut unshare = Command::new(tools::program("unshare"));
        if !rustix::process::geteuid().is_root() {
            unshare.arg("--map-root-user");
        }
        unshare.arg("--net").stdin(Stdio::null());
        unshare
    };
    let probe = unshare().arg("true").finishes();
    assert!(probe.status.success(), "{REQUIREMENTS}: {probe}");
    let thread = thread::current();
    let name = thread.name().expect("a test's thread has its name");
    let ended = unshare()
        .arg(env::current_exe().expect("our own path"))
        .args(["--exact", name, "--nocapture"])
        .env(IN_NAMESPACE, "1")
        // The namespace has no network, so cargo might be unable to build the binary there.
        .env(
            "CKPTSYNC_BIN",
            fs::canonicalize(tools::ckptsync()).expect("the binary"),
        )
        .output()
        .expect("unshare starts");
    let [stdout, stderr] = [&ended.stdout, &ended.stderr].map(|it| String::from_utf8_lossy(it));
    println!("{stdout}{stderr}");
    assert!(ended.status.success(), "the test failed in its namespace");
    assert!(stdout.contains(" 1 passed;"), "no test is called {name}");
}

/// Runs `ip` on `host`, or else in the bridge's namespace, and returns what it prints.
fn ip(host: Option<&Host>, line: &str) -> String {
    let (machine, ip) = (Machine::new(), tools::program("ip"));
    let mut command = host.map_or_else(|| machine.command(&ip), |host| host.command(&machine, &ip));
    let ended = command.args(line.split(' ')).finishes();
    assert!(ended.status.success(), "{REQUIREMENTS}: ip {line}: {ended}");
    ended.stdout
}
