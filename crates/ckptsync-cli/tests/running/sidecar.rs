//! `watch` and `scan`.

use rustix::process::Signal;

use crate::machine::Machine;

#[test]
fn watch_stores_what_was_there_and_what_comes_and_moves_nothing() {
    let machine = Machine::new();
    machine.python("hf(1); weights(2)");
    let watch = machine.spawn(&mut machine.command("watch out store --settle 0.1"));
    watch.logged("saved checkpoint-1");
    machine.python("hf(2); weights(3)");
    watch.logged("saved checkpoint-2").signal(Signal::TERM);
    watch
        .end()
        .with_status(0)
        .says("checkpoint-3 is not finished");
    assert_eq!(machine.stored(), ["checkpoint-1", "checkpoint-2"]);
    assert_eq!(machine.local().len(), 3);
}

#[test]
fn watch_lingers_for_the_last_save_until_a_second_signal() {
    let machine = Machine::new();
    let watch = machine.spawn(&mut machine.command("watch out store --linger 300"));
    watch
        .logged("watching")
        .signal(Signal::TERM)
        .logged("got SIGTERM");
    machine.python("hf(1)");
    watch.logged("saved checkpoint-1").signal(Signal::TERM);
    watch.end().with_status(0);
}

#[test]
fn watch_after_a_restore_sends_only_what_is_new() {
    let machine = Machine::new();
    machine
        .neighbour()
        .run("", "hf(1); write('best.pt', torch(1))")
        .with_status(0);
    machine.ckptsync("restore store out").with_status(0);
    machine.python("hf(2)");
    let watch = machine.spawn(&mut machine.command("watch out store"));
    watch.logged("watching").signal(Signal::TERM);
    assert_eq!(watch.end().with_status(0).log.matches("saved").count(), 1);
    assert_eq!(machine.stored(), ["checkpoint-1", "checkpoint-2"]);
}

#[test]
fn watch_says_by_its_status_that_the_last_checkpoint_was_not_stored() {
    let machine = Machine::new();
    let watch = machine.spawn(&mut machine.command("watch out store"));
    watch.logged("watching");
    machine.python("os.rename('store', 'away'); Path('store').touch(); hf(1)");
    watch.signal(Signal::TERM);
    watch.end().with_status(74);
}

#[test]
fn scan_gives_the_reason_for_each_entry_and_changes_nothing() {
    let machine = Machine::new();
    machine.python(
        "
        hf(1); weights(2); write('last.pt', torch(1)[:50]); write('latest', b'checkpoint-1')
        write('tmp-checkpoint-3/a', b''); write('train.log', b''); write('wandb/a', b'')",
    );
    let table = machine
        .ckptsync("scan out --exclude wandb")
        .with_status(0)
        .stdout;
    for (path, state, why) in [
        ("checkpoint-1", "finished", "it has its trainer_state.json"),
        ("checkpoint-2", "waiting", "it has no trainer_state.json"),
        ("last.pt", "waiting", "last.pt is cut short"),
        ("latest", "finished", "it names checkpoint-1"),
        ("tmp-checkpoint-3", "ignored", "renamed"),
        ("wandb", "ignored", "--exclude"),
        ("train.log", "mirrored", "named like a log or a result"),
    ] {
        let line = table.lines().find(|line| line.starts_with(path)).unwrap();
        assert!(line.contains(state) && line.ends_with(why), "{table}");
    }
    assert!(!machine.has(".out.ckptsync"));
    machine
        .ckptsync("scan missing")
        .with_status(1)
        .says("missing");
}
