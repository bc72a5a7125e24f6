//! Common mistakes on the command line, and how ckptsync points them out or limits their harm.

use crate::TWO_SAVES;
use crate::machine::Machine;

#[test]
fn ranking_by_the_highest_loss_causes_a_warning() {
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
fn a_run_whose_best_is_mistyped_or_forgotten_keeps_the_best_so_far() {
    let save_step_4 =
        "os.makedirs('out/step-4'); Path('out/step-4/metrics.json').write_text('{\"loss\": 4}')";
    for mistake in ["", "--best min-val_loss", "--best loss"] {
        let machine = Machine::new();
        for (step, loss) in [(1, 2), (2, 1), (3, 3)] {
            machine.save(step, &format!("--metric loss={loss} --best min-loss"));
        }
        let options = format!("--keep 1 --marker metrics.json {mistake}");
        let ended = machine.run(&options, save_step_4).with_status(0);
        let warning = "step-2 is kept too: an earlier run had --best min-loss";
        assert_eq!(ended.log.matches(warning).count(), 1, "{}", ended.log);
        assert_eq!(machine.stored(), ["step-2", "step-4"], "{mistake}");

        machine.ckptsync("prune store --keep 1").with_status(0);
        assert_eq!(machine.stored(), ["step-4"]);
    }
}

#[test]
fn the_best_so_far_is_kept_if_it_was_saved_before_best_was_first_given() {
    let machine = Machine::new();
    machine.save(1, "--metric loss=1");
    machine.save(2, "--metric loss=5 --best min-loss");
    machine.save(3, "--metric loss=6");
    machine
        .run(
            "--keep 1 --marker DONE",
            &TWO_SAVES.replace("(1, 0.5), (2, 0.25)", "(4, 7), (5, 8)"),
        )
        .with_status(0);
    assert_eq!(machine.stored(), ["step-1", "step-2", "step-5"]);
}

#[test]
fn the_best_so_far_is_kept_if_a_run_without_the_flag_revises_it() {
    let machine = Machine::new();
    let options = "--keep 1 --marker DONE";
    machine.run(&format!("{options} --best min-loss"), TWO_SAVES);
    let revise_and_save = r#"
        Path("out/step-2/late").write_text("late")
        while "late with step-2" not in Path("log").read_text():
            time.sleep(0.02)
        os.makedirs("out/step-3")
        for name in ["metrics.json", "late", "DONE"]:
            Path("out/step-3", name).write_text('{"loss": 5}')
    "#;
    machine.run(options, revise_and_save).with_status(0);
    assert_eq!(machine.stored(), ["step-2", "step-3"]);
}

#[test]
fn a_failed_restore_removes_the_folder_only_if_it_created_it() {
    let machine = Machine::new();
    machine.save(1, "");
    machine
        .ckptsync("restore store new --step 7")
        .with_status(1);
    assert!(!machine.path("new").exists());
    std::fs::create_dir(machine.path("mine")).unwrap();
    machine
        .ckptsync("restore store mine --step 7")
        .with_status(1);
    assert!(machine.path("mine").exists());
}

#[test]
fn a_name_in_place_of_an_id_gets_a_tip() {
    let ended = Machine::new().ckptsync("restore store out --id checkpoint-10");
    ended.with_status(2).says("--step");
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

#[test]
fn a_flag_of_another_command_gets_a_tip_that_fits_or_none() {
    let machine = Machine::new();
    for (line, tip) in [
        ("run out store --step 3 -- true", Some("ckptsync rollback")),
        ("prune store --step 3", Some("ckptsync rm")),
        ("restore store out --stp 3", Some("'--step'")),
        ("verify store --step 3", None),
    ] {
        let log = machine.ckptsync(line).with_status(2).log;
        let fits = tip.map_or(!log.contains("tip:"), |tip| log.contains(tip));
        assert!(fits && !log.contains("--sync-template"), "{log}");
    }
}
