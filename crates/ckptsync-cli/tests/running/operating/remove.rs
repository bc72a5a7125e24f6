//! `pin`, `unpin` and `rm`

use std::fs;

use super::{LAYOUTS, steps, trained};
use crate::machine::{Machine, NOTHING};

#[test]
fn a_pin_that_is_set_beside_a_live_run_outlasts_its_prunes() {
    for layout in LAYOUTS {
        let machine = Machine::new();
        let trainer = "hf(10); commits(1); wait_for('go'); hf(20); commits(2); hf(30)";
        let running = machine.start(&format!("{layout} --keep 1"), trainer);
        machine.wait_until_running();
        let laptop = machine.neighbour();
        laptop.ckptsync("pin store --step 10").with_status(0);
        machine.touch("go");
        running.end().with_status(0);
        laptop.ckptsync("prune store --keep 1").with_status(0);
        assert_eq!(machine.stored(), steps(&[10, 30]));
        assert_eq!(machine.column("store", "pinned"), [true, false]);
        laptop.ckptsync("verify store").with_status(0);

        for line in ["rm store --step 10", "rm store --all --yes"] {
            laptop.ckptsync(line).with_status(1).says("it is pinned");
        }
        laptop.ckptsync("unpin store --step 10").with_status(0);
        laptop.ckptsync("prune store --keep 1").with_status(0);
        assert_eq!(machine.stored(), steps(&[30]));
    }
}

#[test]
fn rm_frees_one_checkpoint_and_a_dry_run_changes_nothing() {
    for layout in LAYOUTS {
        let machine = trained(layout);
        let before = machine.objects("store");
        for line in ["rm store --step 10 --dry-run", "rm store --all --dry-run"] {
            let plan = machine.ckptsync(line).with_status(0).stdout;
            assert!(plan.starts_with("would remove checkpoint-10 "), "{plan}");
        }
        assert_eq!(machine.objects("store"), before);
        machine.ckptsync("rm store --step 10").with_status(0);
        assert_eq!(machine.stored(), steps(&[20, 30]));
        assert!(machine.objects("store/data").len() < before.len());
        machine.ckptsync("verify store").with_status(0);
    }
}

#[test]
fn rm_refuses_the_best_that_the_newest_needs_to_resume() {
    let machine = Machine::new();
    let trainer = "hf(10); commits(1); hf(20, best=10)";
    machine.run("", trainer).with_status(0);
    let refused = machine.ckptsync("rm store --step 10").with_status(1);
    refused.says("checkpoint-20 names it as its best");
}

#[test]
fn rm_all_asks_first_and_deletes_only_what_ckptsync_wrote() {
    for layout in LAYOUTS {
        let machine = trained(layout);
        machine.ckptsync("score store --step 10 a=1").with_status(0);
        let theirs = ["data/notes.txt", "files/plot.png", "readme.txt"];
        for path in theirs {
            let path = machine.path("store").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "mine").unwrap();
        }
        let unasked = machine.ckptsync("rm store --all").with_status(2);
        unasked.says("--yes");
        assert_eq!(machine.stored().len(), 3);

        let ended = machine.ckptsync("rm store --all --yes").with_status(0);
        ended.says("no record of having written");
        let left = machine.objects("store").into_iter().map(|it| it.0);
        assert_eq!(Vec::from_iter(left), theirs);
    }
}

#[test]
fn rm_all_refuses_a_live_run_and_then_leaves_a_prefix_that_can_be_used_again() {
    let machine = trained("");
    let running = machine.start("", "wait_for('go')");
    machine.wait_until_running();
    let laptop = machine.neighbour();
    let refused = laptop.ckptsync("rm store --all --yes").with_status(1);
    refused.says("it is in use by");
    machine.touch("go");
    running.end().with_status(0);

    laptop.ckptsync("rm store --all --yes").with_status(0);
    assert_eq!(machine.objects("store"), []);
    assert_eq!(machine.stored(), NOTHING);
    machine.after_restart("assert listing() == []; hf(1)");
    assert_eq!(machine.stored(), steps(&[1]));
}

#[test]
fn a_pin_also_keeps_the_best_that_its_checkpoint_needs_to_resume() {
    let machine = Machine::new();
    let trainer = "hf(10); commits(1); hf(20, best=10); commits(2); hf(30, best=30)";
    machine.run("", trainer).with_status(0);
    machine.ckptsync("pin store --step 20").with_status(0);
    machine.ckptsync("prune store --keep 1").with_status(0);
    assert_eq!(machine.stored(), steps(&[10, 20, 30]));
    let refused = machine
        .ckptsync("rm store --step 10 --dry-run")
        .with_status(1);
    refused.says("the pinned checkpoint");
}
