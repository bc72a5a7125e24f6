//! `import`

use serde_json::json;

use super::LAYOUTS;
use crate::machine::Machine;

/// What a sync loop leaves when its machine is lost during the saves of steps 40 and 50.
const SYNCED: &str = "
for step, loss in (5, 0.9), (10, 0.3), (30, 0.5), (50, 0.4): hf(step, loss, size=20_000)
weights(40)
write('checkpoint-50/pytorch_model.bin', torch(50, 20_000)[:10_000])
write('train.log', b'a log')";

#[test]
fn it_adopts_the_finished_checkpoints_and_leaves_the_source_alone() {
    for layout in LAYOUTS {
        let machine = Machine::new();
        machine.python(SYNCED);
        let source = machine.objects("out");
        let line = format!("import out store {layout}");
        let ended = machine.ckptsync(&line).with_status(0);
        let ended = ended.says("checkpoint-40 is not finished");
        ended.says("checkpoint-50 is not finished");
        assert_eq!(machine.objects("out"), source);
        assert_eq!(machine.column("store", "step"), [5, 10, 30]);
        let losses = [0.9, 0.3, 0.5].map(|loss| json!({ "eval_loss": loss }));
        assert_eq!(machine.column("store", "metrics"), losses);

        let imported = machine.objects("store");
        machine.ckptsync(&line).with_status(0);
        assert_eq!(machine.objects("store"), imported);
        machine.ckptsync("verify store").with_status(0);
        machine.after_restart(
            "
        assert RESUME == 'checkpoint-30' and tag_of('checkpoint-30/pytorch_model.bin') == '30'
        assert sorted(os.listdir(OUT)) == ['checkpoint-30', 'train.log'], listing()",
        );
    }
}

#[test]
fn a_checkpoint_whose_last_file_was_synced_before_the_others_is_left_out() {
    let machine = Machine::new();
    machine.python("hf(10); hf(20); hf(30); (OUT / 'checkpoint-30/optimizer.pt').unlink()");
    let ended = machine.ckptsync("import out store").with_status(0);
    ended.says("checkpoint-30 is not finished");
    assert_eq!(machine.column("store", "step"), [10, 20]);
}

#[test]
fn the_trials_of_a_sweep_are_imported_each_with_its_steps() {
    let machine = Machine::new();
    machine.python(
        "
        for trial in 'lr_a', 'lr_b':
            for step in 2, 10: write(f'{trial}/model_{step}.pt', torch(step))",
    );
    machine.ckptsync("import out store").with_status(0);
    machine.after_restart("assert listing() == ['lr_a/model_10.pt', 'lr_b/model_10.pt']");
}

#[test]
fn a_prefix_without_checkpoints_is_an_error() {
    let machine = Machine::new();
    machine.python("write('notes.txt', b'hello')");
    for line in ["import out store", "import nothing store"] {
        machine.ckptsync(line).with_status(1).says("cannot import");
    }
    assert!(!machine.has("store"));
}

#[test]
fn a_run_on_a_synced_prefix_points_to_import() {
    let machine = Machine::new();
    machine.python("OUT = Path('store'); hf(10)");
    let ended = machine.run("", "pass");
    assert_ne!(ended.status, 0);
    ended.says("ckptsync import");
}

#[test]
fn a_repeated_import_adds_what_each_trial_has_saved_since() {
    let machine = Machine::new();
    machine
        .python("write('run_a/model_100.pt', torch(100)); write('run_b/model_10.pt', torch(10))");
    machine.ckptsync("import out store").with_status(0);
    machine.python("write('run_b/model_20.pt', torch(20))");
    machine.ckptsync("import out store").with_status(0);
    assert_eq!(machine.column("store", "step"), [10, 100, 20]);
}

#[test]
fn a_repeated_import_notices_a_rewritten_file_with_a_fixed_name() {
    let machine = Machine::new();
    for (tag, count) in [(1, 1), (1, 1), (2, 2)] {
        machine.python(&format!("write('last.pt', torch({tag}))"));
        machine.ckptsync("import out store").with_status(0);
        assert_eq!(machine.stored().len(), count);
    }
    machine.after_restart("assert tag_of('last.pt') == '2'");
}
