//! Runs the README's ckptsync commands exactly as they are printed.

use std::fs;
use std::os::unix::fs::symlink;

use integration_tests::{Finished, Machine, Minio, Run, tools};

/// The main command comes first, followed by the commands for trying ckptsync by hand.
fn commands() -> Vec<String> {
    let readme = fs::read_to_string(tools::in_checkout("README.md")).unwrap();
    let blocks = readme.split("```sh\n").skip(1);
    let lines = blocks.flat_map(|block| block.lines().take_while(|line| *line != "```"));
    let ours = lines.filter(|line| line.starts_with("ckptsync "));
    ours.map(str::to_owned).collect()
}

/// Runs `line` in a shell that finds ckptsync, the frameworks and the examples.
fn run_in_shell(machine: &Machine, line: &str) -> Finished {
    let _ = symlink(tools::in_checkout("examples"), machine.path("examples"));
    let programs = [tools::ckptsync(), &tools::framework_program("python")];
    let folders = programs.map(|program| program.parent().unwrap().to_owned());
    let path = std::env::join_paths(folders.into_iter().chain(["/bin".into()])).unwrap();
    let mut shell = machine.command("/bin/sh");
    shell.env("PATH", path).args(["-c", line]).succeeds()
}

#[test]
fn the_main_command_trains_and_the_next_machine_gets_its_checkpoint() {
    let minio = Minio::start();
    minio.create_bucket("bucket");
    let machine = Machine::new().connected_to(&minio);
    let trainer = "import runpy, sys
sys.argv[1:] = ['out', '--tiny']
runpy.run_path('examples/finetune_gpt2.py', run_name='__main__')";
    machine.write("train.py", trainer);
    run_in_shell(&machine, &commands()[0]);

    let next = Machine::new().connected_to(&minio);
    next.write(
        "train.py",
        "import os; print(os.environ['CKPTSYNC_RESUME'])",
    );
    let resumed = run_in_shell(&next, &commands()[0]);
    assert!(resumed.stdout.ends_with("out/checkpoint-40\n"), "{resumed}");
    assert_eq!(next.checkpoints("s3://bucket/run-7").len(), 2);
}

#[test]
fn the_commands_to_try_by_hand_fetch_the_best_checkpoint() {
    let machine = Machine::new();
    for line in &commands()[1..] {
        run_in_shell(&machine, line);
    }
    let mut stored = machine.checkpoints("demo/store");
    stored.sort_by_key(|it| (it.metrics["loss"].as_f64().unwrap() * 1e6) as u64);
    let weights = format!("demo/best/{}/state.json", stored[0].name);
    assert!(machine.path(weights).exists());
}
