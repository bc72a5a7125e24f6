//! What is committed while the trainer runs.

use rustix::process::Signal;

use crate::machine::Machine;

#[test]
fn a_half_written_checkpoint_is_not_committed_and_is_out_of_sight_next_time() {
    let machine = Machine::new();
    let killed = machine.run("", "hf(100); weights(200); die()");
    killed
        .with_status(137)
        .says("checkpoint-200 is not finished");
    assert_eq!(machine.stored(), ["checkpoint-100"]);
    let again = machine.run(
        "",
        "assert os.listdir(OUT) == [RESUME] == ['checkpoint-100']",
    );
    again.with_status(0).says("set aside");
    assert!(machine.has(".out.ckptsync/set-aside/1/checkpoint-200/pytorch_model.bin"));
}

#[test]
fn an_idle_shard_is_neither_committed_nor_pruned_for_before_its_metadata() {
    let machine = Machine::new();
    let trainer = "
        write('step_10/__0_0.distcp', b'a'); write('step_10/.metadata', b'm')
        logged('saved step_10')
        write('step_20/__0_0.distcp', b'a'); polled()
        write('step_20/__0_0.distcp', b'ab'); polled()
        assert 'step_20' not in log() and 'removed' not in log()
        write('step_20/.metadata', b'm')";
    machine
        .run("--keep 1 --settle 0.1 --trace", trainer)
        .with_status(0);
    assert_eq!(machine.stored(), ["step_20"]);
}

#[test]
fn a_half_rewritten_fixed_name_is_not_published_and_the_earlier_bytes_come_back() {
    let machine = Machine::new();
    let trainer = "
        write('last.ckpt', torch('old')); logged('saved last.ckpt')
        write('last.ckpt', torch('new')[:70]); die()";
    machine.run("", trainer).with_status(137);
    let check = "assert RESUME == 'last.ckpt' and tag_of(RESUME) == 'old'";
    machine.after_restart(check);
    machine.run("", check).with_status(0);
    assert_eq!(machine.stored(), ["last.ckpt"]);
}

#[test]
fn a_staging_name_gives_one_commit_after_its_rename() {
    let machine = Machine::new();
    let trainer = "
        write('tmp-checkpoint-49/optimizer.pt', torch(49))
        write('tmp-checkpoint-49/trainer_state.json', b'{}')
        polled()
        assert 'saved' not in log()
        os.rename('out/tmp-checkpoint-49', 'out/checkpoint-49')";
    machine
        .run("--settle 0.1 --every 0.1 --trace", trainer)
        .with_status(0);
    assert_eq!(machine.stored(), ["checkpoint-49"]);
    assert!(!machine.has("store/files"));
}

#[test]
fn commits_keep_coming_when_the_trainer_rotates_faster_than_the_link() {
    let machine = Machine::new();
    let trainer = "
        step = 0
        while log().count('saved ') < 2 or 'skipped' not in log():
            step += 1
            assert step < 500
            hf(step, size=500_000)
            shutil.rmtree(OUT / f'checkpoint-{step - 1}', ignore_errors=True)
            time.sleep(0.1)
        Path('store-had').write_text(str(step))";
    machine.run("--bwlimit 500k", trainer).with_status(0);
    let last = std::fs::read_to_string(machine.path("store-had")).unwrap();
    assert_eq!(
        machine.stored().pop().unwrap(),
        format!("checkpoint-{last}")
    );
    machine.ckptsync("verify store").with_status(0);
}

#[test]
fn a_fixed_name_overwritten_during_its_upload_is_stored_as_it_was() {
    let machine = Machine::new();
    let trainer = "
        write('last.pt', torch(1, 2_000_000)); uploading()
        with open('out/last.pt', 'r+b') as file: file.write(torch(2, 2_000_000)[:1_500_000])
        os.truncate('out/last.pt', 1_500_000); die()";
    machine.run("--bwlimit 500k", trainer).with_status(137);
    machine.after_restart("assert tag_of('last.pt') == '1'");
}

#[test]
fn a_numbered_checkpoint_overwritten_during_its_upload_is_never_a_mix() {
    let machine = Machine::new();
    let trainer = "
        write('step_1.pt', torch(1, 2_000_000)); uploading()
        write('step_1.pt', torch(2, 2_000_000))";
    machine.run("--bwlimit 1M", trainer).with_status(0);
    machine.after_restart("assert tag_of('step_1.pt') == '2'");
}

#[test]
fn the_step_orders_checkpoints_that_have_one_mtime() {
    let machine = Machine::new();
    machine.python(
        "
        for step in 1000, 400, 800, 600:
            hf(step)
        for path in OUT.rglob('*'):
            os.utime(path, (1e9, 1e9))",
    );
    for _ in 0..2 {
        machine
            .run("--keep 2", "assert RESUME == 'checkpoint-1000'")
            .with_status(0);
        assert_eq!(machine.stored(), ["checkpoint-800", "checkpoint-1000"]);
    }
    assert_eq!(machine.local().len(), 4);
}

#[test]
fn a_restored_pointer_names_the_restored_checkpoint() {
    let machine = Machine::new();
    let trainer = "
        write('global_step200/mp_rank_00_model_states.pt', torch(200, 1_000_000))
        write('latest', b'global_step200'); uploading()
        write('global_step300/mp_rank_00_model_states.pt', torch(300, 9_000_000))
        write('latest', b'global_step300')
        wait_for('lost')";
    let run = machine.start("--bwlimit 300k", trainer);
    run.logged("ready")
        .logged("saved global_step200")
        .signal(Signal::KILL);
    machine.touch("lost");
    machine.after_restart("assert (OUT / 'latest').read_text() == RESUME == 'global_step200'");
}

#[test]
fn bare_nan_ranks_last_and_the_newest_stays() {
    let machine = Machine::new();
    let trainer = "
        for step, loss in enumerate([float('nan'), float('nan'), 0.5, 0.4, 0.9], 1):
            hf(step, loss); logged(f'saved checkpoint-{step}')";
    let run = machine.run("--keep 2 --best min-eval_loss", trainer);
    run.with_status(0)
        .says("saved checkpoint-4 (eval_loss 0.4; ")
        .says("removed checkpoint-1");
    assert_eq!(
        machine.stored(),
        ["checkpoint-3", "checkpoint-4", "checkpoint-5"]
    );
}

#[test]
fn a_score_that_no_checkpoint_has_is_warned_of_and_the_newest_stay() {
    let machine = Machine::new();
    let run = machine.run("--keep 2 --best accuracy", "hf(1); hf(2); hf(3)");
    run.with_status(0).says("warning").says("eval_loss");
    assert_eq!(machine.stored(), ["checkpoint-2", "checkpoint-3"]);
}

#[test]
fn the_checkpoint_that_the_newest_calls_best_comes_back_with_it() {
    let machine = Machine::new();
    machine
        .run("--keep 1", "hf(100); hf(150); hf(200, best=100)")
        .with_status(0);
    machine.after_restart("assert sorted(os.listdir(OUT)) == ['checkpoint-100', RESUME]");
}

#[test]
fn on_a_slow_link_the_best_is_stored_although_the_trainer_has_deleted_it() {
    let machine = Machine::new();
    let trainer = "
        for step, loss in enumerate([0.9, 0.1, 0.8, 0.7, 0.6], 1):
            hf(step, loss, size=1_000_000); held(f'checkpoint-{step}/optimizer.pt')
            shutil.rmtree(OUT / f'checkpoint-{step - 1}', ignore_errors=True)";
    machine
        .run("--keep 1 --best min-eval_loss --bwlimit 700k", trainer)
        .with_status(0);
    assert_eq!(machine.stored(), ["checkpoint-2", "checkpoint-5"]);
}

#[test]
fn a_skipped_checkpoint_that_is_still_there_follows_in_its_own_place() {
    let machine = Machine::new();
    let trainer = "hf(1, size=1_000_000); uploading(); hf(2); hf(3); logged('saved checkpoint-2')";
    let log = machine.run("--bwlimit 300k", trainer).with_status(0).log;
    assert!(
        log.find("saved checkpoint-3") < log.find("saved checkpoint-2"),
        "{log}"
    );
    assert_eq!(
        machine.stored(),
        ["checkpoint-1", "checkpoint-2", "checkpoint-3"]
    );
}

#[test]
fn training_goes_on_while_the_store_refuses_and_uploads_catch_up() {
    let machine = Machine::new();
    let trainer = "
        write('made/later/step_1.pt', torch(1)); logged('saved')
        os.rename('store', 'away'); Path('store').touch()
        write('made/later/step_2.pt', torch(2))
        logged('the last safe checkpoint is made/later/step_1.pt')
        os.remove('store'); os.rename('away', 'store')
        logged('saved made/later/step_2.pt')";
    machine.run("", trainer).with_status(0);
}

#[test]
fn keep_local_deletes_only_what_is_committed_and_not_named_best() {
    let machine = Machine::new();
    let trainer = "
        for step in 1, 2, 3:
            hf(step, best=1); logged(f'saved checkpoint-{step}')
        logged('deleted the local checkpoint-2')
        os.rename('store', 'away'); Path('store').touch()
        hf(4, best=1); hf(5, best=1)";
    machine.run("--keep-local 1", trainer).with_status(74);
    // Whether 3 is deleted depends on whether 4 had finished when 3 was committed.
    let mut left = machine.local();
    left.retain(|name| name != "checkpoint-3");
    assert_eq!(left, [1, 4, 5].map(|step| format!("checkpoint-{step}")));
}

#[test]
fn other_files_are_mirrored_while_it_runs_and_come_back_unless_excluded() {
    let machine = Machine::new();
    let trainer = "
        write('logs/train.log', b'one'); write('wandb/cache', b'x'); hf(1)
        until(Path('store/files/logs/train.log').exists)
        write('logs/train.log', b'one two')";
    machine
        .run("--every 0.1 --exclude wandb", trainer)
        .with_status(0);
    machine.after_restart(
        "
        assert sorted(os.listdir(OUT)) == ['checkpoint-1', 'logs']
        assert (OUT / 'logs/train.log').read_text() == 'one two'",
    );
}

#[test]
fn a_replaced_writer_stores_no_more_and_lets_its_trainer_finish() {
    let machine = Machine::new();
    let trainer =
        "hf(1); logged('saved'); wait_for('go'); hf(2); logged('taken over'); hf(3); say('done')";
    let first = machine.start("", trainer);
    first.logged("ready");
    machine.neighbour().run("", "hf(10)").with_status(0);
    machine.touch("go");
    first.end().with_status(74).says("done");
    assert_eq!(machine.stored(), ["checkpoint-1", "checkpoint-10"]);
}

#[test]
fn a_checkpoint_is_not_reported_saved_before_the_last_file_that_follows_it() {
    let machine = Machine::new();
    let trainer = "
        for step in 1, 2:
            write(f'step={step}.ckpt', torch(step)); held(f'step={step}.ckpt'); polled()
            assert f'saved step={step}' not in log()
            write('last.ckpt', torch(step)); written = (OUT / f'step={step}.ckpt').stat().st_mtime_ns
            os.utime('out/last.ckpt', ns=(written, written)); logged(f'saved step={step}')";
    let log = machine
        .run("--settle 50 --trace", trainer)
        .with_status(0)
        .log;
    assert_eq!(log.matches("saved").count(), 2, "{log}");
    machine.after_restart("assert tag_of('last.ckpt') == '2'");
}
