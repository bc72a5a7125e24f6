//! What the trainer finds when it starts, and what keeps it from starting.

use std::fs;
use std::process::Stdio;

use rustix::process::Signal;

use crate::machine::{Machine, NOTHING};

/// The trainer's own way to lose the store before its next save.
const STORE_GOES: &str = "os.rename('store', 'away'); Path('store').touch()";

fn bring_store_back(machine: &Machine) {
    fs::remove_file(machine.path("store")).unwrap();
    fs::rename(machine.path("away"), machine.path("store")).unwrap();
}

#[test]
fn the_command_gets_the_resume_arguments_only_if_there_is_a_checkpoint() {
    let machine = Machine::new();
    let dir = machine
        .path("")
        .canonicalize()
        .unwrap()
        .join("it's $a (dir)");
    let echo = || {
        let mut command = machine.command("run");
        command
            .arg(&dir)
            .args(["store", "--resume-arg=--from {} 'a b'", "--", "sh", "-c"]);
        command.args([
            r#"IFS='|'; echo "$CKPTSYNC_DIR|${CKPTSYNC_RESUME-unset}|$*""#,
            "sh",
        ]);
        machine
            .spawn(command.env("CKPTSYNC_RESUME", "stale"))
            .end()
            .with_status(0)
            .stdout
    };
    assert_eq!(echo(), format!("{}|unset|\n", dir.display()));
    machine.run("", "hf(5)").with_status(0);
    let (dir, path) = (dir.display(), format!("{}/checkpoint-5", dir.display()));
    assert_eq!(echo(), format!("{dir}|{path}|--from|{path}|a b\n"));
}

#[test]
fn the_command_keeps_stdin_and_stdout() {
    let machine = Machine::new();
    fs::write(machine.path("typed"), "hello").unwrap();
    let typed = Stdio::from(fs::File::open(machine.path("typed")).unwrap());
    let run = machine.spawn(machine.command("run out store -- cat").stdin(typed));
    assert_eq!(run.end().with_status(0).stdout, "hello");
}

#[test]
fn bad_arguments_are_refused_before_the_store_or_the_folder_is_touched() {
    for (line, status, text) in [
        ("out store", 2, "COMMAND"),
        ("out store -- no-such-trainer", 1, "no-such-trainer"),
        ("out store --keep 0 -- true", 2, "--keep"),
        ("out store --keep-local 0 -- true", 2, "--keep-local"),
        ("out store --restarts -1 -- true", 2, "--restarts"),
        ("out store --every 0 -- true", 2, "--every"),
        ("out store --pattern a[ -- true", 1, "--pattern"),
        ("out store --marker /DONE -- true", 1, "--marker"),
        ("out store --resume-arg=' -- true", 1, "--resume-arg"),
        ("out nowhere://x -- true", 1, "nowhere"),
        ("out out/store -- true", 1, "inside"),
        ("log store -- true", 1, "not a folder"),
    ] {
        let machine = Machine::new();
        machine
            .ckptsync(&format!("run {line}"))
            .with_status(status)
            .says(text);
        assert!(!machine.has("store") && !machine.has("out"), "{line}");
    }
}

#[test]
fn a_store_that_cannot_be_trusted_to_be_empty_stops_the_run() {
    let unlistable = Machine::new();
    unlistable.touch("store");
    let foreign = Machine::new();
    foreign.python("os.mkdir('store'); Path('store/thesis.tex').touch()");
    let damaged = Machine::new();
    damaged.neighbour().run("", "hf(1)").with_status(0);
    damaged.python("next(Path('store/data').rglob('optimizer.pt')).write_text('x')");
    for machine in [unlistable, foreign, damaged] {
        machine
            .ckptsync("run out store -- touch started")
            .with_status(1)
            .says("hint: ");
        assert!(!machine.has("started"));
    }
}

#[test]
fn a_flipped_byte_in_the_newest_checkpoint_gives_a_loud_fall_back() {
    let machine = Machine::new();
    machine.neighbour().run("", "hf(1); hf(2)").with_status(0);
    machine.python(
        "
        path = next(Path('store/data').rglob('checkpoint-2/optimizer.pt'))
        path.chmod(0o644); path.write_bytes(b'X' + path.read_bytes()[1:])",
    );
    let run = machine.run(
        "--keep 1",
        "assert os.listdir(OUT) == [RESUME] == ['checkpoint-1']; hf(2)",
    );
    run.with_status(0)
        .says("warning")
        .says("checkpoint-2/optimizer.pt");
    machine.after_restart("assert tag_of(RESUME + '/optimizer.pt') == '2'");
}

#[test]
fn a_signal_during_the_restore_ends_the_run_and_the_next_restores_whole() {
    for (signal, status) in [(Signal::TERM, 143), (Signal::KILL, -1)] {
        let machine = Machine::new();
        machine
            .neighbour()
            .run("", "hf(1, size=3_000_000)")
            .with_status(0);
        let run = machine.start("--bwlimit 20k", "Path('started').touch()");
        machine.until(|| machine.has(".out.ckptsync/restore").then_some(()));
        run.signal(signal);
        run.end().with_status(status);
        assert!(!machine.has("started"));
        assert_eq!(machine.local(), NOTHING);
        machine
            .run("", "assert tag_of(RESUME + '/pytorch_model.bin') == '1'")
            .with_status(0);
    }
}

#[test]
fn an_old_disk_resumes_from_the_rollback_that_another_machine_made() {
    let machine = Machine::new();
    machine
        .run("", "hf(500); hf(700); write('last.ckpt', torch(700))")
        .with_status(0);
    let rollback = "shutil.rmtree('out/checkpoint-700'); os.remove('out/last.ckpt'); hf(550)";
    machine.neighbour().run("", rollback).with_status(0);
    let run = machine.run("", "assert RESUME == 'checkpoint-550'");
    run.with_status(0)
        .says("checkpoint-700 conflicts with the stored");
    assert!(machine.has("out/checkpoint-500") && !machine.has("out/checkpoint-700"));
    assert_eq!(machine.stored().pop().unwrap(), "checkpoint-550");
}

#[test]
fn the_disk_that_wrote_the_newest_uploads_what_it_has_beyond_it() {
    for (first, second, name) in [
        ("hf(1)", "hf(2)", "checkpoint-2/optimizer.pt"),
        (
            "write('last.pt', torch(1))",
            "write('last.pt', torch(2))",
            "last.pt",
        ),
        ("hf(1)", "write('final.pt', torch(2))", "final.pt"),
        (
            "hf(1)",
            "write('step_2/a.pt', torch(2)); write('step_2/b', b'?')",
            "step_2/a.pt",
        ),
    ] {
        let machine = Machine::new();
        let run = machine.run(
            "",
            &format!("{first}; logged('saved'); {STORE_GOES}; {second}"),
        );
        run.with_status(74)
            .says("not every checkpoint reached the store");
        bring_store_back(&machine);
        let check = format!("assert tag_of('{name}') == '2'");
        machine.run("", &check).with_status(0);
        machine.after_restart(&check);
    }
}

#[test]
fn without_its_work_folder_a_disk_trusts_the_store() {
    let machine = Machine::new();
    machine.run("", "hf(1)").with_status(0);
    machine.python("hf(2); shutil.rmtree('.out.ckptsync')");
    machine
        .run("", "assert os.listdir(OUT) == [RESUME] == ['checkpoint-1']")
        .with_status(0);
}

#[test]
fn a_quiet_checkpoint_is_adopted_unless_a_watched_trainer_died_over_it() {
    let unwatched = Machine::new();
    unwatched.python("write('step_1/state', b'?')");
    unwatched
        .run("", "assert RESUME == 'step_1'")
        .with_status(0)
        .says("guess");
    assert_eq!(unwatched.stored(), ["step_1"]);

    let watched = Machine::new();
    watched
        .run(
            "--settle 60",
            "time.sleep(0.1); write('step_1/state', b'?'); die()",
        )
        .with_status(137);
    watched
        .run("", "assert os.listdir(OUT) == []")
        .with_status(0);
    assert_eq!(watched.stored(), NOTHING);
}

#[test]
fn a_resumed_run_sends_nothing_back_and_its_next_checkpoint_has_the_restored_companions() {
    let machine = Machine::new();
    let trainer = "write('step=1.ckpt', torch(1)); write('best.pt', torch(1)); os.symlink('step=1.ckpt', 'out/last.ckpt')";
    machine.neighbour().run("", trainer).with_status(0);
    let idle = machine.run("--trace", "polled()").with_status(0);
    assert!(!idle.log.contains("saved"), "{}", idle.log);
    machine
        .run("--keep 1", "write('step=2.ckpt', torch(2))")
        .with_status(0);
    machine.after_restart("assert (tag_of('last.ckpt'), tag_of('best.pt')) == ('2', '1')");
}

#[test]
fn a_second_run_on_one_folder_is_refused_and_the_first_goes_on() {
    let machine = Machine::new();
    let first = machine.start("", "wait_for('go'); hf(1)");
    first.logged("ready");
    let second = machine.command("run out store -- true").output().unwrap();
    assert!(String::from_utf8_lossy(&second.stderr).contains("another ckptsync is using"));
    machine.touch("go");
    first.end().with_status(0);
    assert_eq!(machine.stored(), ["checkpoint-1"]);
}

#[test]
fn the_work_folder_goes_where_it_is_told() {
    let machine = Machine::new();
    machine.run("--work-dir elsewhere", "hf(1)").with_status(0);
    assert_eq!(fs::read_dir(machine.path("elsewhere")).unwrap().count(), 1);
    assert!(!machine.has(".out.ckptsync"));
    assert_eq!(machine.local(), ["checkpoint-1"]);
}

#[test]
fn a_restart_resumes_from_the_last_whole_checkpoint_without_waiting_for_the_store() {
    let machine = Machine::new();
    let trainer = format!(
        "
        if RESUME == 'nothing':
            {STORE_GOES}; hf(1); weights(2); die()
        assert os.listdir(OUT) == [RESUME] == ['checkpoint-1']
        os.remove('store'); os.rename('away', 'store'); hf(2)"
    );
    machine
        .run("--restarts 1", &trainer)
        .with_status(0)
        .says("restart 1 of 1");
    assert_eq!(machine.stored(), ["checkpoint-1", "checkpoint-2"]);
}

#[test]
fn a_restart_fetches_what_the_failed_trainer_destroyed() {
    let machine = Machine::new();
    let trainer = "
        if RESUME == 'nothing':
            write('last.pt', torch(1)); logged('saved'); write('last.pt', torch(2)[:50]); die()
        assert tag_of(RESUME) == '1'
        write('last.pt', torch(3))";
    machine.run("--restarts 1", trainer).with_status(0);
    machine.after_restart("assert tag_of('last.pt') == '3'");
}

#[test]
fn restarts_run_out_and_leave_the_last_status() {
    let run = Machine::new()
        .run("--restarts 2", "say('attempt'); sys.exit(7)")
        .with_status(7);
    assert_eq!(run.log.matches("attempt").count(), 3);
}

#[test]
fn a_checkpoint_from_save_is_resumed_from_whatever_its_name() {
    for (path, name) in [("imported/state", "imported"), ("z.pt", "z.pt")] {
        let machine = Machine::new();
        machine.python(&format!("write('{path}', torch(1))"));
        machine
            .ckptsync(&format!("save out/{name} store"))
            .with_status(0);
        machine.python("shutil.rmtree('out'); write('a.pt', torch(0))");
        let trainer = format!("assert RESUME == '{name}'; write('last.pt', torch(2))");
        machine.run("", &trainer).with_status(0);
        assert_eq!(machine.stored(), [name, "last.pt"]);
        assert!(!machine.has("store/files"));
    }
}

#[test]
fn a_signal_during_a_restart_still_stores_the_last_checkpoint() {
    let machine = Machine::new();
    let trainer =
        "write('last.pt', torch(1, 2_000_000)); uploading(); write('last.pt', b''); die()";
    let run = machine.start("--restarts 1 --bwlimit 10k --verbose", trainer);
    run.logged("restart 1").logged("goes through the store");
    run.signal(Signal::TERM);
    run.end().with_status(137);
    machine.after_restart("assert tag_of('last.pt') == '1'");
}

#[test]
fn a_higher_number_that_counts_something_else_is_not_set_aside() {
    for (first, second) in [
        ("step_1000.pt", "epoch_1.pt"),
        ("epoch_1_step_200.pt", "epoch_2_step_100.pt"),
    ] {
        let machine = Machine::new();
        let trainer =
            format!("write('{first}', torch(1)); logged('saved'); write('{second}', torch(2))");
        machine.run("", &trainer).with_status(0);
        let check = format!("assert RESUME == '{second}' and tag_of('{first}') == '1'");
        machine.run("", &check).with_status(0);
    }
}

#[test]
fn watch_says_that_it_leaves_out_checkpoints_behind_the_stores() {
    let machine = Machine::new();
    machine.neighbour().run("", "hf(20)").with_status(0);
    machine.python("hf(15)");
    let watch = machine.spawn(&mut machine.command("watch out store"));
    watch.logged("checkpoint-15 and earlier checkpoints are not uploaded");
}

#[test]
fn a_disk_that_fills_during_the_restore_stops_the_run_and_the_next_restores_whole() {
    let machine = Machine::new();
    machine
        .neighbour()
        .run("", "hf(1, size=300_000)")
        .with_status(0);
    let mut limited = std::process::Command::new("sh");
    limited.current_dir(machine.path("")).env_clear().args([
        "-c",
        r#"trap '' XFSZ; ulimit -f 100; exec "$0" run out store -- /bin/sh -c ': > started'"#,
        env!("CARGO_BIN_EXE_ckptsync"),
    ]);
    let run = machine.spawn(&mut limited).end();
    run.with_status(1).says("cannot restore checkpoint-1");
    assert!(!machine.has("started"));
    assert_eq!(machine.local(), NOTHING);
    machine
        .run("", "assert tag_of(RESUME + '/pytorch_model.bin') == '1'")
        .with_status(0);
}

#[test]
fn a_checkpoint_that_is_damaged_in_the_store_and_whole_here_is_sent_again() {
    let (first, trainer) = (Machine::new(), "hf(1); hf(2)");
    let second = first.neighbour();
    first.run("", trainer).with_status(0);
    second.ckptsync("restore store out").with_status(0);
    first.python("next(Path('store/data').rglob('checkpoint-2/optimizer.pt')).write_text('x')");
    first.ckptsync("verify store").with_status(1);
    second
        .run("--keep 2", "assert RESUME == 'checkpoint-2'")
        .with_status(0)
        .says("saved checkpoint-2");
    second.after_restart("assert tag_of('checkpoint-2/optimizer.pt') == '2'");
}

#[test]
fn a_run_whose_only_files_the_store_cannot_take_fails() {
    let trainer = "Path('store/files').touch(); write('notes/a.txt', b'a')";
    Machine::new()
        .run("", trainer)
        .with_status(74)
        .says("cannot mirror ");
}
