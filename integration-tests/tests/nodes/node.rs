//! One node of the job: an empty disk on a host, with its own proxy in front of the store.

use std::ffi::OsString;
use std::fs;

use integration_tests::{Host, Job, Machine, Minio, Network, Proxy, Run, tools};

/// It saves every 10 of its 40 steps.
pub const TRAINER: &str = "examples/train_sharded.py";

pub struct Node<'a> {
    pub host: &'a Host,
    pub proxy: Proxy,
    hosts: &'a [Host],
    rank: usize,
    machine: Machine,
}

impl<'a> Node<'a> {
    pub fn new(hosts: &'a [Host], rank: usize, minio: &Minio) -> Self {
        let proxy = Proxy::start_at(Network::SERVERS, minio.port());
        let hook = tools::in_checkout("integration-tests/tests/nodes/hold");
        let machine = training_machine()
            .connected_to(&minio.through(&proxy))
            .with_env("GLOO_SOCKET_IFNAME", Host::INTERFACE)
            .with_env("PYTHONPATH", hook);
        Self {
            host: &hosts[rank],
            proxy,
            hosts,
            rank,
            machine,
        }
    }

    pub fn start(&self, uri: &str, options: &[&str]) -> Job {
        (self.host.command(&self.machine, tools::ckptsync()))
            .args(["run", "out", uri])
            .arg(format!("--nodes={}", self.hosts.len()))
            .arg(format!("--node-rank={}", self.rank))
            .args(options)
            .arg("--")
            .args(self.torchrun())
            .start()
    }

    pub fn start_without_ckptsync(&self) -> Job {
        let [program, args @ ..] = self.torchrun();
        self.host.command(&self.machine, program).args(args).start()
    }

    /// Makes its trainer wait in the middle of its shard of `checkpoint`, until [`Self::release`].
    pub fn hold_in(&self, checkpoint: &str) {
        self.machine.write(format!("holds/{checkpoint}"), "");
    }

    pub fn release(&self, checkpoint: &str) {
        fs::remove_file(self.machine.path("holds").join(checkpoint)).unwrap();
    }

    pub fn has(&self, path: &str) -> bool {
        self.machine.path(path).exists()
    }

    fn torchrun(&self) -> [OsString; 6] {
        [
            tools::framework_program("torchrun").into(),
            format!("--nnodes={}", self.hosts.len()).into(),
            format!("--node-rank={}", self.rank).into(),
            format!("--master-addr={}", self.hosts[0].address()).into(),
            tools::in_checkout(TRAINER).into(),
            "out".into(),
        ]
    }
}

/// With one thread, floats are always added in the same order, so results are repeatable.
pub fn training_machine() -> Machine {
    Machine::new().with_env("OMP_NUM_THREADS", "1")
}
