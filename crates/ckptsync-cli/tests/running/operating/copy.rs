//! `copy` and `run --from`

use std::fs;

use super::{LAYOUTS, steps, trained};
use crate::machine::Machine;

const IS_WHOLE: &str = "
assert RESUME == 'checkpoint-30' and tag_of('checkpoint-30/pytorch_model.bin') == '30'
assert (OUT / 'train.log').read_text() == '10 20 30 '";

#[test]
fn a_moved_run_is_whole_and_a_second_copy_writes_nothing() {
    for layout in LAYOUTS {
        let machine = trained(layout);
        machine.ckptsync("pin store --step 10").with_status(0);
        machine.ckptsync("score store --step 20 a=1").with_status(0);
        let plan = machine.ckptsync("copy store moved --dry-run").stdout;
        assert_eq!(plan.matches("would copy").count(), 3, "{plan}");
        assert!(!machine.has("moved"));

        machine.ckptsync("copy store moved").with_status(0);
        for field in ["name", "step", "metrics", "pinned", "bytes", "created"] {
            assert_eq!(
                machine.column("moved", field),
                machine.column("store", field)
            );
        }
        let before = machine.objects("moved");
        machine.ckptsync("copy store moved").with_status(0);
        assert_eq!(machine.objects("moved"), before);
        assert_eq!(machine.json("status moved")[0]["state"], "finished");

        fs::remove_dir_all(machine.path("store")).unwrap();
        machine.ckptsync("verify moved").with_status(0);
        assert!(machine.has("moved/files/train.log"));
        let trainer = format!("{IS_WHOLE}\nhf(40)");
        machine.run_on("moved", layout, &trainer).with_status(0);
        assert_eq!(machine.column("moved", "step"), [10, 20, 30, 40]);
    }
}

#[test]
fn a_fork_resumes_from_the_chosen_step_even_on_the_disk_of_the_original() {
    for layout in LAYOUTS {
        let machine = trained(layout);
        machine.ckptsync("copy store fork --step 20").with_status(0);
        assert_eq!(machine.column("fork", "step"), [20]);
        let earlier = machine.ckptsync("copy store fork --step 10").with_status(1);
        earlier.says("would resume from its later checkpoint-20");
        let check = "assert RESUME == 'checkpoint-20' and not (OUT / 'checkpoint-30').exists()";
        machine.run_on("fork", layout, check).with_status(0);

        fs::rename(machine.path("store"), machine.path("original")).unwrap();
        fs::rename(machine.path("fork"), machine.path("store")).unwrap();
        machine.run(layout, check).with_status(0);
        assert_eq!(machine.stored(), steps(&[20]));
    }
}

#[test]
fn a_store_with_checkpoints_of_its_own_is_no_target() {
    let machine = trained("");
    machine.run_on("other", "", "hf(5)").with_status(0);
    let before = machine.objects("other");
    let refused = machine.ckptsync("copy store other").with_status(1);
    refused.says("checkpoints of its own");
    assert_eq!(machine.objects("other"), before);
    for line in ["copy store store", "copy store store/a", "copy none b"] {
        machine.ckptsync(line).with_status(1).says("cannot copy");
    }
}

#[test]
fn a_damaged_checkpoint_is_reported_and_the_others_are_copied() {
    let machine = trained("");
    machine.python(
        "path = next(Path('store/data').glob('*/checkpoint-20/*.bin')); path.write_bytes(path.read_bytes()[:-1])",
    );
    let ended = machine.ckptsync("copy store moved");
    assert_ne!(ended.status, 0);
    ended.says("cannot copy checkpoint-20");
    assert_eq!(machine.column("moved", "step"), [10, 30]);
    machine.ckptsync("verify moved").with_status(0);
}

#[test]
fn follow_keeps_a_second_store_up_to_date_until_the_run_has_finished() {
    for layout in LAYOUTS {
        let machine = Machine::new();
        let mirror = machine.neighbour();
        let following = mirror.spawn(&mut mirror.command("copy store second --follow"));
        let trainer = "hf(10); commits(1); wait_for('go'); hf(20); commits(2); hf(30); write('train.log', b'done')";
        let running = machine.start(&format!("{layout} --keep 1"), trainer);
        following.logged("copied checkpoint-10");
        machine.touch("go");
        running.end().with_status(0);
        following.end().with_status(0);
        assert_eq!(mirror.column("second", "step"), [30]);
        mirror.ckptsync("verify second").with_status(0);
        let check =
            "assert RESUME == 'checkpoint-30' and (OUT / 'train.log').read_text() == 'done'";
        mirror.run_on("second", "", check).with_status(0);
    }
}

#[test]
fn from_starts_an_empty_store_and_does_nothing_afterwards() {
    for layout in LAYOUTS {
        let machine = trained(layout);
        let options = format!("--keep 1 --from {}", machine.path("store").display());
        let killed = format!("{IS_WHOLE}\ndie()");
        machine.run_on("next", &options, &killed).with_status(137);
        let trainer = format!("{IS_WHOLE}\nhf(31)");
        machine.run_on("next", &options, &trainer).with_status(0);
        fs::remove_dir_all(machine.path("store")).unwrap();
        let check = "assert RESUME == 'checkpoint-31'";
        machine.run_on("next", &options, check).with_status(0);
        assert_eq!(machine.column("next", "step"), [31]);
    }
}

#[test]
fn from_a_store_without_checkpoints_is_an_error_before_training() {
    let machine = Machine::new();
    let ended = machine.run("--from typo", "Path('trained').touch()");
    assert!(ended.status != 0 && !machine.has("trained"));
    ended.says("typo: it has no checkpoints");
}

#[test]
fn a_sweep_is_copied_with_each_of_its_trials() {
    let machine = Machine::new();
    let trainer = "
        for trial in 'lr_a', 'lr_b':
            for step in 1, 2:
                write(f'{trial}/model_{step}.pt', torch(step)); logged(f'saved {trial}/model_{step}')";
    machine.run("", trainer).with_status(0);
    machine.ckptsync("copy store moved").with_status(0);
    let check = "assert listing() == ['lr_a/model_2.pt', 'lr_b/model_2.pt'], listing()";
    machine.run_on("moved", "", check).with_status(0);
    let options = format!("--from {}", machine.path("store").display());
    machine.run_on("next", &options, check).with_status(0);
}

#[test]
fn from_leaves_a_fork_or_a_moved_run_alone() {
    let machine = trained("");
    machine.ckptsync("copy store fork --step 10").with_status(0);
    let options = format!("--from {}", machine.path("store").display());
    let check = "assert RESUME == 'checkpoint-10'";
    machine.run_on("fork", &options, check).with_status(0);
}

#[test]
fn a_copy_of_one_run_is_no_target_for_another() {
    let machine = trained("");
    machine.ckptsync("copy store backup").with_status(0);
    let before = machine.objects("backup");
    machine.run_on("other", "", "hf(5)").with_status(0);
    let refused = machine.ckptsync("copy other backup").with_status(1);
    refused.says("it is a copy of ");

    machine.ckptsync("rm store --all --yes").with_status(0);
    for trainer in ["pass", "hf(1)"] {
        machine.neighbour().run("", trainer).with_status(0);
    }
    let refused = machine
        .ckptsync("copy store backup --follow")
        .with_status(1);
    refused.says("it is a copy of an earlier run");
    assert_eq!(machine.objects("backup"), before);
}

#[test]
fn a_copied_rollback_still_stands_for_its_step() {
    let machine = trained("");
    for line in [
        "rollback store --step 20",
        "copy store moved",
        "pin moved --step 20",
    ] {
        machine.ckptsync(line).with_status(0);
    }
    assert_eq!(
        machine.column("moved", "pinned"),
        [false, false, false, true]
    );
}
