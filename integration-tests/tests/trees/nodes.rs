//! Two nodes, each with a DIR and a tree of its own.

use crate::disk::{Disk, OFTEN, Running};
use crate::store::{Store, entries_for};

fn start<'a>(disks: [&'a Disk; 2]) -> [Running<'a>; 2] {
    let nodes = [0, 1].map(|rank| {
        disks[rank].launch(&[
            "--nodes=2",
            &format!("--node-rank={rank}"),
            "--settle=0.3",
            OFTEN,
        ])
    });
    for node in &nodes {
        node.resumed_from();
    }
    nodes
}

/// Saves as torch.distributed.checkpoint does, and returns once that is reported as saved.
fn commit(disks: [&Disk; 2], nodes: &[Running; 2], step: u64) {
    for (rank, disk) in disks.iter().enumerate() {
        disk.write(&format!("checkpoint-{step}/__{rank}_0.distcp"), "a shard");
    }
    disks[0].write(&format!("checkpoint-{step}/.metadata"), "all shards");
    nodes[0]
        .job
        .wait_for_output(&format!("saved checkpoint-{step} "));
}

fn finish(nodes: [Running; 2]) {
    nodes.iter().for_each(|node| node.tell_to_exit(0));
    for node in nodes {
        println!("{}", node.job.wait().assert_success());
    }
}

fn each_node_gets_its_own_dir_back(store: &Store) {
    let (old, new) = ([store.disk(), store.disk()], [store.disk(), store.disk()]);
    let (old, new) = (old.each_ref(), new.each_ref());
    let nodes = start(old);
    for (rank, disk) in old.iter().enumerate() {
        disk.write("train.log", format!("node {rank}\n"));
        disk.write(&format!("only-on-{rank}"), "");
        disk.write("STOP", "");
        disk.create_folder("samples");
    }
    commit(old, &nodes, 1);
    nodes.into_iter().for_each(Running::kill);

    let listed = store.ls(&["--files"]);
    let logs = entries_for(&listed["files"], "train.log");
    let ranks: Vec<_> = logs.iter().map(|log| log["node"].as_u64()).collect();
    assert_eq!(ranks, [Some(0), Some(1)], "{listed:#}");

    let nodes = start(new);
    for rank in 0..2 {
        assert_eq!(nodes[rank].resumed_from(), "checkpoint-1");
        new[rank].assert_is(&old[rank].state());
    }
    commit(new, &nodes, 2);
    for disk in new {
        disk.append("train.log", "after the last checkpoint\n");
        disk.remove("STOP");
    }
    finish(nodes);

    // The old disks return, and each now has the rank of the other.
    let nodes = start([old[1], old[0]]);
    for rank in 0..2 {
        let disk = old[1 - rank];
        assert_eq!(disk.read("train.log"), new[rank].read("train.log"));
        assert!(disk.has(&format!("only-on-{rank}")) && !disk.has("STOP"));
    }
    finish(nodes);
}

#[test]
fn each_node_gets_its_own_dir_back_from_a_folder() {
    each_node_gets_its_own_dir_back(&Store::in_a_folder());
}

#[test]
fn each_node_gets_its_own_dir_back_from_packed_s3() {
    let layout = "packed";
    each_node_gets_its_own_dir_back(&Store {
        layout,
        ..Store::on_s3()
    });
}

#[test]
fn a_change_on_another_node_alone_is_recorded_while_the_job_runs() {
    let store = Store::in_a_folder();
    let disks = [store.disk(), store.disk()];
    let nodes = start(disks.each_ref());
    commit(disks.each_ref(), &nodes, 1);
    disks[1].write("worker.log", "only here\n");
    nodes[1].job.wait_until("node 1's log is stored", |_| {
        let listed = store.ls(&["--files"]);
        let logs = entries_for(&listed["files"], "worker.log");
        logs.iter().any(|log| log["node"] == 1)
    });
    finish(nodes);
}
