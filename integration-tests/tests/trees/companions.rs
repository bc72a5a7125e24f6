//! Weights with a fixed name, and pointers.

use crate::store::Store;

#[test]
fn a_final_model_is_stored_although_the_script_fails_right_after_it() {
    let store = Store::in_a_folder();
    let disk = store.disk();
    let running = disk.start(&["--settle=600"]);
    running.commit(1);
    disk.write("final/config.json", "{}");
    disk.write_weights("final/model.safetensors", 1);
    assert_eq!(running.exit_with(1).status.code(), Some(1));

    let next = store.disk();
    let running = next.start(&[]);
    assert_eq!(running.resumed_from(), "checkpoint-1");
    next.assert_is(&disk.state());
}

#[test]
fn a_final_model_that_was_cut_short_is_not_stored() {
    let store = Store::in_a_folder();
    let disk = store.disk();
    let running = disk.start(&["--settle=600"]);
    running.commit(1);
    disk.write("final/config.json", "{}");
    disk.write_weights("final/model-00001-of-00002.safetensors", 1);
    running.exit_with(1);
    assert!(
        !store
            .restore_all(&[])
            .has("final/model-00001-of-00002.safetensors")
    );
}

#[test]
fn a_deleted_companion_or_pointer_stays_deleted_unless_the_trainer_failed_just_then() {
    let (store, deleted) = (Store::in_a_folder(), ["best.safetensors", "latest"]);
    let disk = store.disk();
    disk.run(|running| {
        disk.write_weights("best.safetensors", 1);
        running.commit(1);
        disk.write("latest", "checkpoint-1");
    });
    for (status, comes_back) in [(137, true), (0, false)] {
        let disk = store.disk();
        let running = disk.start(&[]);
        assert!(deleted.iter().all(|path| disk.has(path)));
        deleted.iter().for_each(|path| disk.remove(path));
        running.exit_with(status);

        let next = store.disk();
        next.restart();
        assert_eq!(deleted.map(|path| next.has(path)), [comes_back; 2]);
    }
    // The first disk still has both from its own run.
    disk.restart();
    assert_eq!(deleted.map(|path| disk.has(path)), [false; 2]);
}
