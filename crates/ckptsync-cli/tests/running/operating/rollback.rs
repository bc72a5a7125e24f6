//! `rollback`

use super::{LAYOUTS, steps, trained};
use crate::machine::Machine;

const IS_AT_20: &str = "
assert RESUME == 'checkpoint-20', RESUME
assert max(it.name for it in OUT.glob('checkpoint-*')) == 'checkpoint-20', listing()
assert tag_of('checkpoint-20/pytorch_model.bin') == '20'";

#[test]
fn it_holds_on_a_new_disk_and_on_the_one_that_has_the_later_steps() {
    for layout in LAYOUTS {
        let machine = trained(layout);
        let laptop = machine.neighbour();
        laptop.ckptsync("rollback store --step 20").with_status(0);
        machine.after_restart(IS_AT_20);
        for _ in 0..2 {
            machine.run(layout, IS_AT_20).with_status(0);
        }
        assert!(machine.has(".out.ckptsync/set-aside/1/checkpoint-30"));
        assert_eq!(machine.stored(), steps(&[10, 20, 30, 20]));
        laptop.ckptsync("verify store").with_status(0);
    }
}

#[test]
fn an_abandoned_step_is_saved_again_and_the_old_one_is_pruned() {
    for layout in LAYOUTS {
        let machine = trained(layout);
        machine.ckptsync("rollback store --step 10").with_status(0);
        let options = format!("{layout} --keep 1");
        machine.run(&options, "hf(20, 0.25)").with_status(0);
        assert_eq!(machine.stored(), steps(&[20]));
        machine.after_restart(&format!(
            "{IS_AT_20}\nassert '0.25' in (OUT / 'checkpoint-20/trainer_state.json').read_text()"
        ));
    }
}

#[test]
fn an_abandoned_step_can_be_removed() {
    let machine = trained("");
    let refused = machine.ckptsync("rm store --step 30").with_status(1);
    refused.says("ckptsync rollback");
    machine.ckptsync("rollback store --step 20").with_status(0);
    machine.ckptsync("rm store --step 30").with_status(0);
    assert_eq!(machine.stored(), steps(&[10, 20, 20]));
    machine.run("", IS_AT_20).with_status(0);
    assert_eq!(machine.stored(), steps(&[10, 20, 20]));
}

#[test]
fn a_fixed_name_and_the_small_files_beside_it_go_back_together() {
    let machine = Machine::new();
    let trainer = "
        for step in 1, 2, 3:
            write('progress.json', str(step).encode())
            if step == 3: write('DIVERGED', b'yes')
            write('last.pt', torch(step)); commits(step)";
    machine.run("", trainer).with_status(0);
    let id = machine.column("store", "id")[1].clone();
    let line = format!("rollback store --id {}", id.as_str().unwrap());
    machine.ckptsync(&line).with_status(0);
    let check = "
        assert listing() == ['last.pt', 'progress.json'], listing()
        assert (tag_of('last.pt'), (OUT / 'progress.json').read_text()) == ('2', '2')";
    machine.after_restart(check);
    machine.run("", check).with_status(0);
}

#[test]
fn saves_with_unknown_names_go_back_too() {
    let machine = Machine::new();
    let trainer = "
        for step in 1, 2, 3:
            write('brain.xyz', blob(step, 300_000)); commits(step)";
    machine.run("", trainer).with_status(0);
    let id = machine.column("store", "id")[0].clone();
    let line = format!("rollback store --id {}", id.as_str().unwrap());
    machine.ckptsync(&line).with_status(0);
    let check = "assert step_of('brain.xyz') == 1 and RESUME == 'brain.xyz'";
    machine.after_restart(check);
    machine.run("", check).with_status(0);
}

#[test]
fn only_the_chosen_trial_goes_back() {
    let machine = Machine::new();
    let trainer = "
        for step in 1, 2:
            for trial in 'lr_a', 'lr_b':
                write(f'{trial}/state.json', str(step).encode())
                write(f'{trial}/model_{step}.pt', torch(step)); logged(f'saved {trial}/model_{step}')";
    machine.run("--trials lr_*", trainer).with_status(0);
    let ambiguous = machine.ckptsync("rollback store --step 1").with_status(1);
    let ambiguous = ambiguous.says("lr_a/model_1.pt").says("lr_b/model_1.pt");
    ambiguous.says("--trial");
    let line = "rollback store --step 1 --trial lr_a";
    machine.ckptsync(line).with_status(0);
    let check = "
        assert [max(it.name for it in OUT.glob(f'{trial}/*.pt')) for trial in ('lr_a', 'lr_b')] == ['model_1.pt', 'model_2.pt'], listing()
        assert [(OUT / trial / 'state.json').read_text() for trial in ('lr_a', 'lr_b')] == ['1', '2']";
    machine.after_restart(check);
    machine.run("--trials lr_*", check).with_status(0);
}

#[test]
fn it_refuses_while_a_run_is_alive() {
    let machine = trained("");
    let running = machine.start("", "wait_for('go'); hf(40)");
    machine.wait_until_running();
    let laptop = machine.neighbour();
    let refused = laptop.ckptsync("rollback store --step 20").with_status(1);
    refused.says("stop");
    machine.touch("go");
    running.end().with_status(0);
    assert_eq!(machine.stored(), steps(&[10, 20, 30, 40]));
}

#[test]
fn a_selector_that_matches_nothing_lists_what_there_is() {
    let machine = trained("");
    for command in ["rollback store", "pin store", "rm store", "copy store b"] {
        let ended = machine.ckptsync(&format!("{command} --step 25"));
        let ended = ended.with_status(1).says("step 25");
        ended.says("checkpoint-10").says("checkpoint-30");
    }
    let ended = machine.ckptsync("pin store --best acc").with_status(1);
    ended.says("eval_loss");
}

#[test]
fn a_rollback_and_its_original_take_one_place_among_the_best() {
    let machine = trained("");
    for command in ["pin", "rollback", "unpin"] {
        machine
            .ckptsync(&format!("{command} store --step 20"))
            .with_status(0);
    }
    assert_eq!(machine.json("status store")[0]["state"], "unknown");
    let line = "prune store --keep 2 --best min-eval_loss";
    machine.ckptsync(line).with_status(0);
    assert_eq!(machine.stored(), steps(&[10, 20]));
}

#[test]
fn a_later_series_and_later_shards_are_set_aside_too() {
    for (names, data) in [
        (
            [
                "pre_step10.pt",
                "pre_step20.pt",
                "tune_step1.pt",
                "tune_step2.pt",
            ],
            "torch(name)",
        ),
        (
            ["sharda.xyz", "shardb.xyz", "shardc.xyz", "shardd.xyz"],
            "blob(name, 300_000)",
        ),
    ] {
        let machine = Machine::new();
        let trainer = format!(
            "for count, name in enumerate({names:?}): write(name, {data}); commits(count + 1)"
        );
        machine.run("--settle 0.3", &trainer).with_status(0);
        let ids = machine.column("store", "id");
        let with_id = |command, index: usize| {
            format!("{command} store --id {}", ids[index].as_str().unwrap())
        };
        machine.ckptsync(&with_id("rollback", 1)).with_status(0);
        let check = format!("assert listing()[-1] == '{}', listing()", names[1]);
        machine.after_restart(&check);
        machine.run("", &check).with_status(0);
        machine.ckptsync(&with_id("rm", 3)).with_status(0);
    }
}

#[test]
fn it_refuses_a_checkpoint_that_is_known_to_be_damaged() {
    let machine = trained("");
    machine.python("next(Path('store/data').glob('*/checkpoint-20/*.bin')).write_bytes(b'rot')");
    machine.ckptsync("verify store").with_status(1);
    let refused = machine.ckptsync("rollback store --step 20").with_status(1);
    refused.says("it has been found damaged");
    assert_eq!(machine.stored(), steps(&[10, 20, 30]));
}
