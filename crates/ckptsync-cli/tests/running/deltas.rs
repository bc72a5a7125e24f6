//! Where `run` and `import` find the bases of deltas.

use crate::machine::Machine;

const SIZE: u64 = 1 << 20;

/// Defines `save(step)`, which writes a checkpoint in which a few bytes depend on the step.
const SAVE: &str = "
import random
def save(step):
    data = bytearray(random.Random(1).randbytes(1 << 20))
    data[::5000] = bytes([step]) * len(data[::5000])
    write(f'checkpoint-{step}/weights', data); hf(step)
";

fn bytes_in_packs(machine: &Machine) -> u64 {
    let walk = ckptsync_tree::walk(&machine.path("store/packs"), &Default::default(), |_| false);
    let files = walk.entries.into_iter().filter(|it| it.is_file());
    files.map(|it| it.stamp.size).sum()
}

#[test]
fn the_first_save_after_a_restart_builds_on_the_restored_one_although_the_trainer_deletes_it() {
    let machine = Machine::new();
    let first = format!("{SAVE}save(1); commits(1); die()");
    machine.run("--layout delta", &first).with_status(137);
    let second = format!("{SAVE}shutil.rmtree(OUT / RESUME); save(2); commits(1)");
    let neighbour = machine.neighbour();
    neighbour.run("--layout delta", &second).with_status(0);
    assert_eq!(machine.stored(), ["checkpoint-1", "checkpoint-2"]);
    assert!(bytes_in_packs(&machine) < SIZE + SIZE / 10);
    machine.ckptsync("verify store").with_status(0);
}

#[test]
fn each_imported_checkpoint_builds_on_the_one_before() {
    let machine = Machine::new();
    machine.python(&format!("{SAVE}save(1); save(2); save(3)"));
    let import = "import out store --layout delta";
    machine.ckptsync(import).with_status(0);
    assert_eq!(machine.stored().len(), 3);
    assert!(bytes_in_packs(&machine) < SIZE + SIZE / 10);
    machine.ckptsync("verify store").with_status(0);
}
