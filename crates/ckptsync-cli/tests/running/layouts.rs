//! Layouts that are easy to store only in part: each comes back whole, or is loudly refused.

use crate::machine::{Machine, NOTHING};

const PAIR: &str = "
        def pair(step):
            for role in 'actor', 'critic':
                write(f'{role}/step_{step}.pt', torch(step)); time.sleep(0.3)
        def steps():
            return sorted(str(path.relative_to(OUT)) for path in OUT.rglob('*.pt'))
";

#[test]
fn actor_and_critic_come_back_together_and_never_from_different_steps() {
    let machine = Machine::new();
    let half =
        |step| format!("write('actor/step_{step}.pt', torch({step})); time.sleep(0.5); die()");
    let only_20 = format!("{PAIR}assert steps() == ['actor/step_20.pt', 'critic/step_20.pt']");
    let trainer = format!(
        "{PAIR}pair(10); pair(20); logged('deleted the local'); {}",
        half(30)
    );
    let killed = machine.run("--keep 1 --keep-local 1", &trainer);
    killed.with_status(137).says("it lacks critic/step_N.pt");
    assert_eq!(machine.stored(), ["actor/step_20.pt"]);
    machine.run("", &only_20).with_status(0).says("set aside");
    // A new machine has seen only the restored files, and must still treat them as a pair.
    let trainer = format!("{only_20}; {}", half(30));
    machine
        .neighbour()
        .run("--keep 1", &trainer)
        .with_status(137);
    machine.after_restart(&only_20);
}

#[test]
fn a_pair_that_breaks_up_is_warned_of() {
    Machine::new()
        .run(
            "",
            &format!("{PAIR}pair(10); write('actor/step_20.pt', torch(20))"),
        )
        .with_status(0)
        .says("actor/step_20.pt has no matching critic/step_10.pt");
}

#[test]
fn the_last_of_several_saves_in_one_epoch_is_resumed_from() {
    for names in [
        ["ckpt_1_10.pt", "ckpt_1_20.pt", "ckpt_1_30.pt"],
        [
            "epoch_1/step_10.pt",
            "epoch_1/step_20.pt",
            "epoch_2/step_30.pt",
        ],
        [
            "tmp_run/step_10.pt",
            "tmp_run/step_20.pt",
            "tmp_run/step_30.pt",
        ],
    ] {
        let machine = Machine::new();
        let trainer = format!("for name in {names:?}: write(name, torch(name)); time.sleep(0.2)");
        machine.run("--keep 2", &trainer).with_status(0);
        assert_eq!(machine.stored(), names[1..]);
        machine.after_restart(&format!(
            "assert tag_of(os.environ['CKPTSYNC_RESUME']) == {:?}",
            names[2]
        ));
    }
}

#[test]
fn numbers_that_may_be_ranks_or_saves_are_announced_as_a_guess() {
    let machine = Machine::new();
    let run = machine.run(
        "",
        "write('ckpt_1_1.pt', torch(1)); write('ckpt_1_2.pt', torch(2))",
    );
    run.with_status(0).says("ranks of one checkpoint");
    machine.after_restart("assert len(os.listdir(OUT)) == 2");
}

#[test]
fn a_checkpoint_behind_a_link_is_warned_of_at_once_and_fails_the_run() {
    let machine = Machine::new();
    let trainer = "
        os.mkdir('big'); os.symlink('../big', 'out/saves')
        hf(1); write('saves/step_2.pt', torch(2)); logged('saves/step_2.pt is not stored')";
    machine.run("", trainer).with_status(74);
    assert_eq!(machine.stored(), ["checkpoint-1"]);
    // What was there before, such as a model to start from, is not this run's to store.
    machine.run("", "hf(2)").with_status(0);
}

#[test]
fn a_clean_exit_over_a_save_that_was_never_renamed_fails_the_run() {
    let machine = Machine::new();
    let run = machine.run("", "write('tmp-checkpoint-1/optimizer.pt', torch(1))");
    run.with_status(74).says("was never renamed");
    assert_eq!(machine.stored(), NOTHING);
}

#[test]
fn half_of_a_first_save_is_not_resumed_from_when_there_is_a_marker() {
    let machine = Machine::new();
    let trainer = "write('model.pt', torch(1)); polled(); die()";
    let run = machine.run("--marker DONE --settle 0.1 --trace", trainer);
    run.with_status(137).says("it has no DONE");
    machine
        .run("--marker DONE", "assert not os.listdir(OUT)")
        .with_status(0);
    assert_eq!(machine.stored(), NOTHING);
}

#[test]
fn weights_that_are_added_to_a_checkpoint_that_cannot_take_them_are_warned_of() {
    let machine = Machine::new();
    let trainer = "
        hf(1); logged('saved checkpoint-1'); hf(2); logged('removed checkpoint-1')
        write('checkpoint-1/ema.pt', torch(1))";
    let run = machine.run("--keep 1", trainer).with_status(0);
    run.says("weights were added to checkpoint-1, which is no longer kept");
    assert_eq!(machine.stored(), ["checkpoint-2"]);
    let run = machine.run("", "write('checkpoint-1/more.pt', torch(1))");
    run.says("weights were added to checkpoint-1, which this run has not committed");
}
