//! Files that reach a checkpoint after its upload has begun.

use crate::machine::Machine;

#[test]
fn the_checkpoint_before_stays_until_the_late_files_of_the_newest_are_stored() {
    let trainer = "
        hf(1); logged('saved checkpoint-1')
        hf(2, size=1_500_000); uploading()
        write('checkpoint-2/rank1.pt', torch(2)); logged('removed checkpoint-1')
        assert log().index('with checkpoint-2') < log().index('removed checkpoint-1')";
    let options = "--keep 1 --bwlimit 500K --settle 0.2";
    Machine::new().run(options, trainer).with_status(0);
}

#[test]
fn late_files_are_stored_although_the_trainer_or_keep_local_deletes_their_checkpoint() {
    for (options, rotation) in [
        ("--keep-local 1", ""),
        ("", "shutil.rmtree(OUT / 'checkpoint-1')"),
    ] {
        let machine = Machine::new();
        let trainer = format!(
            "
        hf(1); logged('saved checkpoint-1')
        hf(2, size=1_500_000); uploading()
        write('checkpoint-1/rank1.pt', torch(1)); held('checkpoint-1/rank1.pt')
        hf(3); held('checkpoint-3/optimizer.pt'); time.sleep(0.3)
        {rotation}"
        );
        let options = format!("--bwlimit 500K --settle 0.2 {options}");
        machine.run(&options, &trainer).with_status(0);
        machine
            .ckptsync("restore store back --step 1")
            .with_status(0);
        assert!(machine.has("back/checkpoint-1/rank1.pt"), "{options}");
    }
}

#[test]
fn keep_local_spares_what_was_added_to_a_checkpoint_of_an_earlier_run() {
    let machine = Machine::new();
    machine.run("", "hf(1); hf(2); hf(3); hf(4)").with_status(0);
    machine.python("write('checkpoint-1/merged.pt', torch(1))");
    let trainer = "
        write('checkpoint-2/merged.pt', torch(2)); logged('weights were added to checkpoint-2')
        hf(5); logged('deleted the local checkpoint-4')";
    machine
        .run("--keep-local 1 --settle 0.2", trainer)
        .with_status(0);
    let left = [1, 2, 5].map(|step| format!("checkpoint-{step}"));
    assert_eq!(machine.local(), left);
}
