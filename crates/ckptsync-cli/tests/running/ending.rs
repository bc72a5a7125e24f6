//! Signals, the final flush and the exit status.

use std::os::unix::process::CommandExt;

use rustix::process::Signal;

use crate::machine::{Machine, script};

const IGNORES_TERM: &str =
    "signal.signal(signal.SIGTERM, lambda *_: say('heard')); hf(1); wait_for('never')";

#[test]
fn a_save_just_before_the_exit_is_committed_and_the_status_is_the_trainers() {
    for status in [0, 1, 143] {
        let machine = Machine::new();
        machine
            .run("", &format!("hf(1); os._exit({status})"))
            .with_status(status);
        assert_eq!(machine.stored(), ["checkpoint-1"]);
    }
}

#[test]
fn the_final_model_is_committed_and_comes_back() {
    let machine = Machine::new();
    machine.run("", "hf(1)").with_status(0);
    let trainer = "write('config.json', b'{}'); write('pytorch_model.bin', torch('final'))";
    machine.neighbour().run("", trainer).with_status(0);
    assert_eq!(machine.stored(), ["checkpoint-1"]);
    assert!(!machine.has("store/files"));
    machine.after_restart(
        "assert tag_of('pytorch_model.bin') == 'final' and (OUT / 'config.json').exists()",
    );
}

#[test]
fn a_clean_exit_over_an_unfinished_checkpoint_fails_the_run() {
    let machine = Machine::new();
    machine
        .run("", "hf(1); weights(2)")
        .with_status(74)
        .says("it has no trainer_state.json");
    assert_eq!(machine.stored(), ["checkpoint-1"]);
}

#[test]
fn after_sigterm_the_trainer_is_waited_for_and_its_workers_are_not_signalled() {
    let machine = Machine::new();
    let trainer = "
        worker = subprocess.Popen(['sleep', '90'])
        def leave(*_):
            polled()
            assert worker.poll() is None
            hf(1); worker.kill(); worker.wait(); os._exit(143)
        signal.signal(signal.SIGTERM, leave); wait_for('never')";
    let run = machine.start("--restarts 3 --trace", trainer);
    run.logged("ready").signal(Signal::TERM);
    assert!(!run.end().with_status(143).log.contains("restart"));
    assert_eq!(machine.stored(), ["checkpoint-1"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_process_that_outlives_the_trainer_gets_the_signal_next_and_its_save_is_committed() {
    let machine = Machine::new();
    let saver = "
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), hf(1), os._exit(0)))
        os.setsid(); wait_for('never')";
    let mut command = machine.command("run out store -- sh -c");
    let run = machine.spawn(command.args([r#"python3 -c "$0"; true"#, &script(saver)]));
    run.logged("ready").signal(Signal::TERM);
    run.end().with_status(143);
    assert_eq!(machine.stored(), ["checkpoint-1"]);
}

#[test]
fn a_server_that_the_trainer_leaves_behind_is_neither_waited_for_nor_signalled() {
    let machine = Machine::new();
    let trainer = "
        if os.fork() == 0:
            wait_for('go'); Path('survived').touch(); os._exit(0)
        hf(1)";
    machine.run("", trainer).with_status(0);
    machine.touch("go");
    machine.until(|| machine.has("survived").then_some(()));
}

#[test]
fn usr1_and_usr2_reach_the_trainer_once_and_ckptsync_lives_on() {
    let machine = Machine::new();
    let trainer = "
        for number in signal.SIGUSR1, signal.SIGUSR2:
            signal.signal(number, lambda number, _: say('heard', signal.Signals(number).name))
        wait_for('go'); hf(1)";
    let run = machine.start("", trainer);
    run.logged("ready")
        .signal(Signal::USR1)
        .logged("heard SIGUSR1");
    run.signal(Signal::USR2).logged("heard SIGUSR2");
    machine.touch("go");
    assert_eq!(run.end().with_status(0).log.matches("heard").count(), 2);
    assert_eq!(machine.stored(), ["checkpoint-1"]);
}

#[test]
fn a_signal_to_the_whole_job_is_no_reason_to_restart() {
    let machine = Machine::new();
    let mut command = machine.command("run out store --restarts 1 -- sh -c");
    let run = machine.spawn(
        command
            .arg("echo attempt >&2; kill -TERM 0")
            .process_group(0),
    );
    assert_eq!(run.end().with_status(143).log.matches("attempt").count(), 1);
}

#[test]
fn sigterm_lifts_the_limit_on_bandwidth_and_the_newest_is_stored() {
    let machine = Machine::new();
    let trainer = "
        signal.signal(signal.SIGTERM, lambda *_: (hf(2, size=5_000_000), os._exit(0)))
        hf(1, size=5_000_000); uploading(); wait_for('never')";
    let run = machine.start("--bwlimit 10k", trainer);
    run.logged("ready").signal(Signal::TERM);
    run.end().with_status(0);
    assert_eq!(machine.stored(), ["checkpoint-1", "checkpoint-2"]);
}

#[test]
fn grace_ends_a_trainer_that_will_not_stop() {
    let machine = Machine::new();
    let run = machine.start("--grace 1", IGNORES_TERM);
    run.logged("ready").logged("saved").signal(Signal::TERM);
    run.end().with_status(137).says("heard").says("killing it");
    assert_eq!(machine.stored(), ["checkpoint-1"]);
}

#[test]
fn a_second_signal_cuts_the_wait_for_the_trainer_short() {
    let machine = Machine::new();
    let run = machine.start("", IGNORES_TERM);
    run.logged("ready")
        .signal(Signal::TERM)
        .logged("heard")
        .signal(Signal::TERM);
    run.end().with_status(137);
}

#[test]
#[cfg(feature = "command")]
fn grace_and_a_second_signal_each_end_the_wait_for_a_store_that_hangs() {
    for (options, is_repeated) in [("--grace 1", false), ("", true)] {
        let machine = Machine::new();
        let template = "test ! -e hang || sleep 80; mkdir -p {target} && cp -a {source}/. {target}";
        let template = template.replace("hang", machine.path("hang").to_str().unwrap());
        let mut command = machine.command(&format!(
            "run out store {options} --timeout 300 --sync-template"
        ));
        let trainer = "
        signal.signal(signal.SIGTERM, lambda *_: (Path('hang').touch(), hf(1), os._exit(0)))
        wait_for('never')";
        let run = machine.spawn(command.args([&template, "--", "python3", "-c", &script(trainer)]));
        run.logged("ready").signal(Signal::TERM);
        if is_repeated {
            machine.until(|| {
                machine
                    .has("out/checkpoint-1/trainer_state.json")
                    .then_some(())
            });
            run.signal(Signal::TERM);
        }
        run.end().with_status(74).says("no more time");
        assert!(machine.stored().is_empty());
    }
}

#[test]
fn an_exit_after_sigterm_stores_a_whole_last_save_and_not_half_of_one() {
    for (files, status, ends_with, newest) in [
        ("['model']", 0, 74, "step_1"),
        ("['model', 'optimizer']", 143, 143, "step_2"),
    ] {
        let machine = Machine::new();
        let trainer = format!(
            "
        def save(step, files):
            for name in files: write(f'step_{{step}}/{{name}}.pkl', b'?' * 1000)
        signal.signal(signal.SIGTERM, lambda *_: (save(2, {files}), os._exit({status})))
        save(1, ['model', 'optimizer']); logged('saved'); wait_for('never')"
        );
        let run = machine.start("", &trainer);
        run.logged("ready").signal(Signal::TERM);
        run.end().with_status(ends_with);
        assert_eq!(machine.stored().pop().unwrap(), newest);
    }
}

#[test]
fn an_empty_folder_in_a_templates_mirror_gives_way_to_a_file() {
    let machine = Machine::new();
    std::fs::create_dir_all(machine.path("store/files/STOP")).unwrap();
    let mut command = machine.command("run out store");
    command.args([
        "--sync-template",
        "mkdir -p {target} && cp -a {source}/. {target}",
    ]);
    command.args(["--delete-template", "rm -rf {target}"]);
    command.args(["--", "sh", "-c", "echo now > out/STOP"]);
    machine.spawn(&mut command).end().with_status(0);
    assert_eq!(
        std::fs::read(machine.path("store/files/STOP")).unwrap(),
        b"now\n"
    );
}
