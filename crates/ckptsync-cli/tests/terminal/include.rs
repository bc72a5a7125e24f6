use std::fs;

use serde_json::Value;

use crate::Machine;

fn saved(options: &str) -> Machine {
    let machine = Machine::new();
    for file in [
        "model.safetensors",
        "optimizer.pt",
        "unet/a.safetensors",
        "unet/config.json",
    ] {
        machine.write(&format!("step-1/{file}"), file);
    }
    machine.save(1, options);
    machine
}

/// The files in `out/step-1`.
fn restored(machine: &Machine) -> Vec<String> {
    let top = machine.path("out/step-1");
    let all = walkdir::WalkDir::new(&top).sort_by_file_name().into_iter();
    let files = all
        .map(Result::unwrap)
        .filter(|it| it.file_type().is_file());
    files
        .map(|it| it.path().strip_prefix(&top).unwrap().display().to_string())
        .collect()
}

#[test]
fn only_what_matches_is_fetched_in_either_layout() {
    for layout in ["--layout plain", "--layout packed"] {
        let machine = saved(layout);
        let ended = machine.ckptsync("restore store out --include *.safetensors");
        let ended = ended.says("restored 2 files of step-1 (35 B");
        assert_eq!(
            restored(&machine),
            ["model.safetensors", "unet/a.safetensors"]
        );
        let first = ended.stdout.lines().next().unwrap();
        assert_eq!(fs::read_to_string(first).unwrap(), "model.safetensors");
    }
}

#[test]
fn a_glob_with_a_slash_starts_at_the_checkpoint_or_at_dir() {
    let machine = saved("");
    machine
        .ckptsync("restore store out --include unet/*.json --include step-1/opt*")
        .with_status(0);
    assert_eq!(restored(&machine), ["optimizer.pt", "unet/config.json"]);
}

#[test]
fn the_other_files_in_dir_stay_and_a_full_restore_can_follow() {
    let machine = saved("");
    machine.write("out/step-1/notes", "mine");
    machine.write("out/step-1/weights", "other");
    machine
        .ckptsync("restore store out --include weights")
        .says("moved step-1/weights");
    assert_eq!(restored(&machine), ["notes", "weights"]);
    machine.ckptsync("restore store out").with_status(0);
    assert_eq!(restored(&machine).len(), 5);
}

#[test]
fn a_glob_that_matches_nothing_fails_and_names_the_files() {
    let machine = saved("");
    let ended = machine
        .ckptsync("restore store out --include *.bin")
        .with_status(1);
    ended
        .says("no file matches --include")
        .says("step-1/model.safetensors");
    machine
        .ckptsync("restore store out --include a[")
        .with_status(1)
        .says("cannot use --include");
}

#[test]
fn intact_files_of_a_damaged_checkpoint_are_restored_and_it_stays_damaged() {
    let machine = saved("");
    let listed =
        || serde_json::from_str::<Value>(&machine.ckptsync("ls store --json").stdout).unwrap();
    fs::write(
        format!("{}/optimizer.pt", listed()[0]["uri"].as_str().unwrap()),
        "bad",
    )
    .unwrap();
    machine.ckptsync("verify store").with_status(1);
    machine
        .ckptsync("restore store out --include weights")
        .with_status(0);
    assert_eq!(listed()[0]["damaged"], true);
    machine
        .ckptsync("restore store out --include *.pt")
        .with_status(1)
        .says("is damaged");
}
