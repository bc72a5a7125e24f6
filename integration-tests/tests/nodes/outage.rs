//! A node whose link to the store stops in the middle of a commit.

use integration_tests::{Machine, Minio, Proxy, Run};

/// Saves its shard when the file `save` appears, and exits when the file `end` appears.
const TRAINER: &str = r#"
    wait_for() { until [ -e "$1" ]; do sleep 0.05; done; }
    echo ready; wait_for save
    mkdir out/step_1; head -c 4000000 /dev/urandom > "out/step_1/__$0_0.distcp"
    [ "$0" = 1 ] || echo > out/step_1/.metadata
    wait_for end"#;

#[test]
fn a_node_exits_after_its_last_retry_when_the_store_stops_answering() {
    let minio = Minio::start();
    let proxy = Proxy::start(minio.port());
    let machines = [
        Machine::new().connected_to(&minio),
        Machine::new().connected_to(&minio.through(&proxy)),
    ];
    let [_first, second] = [0, 1].map(|rank| {
        machines[rank]
            .ckptsync(["run", "out", &minio.uri("run"), "--nodes=2"])
            .arg(format!("--node-rank={rank}"))
            .args(["--timeout=3", "--node-wait=3600", "--", "sh", "-c", TRAINER])
            .arg(rank.to_string())
            .start()
    });
    second.wait_for_output("ready");
    proxy.stall_after(1_000_000);
    machines.iter().for_each(|it| it.write("save", ""));
    second.wait_until("its upload stalls", |_| proxy.is_stalled());
    machines[1].write("end", "");

    let ended = second.wait();
    assert_eq!(ended.status.code(), Some(74), "{ended}");
    assert!(ended.stderr.contains("final message: cannot "), "{ended}");
    assert!(machines[0].checkpoints(&minio.uri("run")).is_empty());
}
