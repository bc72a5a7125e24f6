//! The commands that look after a run, on a store that several nodes wrote.

use std::fs;

use super::Disks;

const TWO_STEPS: &str = "
for step in 10, 20:
    write(f'node-{RANK}.txt', str(step).encode())
    dcp(f'step-{step}', step); saved(f'step-{step}')";

const IS_AT_10: &str = "
assert RESUME == 'step-10' and not (OUT / 'step-20').exists(), listing()
assert f'10 of {RANK}' in shards('step-10')
assert (OUT / f'node-{RANK}.txt').read_text() == '10'";

#[test]
fn a_rollback_takes_each_node_back_on_its_old_disk_and_on_a_new_one() {
    for layout in ["--layout plain", "--layout packed"] {
        let disks = Disks::new(2);
        disks.run_well(layout, TWO_STEPS);
        let line = "rollback store --step 10";
        disks.0[0].ckptsync(line).with_status(0);
        disks.replaced(2).run_well(layout, IS_AT_10);
        disks.run_well(layout, IS_AT_10);
    }
}

#[test]
fn a_fork_has_the_files_of_each_node_and_rm_all_leaves_nothing() {
    let disks = Disks::new(2);
    disks.run_well("", TWO_STEPS);
    let laptop = &disks.0[0];
    laptop.ckptsync("copy store fork --step 10").with_status(0);
    laptop.ckptsync("rm store --all --yes").with_status(0);
    let left = walkdir::WalkDir::new(laptop.path("store")).into_iter();
    let left = left
        .map(Result::unwrap)
        .filter(|it| it.file_type().is_file());
    assert_eq!(
        Vec::from_iter(left.map(|it| it.into_path())),
        [""; 0].map(std::path::PathBuf::from)
    );

    fs::remove_dir_all(laptop.path("store")).ok();
    let from = format!("--from {}", laptop.path("fork").display());
    disks.replaced(2).run_well(&from, IS_AT_10);
}
