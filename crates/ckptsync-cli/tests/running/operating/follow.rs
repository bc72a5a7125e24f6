//! `follow` and `score`

use std::fs;

use serde_json::json;

use super::{LAYOUTS, steps, trained};
use crate::machine::{Machine, Running, script};

/// Appends each checkpoint's step to `seen`, and gives step 20 the highest accuracy.
const EVALUATE: &str = "
OUT = Path(os.environ['CKPTSYNC_DIR'])
step = int(tag_of(f'{RESUME}/pytorch_model.bin'))
assert os.listdir(OUT) == [RESUME], os.listdir(OUT)
if Path(f'wait-{step}').exists(): wait_for('go')
if Path(f'fail-{step}').exists(): sys.exit(3)
Path(os.environ['CKPTSYNC_METRICS']).write_text(json.dumps({'acc': 1 / (1 + abs(step - 20))}))
with open('seen', 'a') as file: file.write(f'{step} ')";

fn follow<'a>(machine: &'a Machine, options: &str) -> Running<'a> {
    let mut command = machine.command(&format!("follow store eval {options} -- python3 -c"));
    machine.spawn(command.arg(script(EVALUATE)))
}

fn seen(machine: &Machine) -> String {
    fs::read_to_string(machine.path("seen")).unwrap()
}

#[test]
fn a_score_ranks_for_best_and_does_not_change_which_is_newest() {
    let machine = trained("");
    for line in [
        "--step 10 mmlu=0.1 gsm=2",
        "--step 10 mmlu=0.7",
        "--step 30 mmlu=0.5",
    ] {
        machine
            .ckptsync(&format!("score store {line}"))
            .with_status(0);
    }
    let metrics = json!({ "eval_loss": 0.9, "mmlu": 0.7, "gsm": 2.0 });
    assert_eq!(machine.column("store", "metrics")[0], metrics);
    machine.after_restart("assert RESUME == 'checkpoint-30'");
    let line = "prune store --keep 1 --best mmlu";
    machine.ckptsync(line).with_status(0);
    assert_eq!(machine.stored(), steps(&[10, 30]));
    machine.ckptsync("prune store --keep 1").with_status(0);
    assert_eq!(machine.objects("store/scores").len(), 1);
}

#[test]
fn a_checkpoint_waits_for_its_score_and_the_best_by_it_is_kept() {
    for layout in LAYOUTS {
        let machine = Machine::new();
        let evaluator = machine.neighbour();
        evaluator.touch("wait-10");
        let trainer = "
        hf(10); commits(1); wait_for('go')
        for step in 20, 30, 40: hf(step); logged(f'saved checkpoint-{step} ')
        wait_for('end'); hf(50)";
        let running = machine.start(&format!("{layout} --keep 1 --best acc"), trainer);
        let following = follow(&evaluator, "");
        following.logged("ready\n");
        machine.touch("go");
        running.logged("saved checkpoint-40 ");
        evaluator.touch("go");
        following.logged("scored checkpoint-40");
        machine.touch("end");
        running.end().with_status(0);
        following.end().with_status(0);
        assert_eq!(seen(&evaluator), "10 20 30 40 50 ");
        assert_eq!(machine.stored(), steps(&[20, 50]));
    }
}

#[test]
fn a_follower_that_never_answers_holds_back_only_ten_checkpoints() {
    let machine = trained("");
    let evaluator = machine.neighbour();
    evaluator.touch("wait-10");
    let following = follow(&evaluator, "");
    following.logged("ready\n");
    let trainer = "for step in range(31, 43): hf(step); logged(f'saved checkpoint-{step} ')";
    machine.run("--keep 1", trainer).with_status(0);
    assert_eq!(machine.stored(), steps(&Vec::from_iter(33..43)));
    evaluator.touch("go");
    following.end().with_status(0);
}

#[test]
fn a_killed_follower_goes_on_where_it_was_even_on_another_disk() {
    let machine = trained("");
    let evaluator = machine.neighbour();
    evaluator.touch("wait-20");
    follow(&evaluator, "").logged("ready\n");
    evaluator.touch("fail-20");
    evaluator.touch("go");
    let ended = follow(&evaluator, "").end().with_status(1);
    ended
        .says("checkpoint-20 is not handled")
        .says("exited with 3");
    assert!(seen(&evaluator).starts_with("10 ") && seen(&evaluator).ends_with(" 30 "));

    let another = machine.neighbour();
    follow(&another, "").end().with_status(0);
    assert_eq!(seen(&another), "20 ");
}

#[test]
fn latest_skips_to_the_newest() {
    let machine = trained("");
    let evaluator = machine.neighbour();
    for _ in 0..2 {
        follow(&evaluator, "--latest").end().with_status(0);
        assert_eq!(seen(&evaluator), "30 ");
    }
}

#[test]
fn a_command_without_scores_runs_once_on_each_checkpoint() {
    let machine = trained("");
    let evaluator = machine.neighbour();
    for count in [3, 0] {
        let line = "follow store eval -- printenv CKPTSYNC_RESUME";
        let paths = evaluator.ckptsync(line).with_status(0).stdout;
        assert_eq!(paths.matches("/eval/checkpoint-").count(), count);
    }
}

#[test]
fn metrics_that_cannot_be_read_are_an_error_that_names_the_cause() {
    let machine = trained("");
    let mut command = machine.command("follow store eval --latest -- sh -c");
    let command = command.arg("echo accuracy 0.9 > $CKPTSYNC_METRICS");
    let ended = machine.spawn(command).end().with_status(1);
    ended.says("cannot read CKPTSYNC_METRICS");
}
