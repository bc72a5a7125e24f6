//! Nodes that have one DIR between them.

use std::os::unix::fs::symlink;

use rustix::process::Signal;

use super::Disks;
use crate::machine::NOTHING;

fn shared() -> Disks {
    let disks = Disks::new(2);
    std::fs::create_dir(disks.0[0].path("out")).unwrap();
    symlink(disks.0[0].path("out"), disks.0[1].path("out")).unwrap();
    disks
}

#[test]
fn nodes_that_share_a_file_system_leave_all_to_node_0() {
    let disks = shared();
    let ended = disks.run_well("", "write(f'{RANK}.log', b'x'); dcp('step_1', 1)");
    assert!(
        ended[1].log.contains("node 0 shares this folder"),
        "{}",
        ended[1].log
    );
    assert!(disks.0[0].has("store/files/1.log"));
    std::fs::remove_dir_all(disks.0[0].path("out/step_1")).unwrap();
    disks.run_well("", "assert shards(RESUME) == ['1 of 0', '1 of 1']");
    disks.replaced(2).run_well(
        "",
        "assert len(shards(RESUME)) == 2; dcp('step_2', 2); saved('step_2')",
    );
}

/// Node 0's trainer writes its half of a checkpoint that has no marker, and ends at once.
const NODE_1_IS_SLOWER: &str = "
        if RANK == 0: write('step_1/rank_0.pt', torch(0)); tell('ended'); sys.exit()
        hear('ended'); time.sleep(2)";

#[test]
fn node_0_waits_for_a_trainer_that_saves_after_its_own_has_ended() {
    let disks = shared();
    let trainer = format!("{NODE_1_IS_SLOWER}; write('step_1/rank_1.pt', torch(1))");
    disks.run_well("", &trainer);
    assert_eq!(disks.objects(), ["step_1/rank_0.pt", "step_1/rank_1.pt"]);
}

#[test]
fn node_0s_clean_exit_does_not_vouch_for_a_trainer_that_failed() {
    let disks = shared();
    let ended = disks.run_to(&[74, 137], "", &format!("{NODE_1_IS_SLOWER}; die()"));
    assert!(ended[0].log.contains("on node 1"), "{}", ended[0].log);
    assert_eq!(disks.stored(), NOTHING);
}

#[test]
fn a_node_that_dies_in_a_shared_folder_is_named() {
    let disks = shared();
    let trainer = "
        if RANK == 1: wait_for('never')
        hear('killed'); write('step_1/rank_0.pt', torch(0))";
    let mut nodes = disks.start("--node-wait 8", trainer);
    nodes[1].logged("ready").signal(Signal::KILL);
    disks.0[0].touch("told-killed");
    let first = nodes.remove(0).end().with_status(74);
    first.says("has not ended on node 1 within 8 s");
    assert_eq!(disks.stored(), NOTHING);
}
