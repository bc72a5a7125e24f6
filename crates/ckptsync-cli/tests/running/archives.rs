//! `run --archive`, `--cluster` and `--task`.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::machine::Machine;

/// Saves the next checkpoint into the relative path `runs/out`, with a module of the archive.
const TRAINER: &str = "
import os, sys, helper
resume = os.environ.get('CKPTSYNC_RESUME')
step = int(open(resume + '/step.json').read()) + 1 if resume else 1
os.makedirs(f'runs/out/step-{step}')
open(f'runs/out/step-{step}/step.json', 'w').write(str(step))
print(step, os.environ['PYTHONPATH'].replace(os.getcwd(), 'HERE'))
";

/// A machine with `code/job.zip`, and an empty `tmp`.
fn machine() -> Machine {
    let machine = Machine::new();
    for folder in ["code", "tmp"] {
        fs::create_dir(machine.path(folder)).unwrap();
    }
    fs::write(machine.path("train.py"), TRAINER).unwrap();
    machine.python(
        "
        import zipfile
        with zipfile.ZipFile('code/job.zip', 'w', zipfile.ZIP_DEFLATED) as archive:
            archive.write('train.py')
            archive.writestr('helper.py', '')
        os.remove('train.py')",
    );
    machine
}

fn run(machine: &Machine, line: &str) -> Command {
    let mut command = machine.command(&format!("run runs/out store {line}"));
    command.env("TMPDIR", machine.path("tmp"));
    command
}

fn tmp_is_empty(machine: &Machine) -> bool {
    fs::read_dir(machine.path("tmp")).unwrap().next().is_none()
}

#[test]
fn dir_and_the_store_stay_where_they_were_typed_and_the_job_resumes() {
    let machine = machine();
    for step in 1..=2 {
        let mut command = run(&machine, "--archive code/job.zip -- python3 train.py");
        let ended = machine.spawn(command.env("PYTHONPATH", "/mine")).end();
        assert_eq!(ended.with_status(0).stdout, format!("{step} HERE:/mine\n"));
        assert!(machine.has(&format!("runs/out/step-{step}/step.json")) && tmp_is_empty(&machine));
        fs::remove_dir_all(machine.path("runs")).unwrap();
    }
    assert_eq!(machine.stored(), ["step-1", "step-2"]);
}

#[cfg(feature = "command")]
#[test]
fn an_archive_comes_from_a_backend_that_moves_only_folders_and_nothing_is_written_there() {
    let machine = machine();
    let (root, copy) = (machine.path(""), "cp -a {source}/. {target}");
    let config =
        format!("[backends.vault]\ntype='command'\nroot={root:?}\nup='{copy}'\ndown='{copy}'");
    fs::write(machine.path("config.toml"), config).unwrap();
    let from = |name| {
        let line =
            format!("--config config.toml --archive vault://code/{name} -- python3 train.py");
        machine.spawn(&mut run(&machine, &line)).end()
    };
    from("typo.zip")
        .with_status(1)
        .says("vault://code/typo.zip: there is no such file");
    assert_eq!(from("job.zip").with_status(0).stdout, "1 HERE\n");
    assert_eq!(fs::read_dir(machine.path("code")).unwrap().count(), 1);
    assert!(tmp_is_empty(&machine));
}

#[test]
fn the_command_learns_its_cluster_and_its_task() {
    let machine = machine();
    let cluster = r#"{"chief":["h0:2222"],"worker":["h1:2222"]}"#;
    fs::write(
        machine.path("cluster.json"),
        format!("\u{feff}{cluster}\r\n"),
    )
    .unwrap();
    let mut command = run(
        &machine,
        "--cluster cluster.json --task worker:0 -- printenv TF_CONFIG",
    );
    let printed = machine.spawn(&mut command).end().with_status(0).stdout;
    let expected = format!(r#"{{"cluster":{cluster},"task":{{"index":0,"type":"worker"}}}}"#);
    let parsed = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_eq!(parsed(&printed), parsed(&expected));
}

#[test]
fn bad_input_stops_the_run_before_it_touches_the_store_and_leaves_no_folder() {
    let machine = machine();
    let whole = fs::read(machine.path("code/job.zip")).unwrap();
    fs::write(machine.path("cut.zip"), &whole[..whole.len() - 30]).unwrap();
    fs::write(machine.path("one.json"), r#"{"chief": ["h:1"]}"#).unwrap();
    fs::write(machine.path("two.json"), r#"{"chief": ["h:1", "h:2"]}"#).unwrap();
    for (line, status, cause) in [
        (
            "--archive cut.zip -- true",
            1,
            "cut.zip: not a zip file, or truncated",
        ),
        ("--archive typo.zip -- true", 1, "typo.zip"),
        (
            "--archive code/job.zip -- ./train.py",
            1,
            "it is not executable",
        ),
        ("--cluster two.json -- true", 1, "two.json: it has 2 chiefs"),
        ("--cluster cut.zip -- true", 1, "cannot use cut.zip"),
        (
            "--cluster one.json --task worker:0 -- true",
            1,
            "no task worker:0",
        ),
        (
            "--cluster one.json --task chief -- true",
            2,
            "such as worker:1",
        ),
        ("--task chief:0 -- true", 2, "--cluster"),
    ] {
        machine
            .spawn(&mut run(&machine, line))
            .end()
            .with_status(status)
            .says(cause);
        assert!(tmp_is_empty(&machine) && !machine.has("store"), "{line}");
    }
}

#[test]
fn the_folder_goes_after_a_signal_and_outlasts_a_killed_ckptsync_only_as_long_as_the_trainer() {
    let script = r#"echo started >&2; until [ -e "$0/go" ] || [ ! -d "$0" ]; do sleep 0.05; done
        test -e helper.py && touch "$0/had-its-files""#;
    for signal in [Signal::TERM, Signal::KILL] {
        let machine = machine();
        let mut command = run(&machine, "--archive code/job.zip -- sh -c");
        let running = machine.spawn(command.arg(script).arg(machine.path("")));
        running.logged("started").signal(signal);
        running.end();
        assert_eq!(tmp_is_empty(&machine), signal == Signal::TERM);
        machine.touch("go");
        machine.until(|| tmp_is_empty(&machine).then_some(()));
        assert_eq!(machine.has("had-its-files"), signal == Signal::KILL);
    }
}
