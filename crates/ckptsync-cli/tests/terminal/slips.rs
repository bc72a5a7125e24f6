//! A newcomer's mistakes.

use crate::machine::Machine;

#[test]
fn a_loss_whose_highest_value_would_win_is_warned_of() {
    let machine = Machine::new();
    for (score, advice) in [("eval/loss", "min-eval/loss"), ("min_loss", "min-loss")] {
        let listed = machine.ckptsync(&format!("ls store --best {score}"));
        listed
            .with_status(0)
            .says(&format!("write {advice} for the lowest"));
    }
    for score in ["min-loss", "max-loss", "accuracy", "answers"] {
        let log = machine.ckptsync(&format!("ls store --best {score}")).log;
        assert!(!log.contains("warning"), "{log}");
    }
}

#[test]
fn a_command_without_its_dashes_gets_a_tip() {
    let ended = Machine::new().ckptsync("run out store python3 train.py");
    ended.with_status(2).says("put `--` before the command");
}

#[test]
fn a_mistyped_folder_and_a_trainer_that_saves_elsewhere_are_pointed_out() {
    let machine = Machine::new();
    machine
        .ckptsync("ls stroe")
        .with_status(0)
        .says("there is no such folder");
    machine
        .run("", "pass")
        .with_status(0)
        .says("ckptsync scan out");
}
