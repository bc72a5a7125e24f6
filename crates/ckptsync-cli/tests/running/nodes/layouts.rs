//! How frameworks spread a checkpoint over nodes, and both layouts of the store.

use super::Disks;
use crate::machine::NOTHING;

/// Each defines `save(step)`, which ends in a barrier, and `files(step)`, which it leaves in `out`.
const DISTRIBUTED: &str = "
        def save(step): dcp(f'step_{step}', step, 10_000 - step * 100)
        def files(step): return [f'step_{step}/__{rank}_0.distcp' for rank in (0, 1)]";
const DEEPSPEED: &str = "
        def files(step): return [f'global_step{step}/zero_pp_rank_{rank}_mp_rank_00_optim_states.pt' for rank in (0, 1)]
        def save(step):
            if RANK == 0: write(f'global_step{step}/mp_rank_00_model_states.pt', torch(step))
            write(files(step)[RANK], torch(step)); barrier(step)
            if RANK == 0: write('latest', b'global_step%d' % step)";
const HUGGING_FACE: &str = "
        def files(step): return [f'checkpoint-{step}/rng_state_{rank}.pth' for rank in (0, 1)]
        def save(step):
            write(files(step)[RANK], torch(step)); barrier(step)
            if RANK == 0: hf(step)";
const NUMBERED_SHARDS: &str = "
        def files(step): return [f'step_{step}/model-0000{rank + 1}-of-00002.bin' for rank in (0, 1)]
        def save(step):
            write(files(step)[RANK], torch(step)); barrier(step)
            if RANK == 0: write(f'step_{step}/model.bin.index.json', b'{}')";

fn assert_resumes_from(step: u32, disks: &Disks, framework: &str) {
    let check = format!(
        "{framework}
        assert RESUME == files({step})[0].split('/')[0], RESUME
        assert all((OUT / file).exists() for file in files({step}))
        assert not (OUT / 'latest').exists() or (OUT / 'latest').read_text() == RESUME"
    );
    disks.replaced(2).run_well("", &check);
}

fn trains_resumes_and_prunes(framework: &str, options: &str) {
    let disks = Disks::new(2);
    let options = format!("--keep 1 --keep-local 1 {options}");
    for steps in ["(1, 2)", "(3, 4)"] {
        let trainer = format!(
            "{framework}
        for step in {steps}: save(step); saved(files(step)[0].split('/')[0])"
        );
        let disks = disks.replaced(2);
        disks.run_well(&options, &trainer);
        for disk in &disks.0 {
            let mut local = disk.local();
            local.retain(|name| name != "latest");
            assert_eq!(local, disks.stored());
        }
    }
    disks.0[0].ckptsync("verify store").with_status(0);
    assert_resumes_from(4, &disks, framework);
}

#[test]
fn deepspeeds_pointer_comes_back_on_every_node() {
    trains_resumes_and_prunes(DEEPSPEED, "");
}

#[test]
fn hugging_faces_random_states_come_back_from_every_node() {
    trains_resumes_and_prunes(HUGGING_FACE, "");
}

#[test]
fn node_0_does_not_wait_for_numbered_shards_that_others_hold() {
    trains_resumes_and_prunes(NUMBERED_SHARDS, "");
}

#[test]
fn the_packed_layout_holds_the_shards_of_every_node() {
    trains_resumes_and_prunes(DISTRIBUTED, "--layout packed");
}

/// torchrun exits with 1 after a signal, whatever its workers did.
fn saving_on_sigterm(framework: &str, step: u32) -> String {
    format!(
        "{framework}
        signal.signal(signal.SIGTERM, lambda *_: (save({step}), sys.exit(1)))
        wait_for('never')"
    )
}

#[test]
fn a_save_on_sigterm_is_committed_even_if_it_is_the_first_or_smaller_than_the_last() {
    for framework in [DISTRIBUTED, DEEPSPEED, HUGGING_FACE] {
        let disks = Disks::new(2);
        for step in [1, 2] {
            let trainer = saving_on_sigterm(framework, step);
            disks.replaced(2).preempt(1, &trainer);
            assert_eq!(disks.stored().len(), step as usize, "{framework}");
        }
        assert_resumes_from(2, &disks, framework);
    }
}

#[test]
fn node_0_does_not_vouch_for_a_part_where_it_has_no_marker_to_go_by() {
    let disks = Disks::new(2);
    let trainer = "
        if RANK == 1: write('step_1/model_1.pt', torch(1)); tell('half'); die()
        hear('half'); write('step_1/model_0.pt', torch(0)); write('step_1/optim_0.pt', torch(0))";
    disks.run_to(&[74, 137], "", trainer);
    assert_eq!(disks.stored(), NOTHING);
}

#[test]
fn a_trainer_whose_rank_0_is_not_on_node_0_is_warned_while_it_runs() {
    let disks = Disks::new(2);
    let trainer = "
        if RANK == 1: hf(10); logged('rank 0 must run there')
        barrier('warned')";
    disks.run_to(&[0, 74], "--node-wait 8", trainer);
}
