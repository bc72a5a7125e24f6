//! Rows that users add to the table of layouts, and metrics as they write them.

use std::fs;

use crate::machine::Machine;

const ROW: &str = "
[[layouts]]
name = 'our simulator'
folders = 'w#_t{step}'
marker = 'sealed'
resume = 'entry.q'
metrics = ['eval/numbers.json']
";

#[test]
fn a_users_row_gives_steps_scores_retention_and_the_path_to_resume_from() {
    let machine = Machine::new();
    fs::write(machine.path("layouts.toml"), ROW).unwrap();
    let trainer = "
        for step, reward in (10, 7), (20, 9), (30, 8), (40, 6):
            write(f'w3_t{step}/entry.q', blob(step))
            write(f'w3_t{step}/eval/numbers.json', json.dumps({'reward': reward}).encode())
            write(f'w3_t{step}/sealed', b''); logged(f'saved w3_t{step}')
        write('w3_t50/entry.q', blob(50))";
    let options = "--config layouts.toml --keep 1 --best reward";
    machine
        .run(options, trainer)
        .says("step 40 is safe")
        .says("w3_t50");
    assert_eq!(machine.stored(), ["w3_t20", "w3_t40"]);
    let table = machine.ckptsync("scan out --config layouts.toml").stdout;
    assert!(
        table.contains("our simulator") && table.contains("it has no sealed"),
        "{table}"
    );
    machine
        .run(options, "assert RESUME_PATH == 'w3_t40/entry.q'")
        .with_status(0);
}

#[test]
fn a_bad_row_stops_the_command_before_the_trainer_starts() {
    let machine = Machine::new();
    fs::write(machine.path("layouts.toml"), ROW.replace("marker", "marks")).unwrap();
    let ended = machine.run("--config layouts.toml", "write('started', b'')");
    ended
        .with_status(1)
        .says("layouts.toml: line 5: unknown field `marks`");
    assert!(!machine.has("out/started"));
}

#[test]
fn scan_gives_the_pattern_that_would_fit() {
    let machine = Machine::new();
    machine.python("for step in 1, 2: write(f'gen_{step}/pool.q', blob(step))");
    machine
        .ckptsync("scan out")
        .with_status(0)
        .says("--pattern 'gen_[0-9]*'");
}

#[test]
fn the_metric_of_best_is_found_however_the_script_wrote_it() {
    for (save, best) in [
        (
            "write(f'epoch_{step}_val_loss_{loss}.pt', torch(step))",
            "epoch_2_val_loss_0.25.pt",
        ),
        (
            "write(f'ep00{step}-loss{step}.1-val_loss{loss}.pth', torch(step))",
            "ep002-loss2.1-val_loss0.25.pth",
        ),
        (
            "write(f'epoch={step}-val-loss= {loss}.ckpt', torch(step))",
            "epoch=2-val-loss= 0.25.ckpt",
        ),
        (
            "write(f'checkpoint-{step}/eval_results.json', json.dumps({'val': {'loss': str(loss)}}).encode()); hf(step)",
            "checkpoint-2",
        ),
    ] {
        let machine = Machine::new();
        let trainer = format!(
            "for step, loss in (1, 0.5), (2, 0.25), (3, 0.75), (4, 0.6): {save}; commits(step)"
        );
        machine
            .run("--keep 1 --best min-val_loss --settle 0.2", &trainer)
            .with_status(0);
        let stored = machine.stored();
        assert_eq!((stored.len(), stored[0].as_str()), (2, best));
    }
}

#[test]
fn a_score_that_is_logged_after_its_checkpoint_still_ranks_it() {
    let machine = Machine::new();
    let trainer = "
        for step, accuracy in (1, 0.5), (2, 0.9), (3, 0.6), (4, 0.7):
            write(f'step_{step}.pt', torch(step)); commits(step)
            write('metrics.json', json.dumps({'step': step, 'accuracy': accuracy}).encode())
            until(lambda: log().count('updated the metrics') >= step)";
    machine
        .run("--keep 1 --best accuracy --verbose", trainer)
        .with_status(0);
    assert_eq!(machine.stored(), ["step_2.pt", "step_4.pt"]);
}

#[test]
fn malformed_metrics_get_a_warning_that_names_the_file_and_the_cause() {
    let trainer = r#"write('checkpoint-1/metrics.json', b'{"accuracy": 0.5,}'); hf(1)"#;
    let ended = Machine::new().run("", trainer).with_status(0);
    ended
        .says("checkpoint-1/metrics.json")
        .says("a trailing comma");
}
