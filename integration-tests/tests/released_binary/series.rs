//! Stores with several series, or with checkpoints that need earlier ones, in the hands of a release
//! that knows neither.

use integration_tests::{Machine, Run};

use crate::version::Version;

const WITHOUT_SERIES: Version = Version::Released("0.1.0");

fn names(machine: &Machine) -> Vec<String> {
    let listed = machine.checkpoints("store").into_iter();
    listed.map(|it| it.name).collect()
}

/// Runs a shell script under `version`, on an empty disk. It has `save FILE`, which writes a file and
/// waits for its commit.
fn train(machine: &Machine, version: Version, options: &str, script: &str) {
    let _ = std::fs::remove_dir_all(machine.path("out"));
    let save = r#"save() {
        commits=$(grep -c ' saved ' log); mkdir -p "out/$(dirname "$1")"; printf '\0%s' "$1" >"out/$1"
        until [ "$(grep -c ' saved ' log)" -gt "$commits" ]; do sleep 0.05; done
    }"#;
    let line = format!(r#"exec "$0" run out store --settle 0.2 {options} -- sh -ec "$1" 2>log"#);
    let mut command = machine.command("sh");
    command.args(["-c", &line]).arg(version.binary());
    command.arg(format!("set +e; {save}\n{script}")).succeeds();
}

#[test]
fn a_release_restores_the_newest_trial_and_deletes_nothing() {
    let machine = Machine::new();
    let script = "save fold_0/step_1/a; save fold_0/step_2/a; save fold_1/step_1/a";
    train(&machine, Version::Current, "", script);
    let script = r#"test "${CKPTSYNC_RESUME#*/out/}" = fold_1/step_1 && save fold_1/step_2/a"#;
    train(&machine, WITHOUT_SERIES, "--keep 1", script);
    assert_eq!(names(&machine).len(), 4);

    let script = "test -f out/fold_0/step_2/a && test -f out/fold_1/step_2/a";
    train(&machine, Version::Current, "--keep 1", script);
    assert_eq!(names(&machine), ["fold_0/step_2", "fold_1/step_2"]);
}

#[test]
fn the_checkpoints_of_a_release_are_pruned_by_the_series_that_continues_them() {
    let machine = Machine::new();
    train(&machine, WITHOUT_SERIES, "", "save step_1/a; save step_2/a");
    train(&machine, Version::Current, "--keep 1", "save step_3/a");
    assert_eq!(names(&machine), ["step_3"]);
    train(&machine, WITHOUT_SERIES, "--keep 1", "save step_4/a");
    assert_eq!(names(&machine), ["step_4"], "one series needs no guard");
}

#[test]
fn a_release_refuses_a_checkpoint_that_needs_earlier_ones() {
    let machine = Machine::new();
    train(
        &machine,
        Version::Current,
        "",
        "save gen_1.pop; save gen_2.pop; save gen_3.pop",
    );
    for words in [
        "restore store old",
        "prune store --keep 1",
        "run old store -- true",
    ] {
        let mut command = machine.command(WITHOUT_SERIES.binary());
        let refused = command.args(words.split(' ')).start().wait();
        assert!(
            !refused.status.success() && refused.stderr.contains("upgrade"),
            "{refused}"
        );
    }
    train(
        &machine,
        Version::Current,
        "--keep 1",
        "test $(ls out | wc -l) = 3",
    );
}
