//! The example tuner, with its archive and its results on MinIO.

use std::collections::BTreeSet;
use std::fs;

use integration_tests::{Machine, Minio, Run, tools, wait_until};
use rustix::process::Signal;

/// Python loads this from the archive. With HOLD set, a trial hangs after its fourth step.
const HOLD: &str = "
import os, time
sleep, steps = time.sleep, iter(range(99))
time.sleep = lambda _: sleep(3600 if next(steps) == 4 and 'HOLD' in os.environ else 0)
";
const TRIALS: [&str; 3] = ["0_05", "0_3", "1_05"];

#[test]
fn a_killed_tuner_carries_on_from_the_bucket_on_another_machine() {
    let minio = Minio::start();
    let (zip, sweep) = (minio.uri("code/trial.zip"), minio.uri("sweep"));
    let tuner = |machine: &Machine| {
        let mut command = machine.command(env!("CARGO_BIN_EXE_tuner"));
        command.args([&zip, "tuner", &sweep]);
        command
    };
    let key =
        |trial: &str, step: u32| format!("sweep/rate-{trial}/checkpoints/step-{step:02}.json");
    let state_key = |trial: &str| format!("sweep/rate-{trial}/metadata.json");

    let first = Machine::new().connected_to(&minio).with_env("HOLD", "1");
    first.write("sitecustomize.py", HOLD);
    let script = tools::in_checkout("crates/ckptsync/examples/tuner/trial.py");
    let mut pack = first.command("python3");
    pack.args(["-m", "zipfile", "-c", "trial.zip", "sitecustomize.py"])
        .arg(script)
        .succeeds();
    first
        .command("s5cmd")
        .args(["cp", "trial.zip", &zip])
        .succeeds();

    let running = tuner(&first).start();
    running.wait_until("each trial's fourth step is mirrored", |_| {
        let keys = minio.keys("sweep/");
        let is_mirrored = |trial| keys.contains(&key(trial, 4)) && keys.contains(&state_key(trial));
        let has_firsts = [1, 2].iter().all(|&step| keys.contains(&key("1_05", step)));
        has_firsts && TRIALS.into_iter().all(is_mirrored)
    });
    let job_folders = || {
        let names = fs::read_dir(first.home().with_file_name("tmp")).unwrap();
        let names = names.map(|item| item.unwrap().file_name().into_string().unwrap());
        names
            .filter(|name| name.starts_with("ckptsync-job-"))
            .count()
    };
    assert_eq!(job_folders(), 3);
    running.signal(Signal::KILL);
    wait_until("the trials have ended and their folders are gone", || {
        job_folders() == 0
    });

    let second = Machine::new().connected_to(&minio);
    let printed = tuner(&second).succeeds().stdout;
    for rate in TRIALS.map(|trial| trial.replace('_', ".")) {
        for line in ["run 1", "starting after step 4", "saved step 10"] {
            assert!(
                printed.contains(&format!("rate {rate}: {line}\n")),
                "{printed}"
            );
        }
    }
    assert!(
        printed.contains("rate-0_3/checkpoints/step-10.json with loss"),
        "{printed}"
    );

    // The highest rate diverges, so its first checkpoints are its best.
    let kept = [
        ("0_05", 9),
        ("0_05", 10),
        ("0_3", 9),
        ("0_3", 10),
        ("1_05", 1),
        ("1_05", 2),
        ("1_05", 10),
    ];
    let mut expected = BTreeSet::from(kept.map(|(trial, step)| key(trial, step)));
    expected.extend(TRIALS.map(state_key));
    assert_eq!(minio.keys("sweep/"), expected);
}
