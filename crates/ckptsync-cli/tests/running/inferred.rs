//! Trainers whose names and formats no row knows.

use crate::machine::Machine;

const QUICK: &str = "--settle 0.5";

#[test]
fn files_that_are_rewritten_together_come_back_from_one_save() {
    let machine = Machine::new();
    let trainer = "
        write('settings.yaml', b'lr: 1')
        for step in 1, 2, 3:
            write('brain.q', blob(step, 9000)); write('moments.q', blob(step)); commits(step)
        write('brain.q', blob(4, 9000)); die()";
    let options = format!("{QUICK} --keep 1");
    machine.run(&options, trainer).with_status(137);
    assert_eq!(
        machine.stored(),
        ["brain.q", "brain.q"],
        "a guess keeps the save before it"
    );
    let check = "
        assert RESUME == 'brain.q' and listing() == ['brain.q', 'moments.q', 'settings.yaml']
        assert (OUT / 'brain.q').read_bytes() == blob(3, 9000)
        assert (OUT / 'moments.q').read_bytes() == blob(3)";
    machine.after_restart(check);
    machine.run("", check).with_status(0);
}

#[test]
fn saves_that_are_never_deleted_are_stored_once_and_all_come_back() {
    for (name, last, pattern) in [
        ("gen{:04}.pop", "gen0005.pop", "gen[0-9]*.pop"),
        ("cp-{:04}.keras", "cp-0005.keras", "cp-[0-9]*.keras"),
        ("net_g_{}000.pth", "net_g_5000.pth", "net_g_[0-9]*.pth"),
        (
            "weights-improvement-{:02}-0.8.keras",
            "weights-improvement-05-0.8.keras",
            "weights-improvement-[0-9]*.keras",
        ),
        ("dump-{}/a.dat", "dump-5", "dump-[0-9]*"),
    ] {
        let machine = Machine::new();
        let save = format!("def save(step): write('{name}'.format(step), blob(step, 50_000))\n");
        let train = |steps| {
            format!(
                "{save}for count, step in enumerate({steps}): save(step); commits(count + 1)\ndie()"
            )
        };
        let options = format!("{QUICK} --keep 1");
        let hint = format!("--pattern '{pattern}'");
        machine
            .run(&options, &train("[1, 2, 3]"))
            .with_status(137)
            .says(&hint);
        machine
            .neighbour()
            .run(&options, &train("[4, 5]"))
            .with_status(137);
        assert_eq!(machine.stored_bytes(), 5 * 50_000, "{name}");
        machine.after_restart(&format!(
            "assert RESUME == '{last}' and len(listing()) == 5, listing()"
        ));

        let reader = machine.neighbour();
        reader.ckptsync("prune store --keep 1").with_status(0);
        let restored = reader.ckptsync("restore store out").with_status(0);
        assert!(
            restored.stdout.trim().ends_with(last),
            "{}",
            restored.stdout
        );
        assert_eq!(reader.local().len(), 5);

        let told = Machine::new();
        told.run(
            &format!("{options} --pattern {pattern}"),
            &train("[1, 2, 5]"),
        );
        assert_eq!(told.stored(), [last]);
    }
}

#[test]
fn a_save_that_the_trainer_deletes_is_pruned_and_does_not_return() {
    let machine = Machine::new();
    let trainer = "
        for step in range(1, 6):
            write(f'ring/{step}0.q', blob(step, 50_000)); write(f'notes_{step}0.txt', b'fine')
            (OUT / f'ring/{step - 2}0.q').unlink(missing_ok=True); commits(step)";
    machine
        .run(&format!("{QUICK} --keep 1"), trainer)
        .with_status(0);
    assert_eq!(machine.stored(), ["ring/30.q", "ring/40.q", "ring/50.q"]);
    machine.after_restart(
        "
        notes = [f'notes_{step}0.txt' for step in range(1, 6)]
        assert listing() == notes + ['ring/40.q', 'ring/50.q'], listing()",
    );
}

#[test]
fn what_a_script_writes_before_its_first_checkpoint_is_stored_but_not_resumed_from() {
    let machine = Machine::new();
    let trainer = "
        write('config.json', b'{}'); write('command.txt', b'train'); write('scaler.pkl', blob(1))
        write('samples/0.npy', blob(2)); write('loss.png', blob(3))
        until(lambda: list(Path('store/files').glob('command.txt'))); die()";
    machine.run(QUICK, trainer).with_status(137);
    assert!(machine.stored().is_empty());
    machine.after_restart("assert RESUME == 'nothing' and len(listing()) == 5");
}

#[test]
fn an_export_or_a_best_file_does_not_displace_the_last_save() {
    let machine = Machine::new();
    let trainer = "
        for step in 1, 2:
            write('agent.q', blob(step, 9000)); commits(step)
        write('champion.q', blob('weights', 3000)); commits(3)
        write('served.q', blob('export', 20_000)); commits(4); die()";
    machine
        .run(&format!("{QUICK} --keep 1"), trainer)
        .with_status(137);
    machine.after_restart("assert RESUME == 'agent.q' and len(listing()) == 3, RESUME");
}

#[test]
fn a_pointer_of_the_save_names_the_path_to_resume_from() {
    let machine = Machine::new();
    let trainer = "
        for step in 1, 2:
            write(f'pool_{step}.q', blob(step, 9000)); write(f'head_{step}.q', blob(step))
            write('CURRENT', f'head_{step}.q'.encode()); commits(step)
        die()";
    machine.run(QUICK, trainer).with_status(137);
    machine.after_restart("assert RESUME == 'head_2.q', RESUME");
}

#[test]
fn a_final_model_is_restored_whatever_its_name() {
    for (name, bytes) in [
        ("dqn_cartpole.zip", "torch(1)"),
        ("final.json", "b'{}'"),
        ("policy.q", "blob(1)"),
    ] {
        for before in [
            "",
            "hf(1); commits(1); ",
            "write('agent.q', blob(1, 9000)); commits(1); ",
        ] {
            let machine = Machine::new();
            let trainer = format!("{before}write('{name}', {bytes}); write('train.log', b'done')");
            machine.run(QUICK, &trainer).with_status(0);
            let reader = machine.neighbour();
            reader.ckptsync("restore store out").with_status(0);
            assert!(reader.has(&format!("out/{name}")), "{name} after {before}");
            assert!(!reader.has("out/train.log"));
        }
    }
}

#[test]
fn files_that_carry_the_step_of_a_checkpoint_are_stored_and_pruned_with_it() {
    let machine = Machine::new();
    let trainer = "
        for step in range(10, 60, 10):
            write(f'model_{step}.pt', torch(step)); write(f'buffer_{step}.q', blob(step, 50_000))
            until(lambda: list(Path('store/data').glob(f'*/buffer_{step}.q'))); logged(f'model_{step}.pt')
        write('model_60.pt', torch(60)); die()";
    machine
        .run(&format!("{QUICK} --keep 1"), trainer)
        .with_status(137);
    assert_eq!(machine.stored(), ["model_50.pt"]);
    machine.after_restart("assert listing() == ['buffer_50.q', 'model_50.pt'], listing()");
}

#[test]
fn an_input_comes_back_but_is_never_resumed_from() {
    for name in ["tokenized/train/part.arrow", "mean_std.npz"] {
        let machine = Machine::new();
        let prepare = format!("write('{name}', blob(str(Path.cwd()), 90_000))");
        machine
            .run(QUICK, &format!("{prepare}; commits(1); die()"))
            .with_status(137);
        machine
            .neighbour()
            .ckptsync("restore store out")
            .with_status(3)
            .says("which may be an input");
        // The script writes it again at its next start, and is lost again.
        let check = format!("assert RESUME == 'nothing' and listing() == ['{name}'], RESUME");
        machine
            .neighbour()
            .run(QUICK, &format!("{check}; {prepare}; commits(1); die()"))
            .with_status(137);
        let save = "write('checkpoint.pt', torch(1)); commits(1); die()";
        machine
            .neighbour()
            .run(QUICK, &format!("{check}; {save}"))
            .with_status(137);
        machine.after_restart("assert RESUME == 'checkpoint.pt' and len(listing()) == 2, RESUME");
    }
}

#[test]
fn a_single_save_is_a_result_once_the_trainer_has_exited_with_0() {
    let machine = Machine::new();
    machine
        .run(QUICK, "write('policy.q', blob(1)); commits(1)")
        .with_status(0);
    let reader = machine.neighbour();
    reader.ckptsync("restore store out").with_status(0);
    assert!(reader.has("out/policy.q"));
}

#[test]
fn small_files_in_the_folder_of_an_inferred_save_come_back() {
    let machine = Machine::new();
    let trainer = "
        write('cache/rows.arrow', blob(1, 300_000)); write('cache/state.json', b'{}'); commits(1)
        write('cache/plot.png', blob(2)); hf(1); commits(2)";
    machine.run(QUICK, trainer).with_status(0);
    machine.after_restart(
        "assert listing()[:3] == ['cache/plot.png', 'cache/rows.arrow', 'cache/state.json'], listing()",
    );
}

#[test]
fn a_link_to_a_note_does_not_make_that_the_path_to_resume_from() {
    let machine = Machine::new();
    let trainer = "
        write('gen-1.pop', blob(1)); commits(1)
        write('notes.txt', b'soon'); (OUT / 'todo').symlink_to('notes.txt'); write('gen-2.pop', blob(2))";
    machine.run("--settle 0.5", trainer).with_status(0);
    machine.after_restart("assert RESUME == 'gen-2.pop', RESUME");
}

#[test]
fn an_unfinished_save_leaves_no_empty_folder_when_it_is_set_aside() {
    let machine = Machine::new();
    let trainer = "
        for step in 1, 2: write(f'trial_0/gen-{step}/a.pop', blob(step)); commits(step)
        write('trial_1/gen-1/a.pop', blob(1)); die()";
    machine.run("--settle 0.5", trainer).with_status(137);
    let check = "assert not (OUT / 'trial_1/gen-1').exists(), listing()";
    machine.run("", check).with_status(0).says("set aside");
}

#[test]
fn a_note_that_is_rewritten_after_the_last_checkpoint_is_no_final_model() {
    let machine = Machine::new();
    let trainer = "
        hf(1); commits(1)
        for text in b'first', b'later':
            write('notes.txt', text); polled()";
    machine.run("--trace", trainer).with_status(0);
    machine
        .run("", "write('notes.txt', b'mine'); die()")
        .with_status(137);
    let check = "assert (OUT / 'notes.txt').read_text() == 'mine'";
    machine.run("", check).with_status(0);
}

#[test]
fn a_note_that_was_taken_for_a_save_keeps_its_later_text_on_the_same_disk() {
    let machine = Machine::new();
    let trainer = "
        while 'saved memo' not in log():
            write('memo', b'%20d' % time.time_ns()); time.sleep(1.5)
        die()";
    machine.run(QUICK, trainer).with_status(137);
    machine.python("write('memo', b'later' * 4)");
    machine
        .run("", "assert (OUT / 'memo').read_bytes() == b'later' * 4")
        .with_status(0);
}
