//! How the nodes find one another, and what stops them before any trainer starts.

use rustix::process::Signal;

use super::Disks;
use crate::machine::Machine;

/// A trainer that must not start.
const NEVER: &str = "sys.exit(9)";

#[test]
fn the_nodes_may_start_in_any_order_and_one_may_be_started_again_while_they_wait() {
    let disks = Disks::new(3);
    disks.run_well("", "dcp('step_1', 1)");
    let (disks, check) = (disks.replaced(3), "assert len(shards(RESUME)) == 3");
    let early = disks.start_node(2, "", check);
    early.logged("waiting for node 0");
    let first = disks.start_node(0, "", check);
    let has_said_hello = |entry: walkdir::Result<walkdir::DirEntry>| {
        entry.is_ok_and(|entry| entry.file_name().to_string_lossy().starts_with("2_3_"))
    };
    let store = || walkdir::WalkDir::new(disks.0[0].path("store/writers")).into_iter();
    disks.0[0].until(|| store().any(has_said_hello).then_some(()));
    early.signal(Signal::KILL);
    early.end();
    let again = disks.start_node(2, "", check);
    again.logged("waiting for node 0");
    for node in [first, again, disks.start_node(1, "", check)] {
        node.end().with_status(0);
    }
}

#[test]
fn a_node_that_never_arrives_is_named_on_all() {
    let disks = Disks::new(4);
    for node in [0, 2].map(|rank| disks.start_node(rank, "--node-wait 6", NEVER)) {
        node.end()
            .with_status(1)
            .says("nodes 1 and 3 of 4 did not arrive within 6 s");
    }
    let alone = disks.start_node(1, "--node-wait 1", NEVER).end();
    alone.with_status(1).says("node 0 did not arrive");
}

#[test]
fn nodes_that_disagree_or_share_a_rank_are_refused() {
    for (places, cause) in [
        (&[(0, 2), (1, 3)][..], "disagree on their number"),
        (&[(0, 2), (1, 2), (1, 2)], "rank 1 is taken twice"),
        (&[(0, 2), (0, 2)], "rank 0 is taken twice"),
    ] {
        let disks = Disks::new(places.len());
        let mut nodes = Vec::new();
        for (disk, (rank, count)) in disks.0.iter().zip(places).rev() {
            let node = disk.start(&format!("--nodes {count} --node-rank {rank}"), NEVER);
            node.logged("waiting for");
            nodes.push(node);
        }
        nodes
            .into_iter()
            .for_each(|node| _ = node.end().with_status(1).says(cause));
    }
}

#[test]
fn what_cannot_work_on_several_nodes_is_refused_at_once() {
    let machine = Machine::new();
    for (options, cause) in [
        ("--nodes 2 --node-rank 2", "rank 2 is out of range"),
        (
            "--nodes 2 --node-rank 1 --restarts 1",
            "cannot use --restarts",
        ),
    ] {
        machine.run(options, NEVER).with_status(1).says(cause);
    }
    for rank in [0, 1] {
        let mut command = machine.command(&format!("run out store --nodes 2 --node-rank {rank}"));
        command.args([
            "--sync-template",
            "cp -a {source}/. {target}",
            "--",
            "false",
        ]);
        machine
            .spawn(&mut command)
            .end()
            .with_status(1)
            .says("moves only folders");
    }
    let mut per_gpu = machine.command("run out store -- false");
    let per_gpu = machine.spawn(per_gpu.env("LOCAL_WORLD_SIZE", "8")).end();
    per_gpu.with_status(1).says("outside the launcher");
    assert!(!machine.has("store"));
}

#[test]
fn a_launcher_for_several_nodes_is_refused_while_ckptsync_knows_of_one() {
    let machine = Machine::new();
    std::os::unix::fs::symlink("/bin/sh", machine.path("torchrun")).unwrap();
    let run = |options: &str| {
        machine.ckptsync(&format!(
            "run out store {options} -- ./torchrun -c : --nnodes 2"
        ))
    };
    run("")
        .with_status(1)
        .says("--nnodes 2")
        .says("--node-rank");
    assert!(!machine.has("store"));
    run("--nodes 1").with_status(0);
}

#[test]
fn a_checkpoint_from_before_ckptsync_is_not_given_up_for_an_empty_store() {
    let disks = Disks::new(2);
    disks.0[0].python("hf(500)");
    for node in disks.run_to(&[1, 1], "", NEVER) {
        node.says("node 0 has checkpoint-500").says("ckptsync save");
    }
    disks.0[0]
        .ckptsync("save out/checkpoint-500 store")
        .with_status(0);
    disks.run_well(
        "",
        "assert RESUME == 'checkpoint-500' and tag_of(RESUME + '/optimizer.pt') == '500'",
    );
}
