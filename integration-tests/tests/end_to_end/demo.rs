//! `scripts/demo`, with a binary that is already built.

use std::fs;

use integration_tests::{Machine, Run, tools};

/// The processes whose environment has this `HOME`. Each machine has its own.
fn processes_of(machine: &Machine) -> Vec<String> {
    let home = format!("HOME={}\0", machine.home().display());
    let processes = fs::read_dir("/proc").unwrap().flatten();
    processes
        .filter(|it| {
            fs::read_to_string(it.path().join("environ")).is_ok_and(|env| env.contains(&home))
        })
        .filter_map(|it| fs::read_to_string(it.path().join("cmdline")).ok())
        .collect()
}

#[test]
fn the_demo_resumes_and_leaves_no_process_or_file_behind() {
    let machine = Machine::new().with_env("CKPTSYNC_BIN", tools::ckptsync());
    let demo = machine.command(tools::in_checkout("scripts/demo")).start();
    let finished = demo.wait().assert_success();
    for text in ["starting from step 0", "resumed from step", "demo passed"] {
        assert!(finished.stdout.contains(text), "{finished}");
    }
    assert_eq!(processes_of(&machine), [""; 0]);
    for folder in [machine.path(""), machine.home().with_file_name("tmp")] {
        assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
    }
}
