//! Real torchrun on two nodes, each with its own disk and network namespace, and MinIO.

mod node;
mod outage;

use integration_tests::{Finished, Machine, Minio, Network, Run, first_step, tools};

use node::{Node, TRAINER, training_machine};

/// Far fewer bytes than a shard has, and far more than the messages between the nodes have.
const PART_OF_A_SHARD: u64 = 500_000;
/// These are shorter than the defaults, but long enough for a node that is merely slow.
const SHORT_TIMEOUTS: &[&str] = &["--node-wait=10", "--timeout=5"];

#[test]
fn two_nodes_that_are_killed_cut_off_and_replaced_end_on_the_weights_of_an_uninterrupted_run() {
    Network::run(|network| {
        let minio = Minio::start_as_process();
        let hosts = [network.host(0), network.host(1)];
        let new_nodes = || [0, 1].map(|rank| Node::new(&hosts, rank, &minio));
        let (reader, uri) = (Machine::new().connected_to(&minio), minio.uri("run"));
        let stored = || -> Vec<_> {
            let checkpoints = reader.checkpoints(&uri).into_iter();
            checkpoints.map(|checkpoint| checkpoint.name).collect()
        };

        kill_node_1_while_it_saves(new_nodes(), &uri);
        assert_eq!(stored(), ["step-10"]);

        cut_node_1_off_from_the_store(new_nodes(), &uri);
        assert_eq!(stored(), ["step-10", "step-20"]);

        let nodes = new_nodes();
        let second = nodes[1].start(&uri, &[]);
        second.wait_for_output("waiting for node 0");
        let [first, second] = [nodes[0].start(&uri, &[]), second].map(|job| job.wait());
        println!("=== the last run, node 0: {first}\n=== node 1: {second}");
        let (first, second) = (first.assert_success(), second.assert_success());
        // A run from step 0 would end on the same weights too.
        assert_eq!(first_step(&first.stdout), Some(20));
        assert!(second.stderr.contains("resuming from step-20"));
        assert_eq!(stored().last().unwrap(), "step-40");
        reader.ckptsync(["verify", &uri]).succeeds();

        let nodes = new_nodes();
        let [uninterrupted, _] = (nodes.each_ref())
            .map(Node::start_without_ckptsync)
            .map(|job| job.wait().assert_success());
        assert_eq!(final_weights(&first), final_weights(&uninterrupted));

        let alone = resume_on_one_node_with_one_rank(&minio, &uri);
        assert_eq!(first_step(&alone.stdout), Some(40));
        assert_eq!(final_weights(&alone), final_weights(&uninterrupted));
    });
}

/// Node 1 dies when it has uploaded half of its shard of step 20, and written half of step 30.
fn kill_node_1_while_it_saves(nodes: [Node; 2], uri: &str) {
    nodes[1].hold_in("step-20");
    nodes[1].hold_in("step-30");
    let [first, second] = nodes.each_ref().map(|node| node.start(uri, SHORT_TIMEOUTS));
    first.wait_for_output("saved step-10");
    assert_eq!(first_step(&first.stdout()), Some(0));

    nodes[1].proxy.stall_after(PART_OF_A_SHARD);
    nodes[1].release("step-20");
    second.wait_until("its upload stalls", |_| nodes[1].proxy.is_stalled());
    second.wait_for_output("held in step-30");
    let second = second.kill();

    // The trainer of node 0 fails by itself, since its peer is gone.
    let first = first.wait();
    println!("=== node 1 is killed, node 0: {first}\n=== node 1: {second}");
    assert!(nodes[0].has("out/step-20/.metadata"));
    assert!(!first.status.success());
    assert!(first.stderr.contains("no sign of life from node 1"));
}

/// Training runs to completion, but neither node may report that the last checkpoint is stored.
fn cut_node_1_off_from_the_store(nodes: [Node; 2], uri: &str) {
    nodes[1].hold_in("step-30");
    let [first, second] = nodes.each_ref().map(|node| node.start(uri, SHORT_TIMEOUTS));
    first.wait_for_output("saved step-20");
    assert_eq!(first_step(&first.stdout()), Some(10));

    nodes[1].host.cut_off_from_servers();
    nodes[1].release("step-30");
    let (first, second) = (first.wait(), second.wait());
    println!("=== node 1 is cut off, node 0: {first}\n=== node 1: {second}");
    assert!(first.stdout.contains("final weights"));
    assert_eq!([first.status.code(), second.status.code()], [Some(74); 2]);
    assert!(first.stderr.contains("no sign of life from node 1"));
    nodes[1].host.reconnect();
}

fn resume_on_one_node_with_one_rank(minio: &Minio, uri: &str) -> Finished {
    training_machine()
        .connected_to(minio)
        .with_env("GLOO_SOCKET_IFNAME", "lo")
        .ckptsync(["run", "out", uri, "--"])
        .arg(tools::framework_program("torchrun"))
        .arg(tools::in_checkout(TRAINER))
        .arg("out")
        .succeeds()
}

fn final_weights(run: &Finished) -> &str {
    let mut lines = run.stdout.lines();
    let weights = lines.find_map(|line| line.strip_prefix("final weights "));
    weights.unwrap_or_else(|| panic!("the script did not finish: {run}"))
}
