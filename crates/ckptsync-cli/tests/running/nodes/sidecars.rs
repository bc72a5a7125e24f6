//! `watch` on each node, beside trainers that it did not start.

use rustix::process::Signal;

use super::Disks;
use crate::machine::{Ended, NOTHING};

/// Runs `train` while a sidecar watches each disk, and then stops them.
fn watched(disks: &Disks, train: impl FnOnce()) -> [Ended; 2] {
    let sidecars = [0, 1].map(|rank| {
        let (disk, line) = (&disks.0[rank], "watch out store --settle 0.5 --nodes 2");
        disk.spawn(
            disk.command(line)
                .env("JOB_COMPLETION_INDEX", rank.to_string()),
        )
    });
    sidecars[1].logged("node 1 of 2 (from --nodes, and JOB_COMPLETION_INDEX)");
    sidecars.iter().for_each(|it| _ = it.logged("watching"));
    train();
    sidecars.iter().for_each(|it| _ = it.signal(Signal::TERM));
    sidecars.map(|sidecar| sidecar.end())
}

fn save(disks: &Disks, rank: usize, step: u32) {
    disks.0[rank].python(&format!(
        "
        RANK = {rank}
        shard('step_{step}', {step}); write('step_{step}/rng.pt', torch(RANK))
        if RANK == 0: write('step_{step}/.metadata', b'm')"
    ));
}

#[test]
fn sidecars_commit_one_checkpoint_and_go_on_from_a_restore_that_all_nodes_made_together() {
    let disks = Disks::new(2);
    for step in [1, 2] {
        let disks = disks.replaced(2);
        disks.run_well("", "");
        let ended = watched(&disks, || {
            save(&disks, 1, step);
            save(&disks, 0, step);
        });
        ended.into_iter().for_each(|it| _ = it.with_status(0));
    }
    assert_eq!(disks.stored(), ["step_1", "step_2"]);
    disks.replaced(2).run_well(
        "",
        "assert shards(RESUME) == ['2 of 0', '2 of 1'] and tag_of('step_2/rng.pt') == str(RANK)",
    );
}

#[test]
fn a_part_from_before_its_sidecar_started_does_not_pass_for_nothing() {
    let disks = Disks::new(2);
    disks.run_well("", "");
    save(&disks, 1, 1);
    let [first, _] = watched(&disks, || save(&disks, 0, 1));
    first.with_status(74).says("node 1: its part of step_1");
    assert_eq!(disks.stored(), NOTHING);
}

#[test]
fn run_beside_a_node_0_that_only_watches_does_not_start_afresh() {
    let disks = Disks::new(2);
    let mut watch = disks.0[0].command("watch out store --nodes 2 --node-rank 0");
    let _sidecar = disks.0[0].spawn(&mut watch);
    let ended = disks.start_node(1, "", "Path('trained').touch()").end();
    ended.with_status(1).says("use `run` on all nodes");
    assert!(!disks.0[1].has("trained"));
}
