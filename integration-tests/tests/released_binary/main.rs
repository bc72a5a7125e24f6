//! The binary of each earlier release and this checkout's binary, working on the same stores.
//!
//! A scenario is a function that gets an empty store and two versions. `test_on_every_store!`
//! turns it into one test for each kind of store, which runs it for every release with the
//! versions in both orders. To cover something new, add a scenario here, or add a file to
//! `checkpoint.rs`. To cover a new release, add it to `version.rs` and to `scripts/install`.

mod checkpoint;
mod deltas;
mod faults;
mod operating;
mod series;
mod store;
mod trees;
mod version;

use store::{Kind, Store};
use version::Version;

/// Keeps the best checkpoint, which is always step 2, and the newest.
const KEEP_BEST: &[&str] = &["--keep", "1", "--best", "min-loss"];

fn run_in_both_orders(kind: Kind, scenario: fn(&mut Store, Version, Version)) {
    for release in Version::RELEASES {
        for (first, second) in [(Version::Current, release), (release, Version::Current)] {
            println!("=== first {first:?}, then {second:?}");
            scenario(&mut Store::new(kind), first, second);
        }
    }
}

macro_rules! test_on_every_store {
    ($scenario:ident) => {
        test_on_every_store!($scenario, in_a_folder: Folder, in_a_packed_folder: PackedFolder,
            on_s3: S3, on_packed_s3: PackedS3, through_a_template: Template);
    };
    ($scenario:ident, $($test:ident: $kind:ident),+) => {
        mod $scenario {
            $(#[test]
            fn $test() {
                crate::run_in_both_orders(crate::Kind::$kind, crate::$scenario);
            })+
        }
    };
}

test_on_every_store!(one_reads_resumes_and_prunes_what_the_other_wrote);
fn one_reads_resumes_and_prunes_what_the_other_wrote(
    store: &mut Store,
    writer: Version,
    reader: Version,
) {
    store.train(writer, 1..=3, &["--best", "min-loss"]);
    let objects = store.objects();
    let is_revision = |key: &String| key.starts_with("commits/") && key.matches('.').count() == 2;
    assert!(objects.iter().any(is_revision), "{objects:#?}");
    assert!(objects.contains("files/logs/train.log"), "{objects:#?}");
    store.assert_both_read([writer, reader], &[1, 2, 3]);
    store.assert_restores(reader, &["--best", "min-loss"], 2);

    store.train(reader, 4..=4, &["--best", "min-loss"]);
    store.prune(reader, KEEP_BEST);
    store.assert_both_read([writer, reader], &[2, 4]);
    store.assert_has_no_leftovers();
}

test_on_every_store!(the_two_take_turns);
fn the_two_take_turns(store: &mut Store, first: Version, second: Version) {
    store.train(first, 1..=2, KEEP_BEST);
    store.train(second, 3..=3, KEEP_BEST);
    store.save(first, 4, KEEP_BEST);
    store.assert_both_read([first, second], &[2, 4]);

    store.train(second, 5..=5, KEEP_BEST);
    store.train(first, 6..=6, KEEP_BEST);
    store.assert_both_read([first, second], &[2, 6]);
    store.assert_has_no_leftovers();
}

test_on_every_store!(one_cleans_up_after_a_killed_upload_of_the_other);
fn one_cleans_up_after_a_killed_upload_of_the_other(
    store: &mut Store,
    killed: Version,
    successor: Version,
) {
    store.train(killed, 1..=1, &[]);
    let unfinished = faults::kill_during_upload(store, killed, 2);
    store.assert_both_read([killed, successor], &[1]);

    store.train(successor, 2..=2, &[]);
    store.assert_both_read([killed, successor], &[1, 2]);
    store.assert_has_no_leftovers();
    let objects = store.objects();
    let remains = objects.iter().any(|key| key.contains(&unfinished));
    assert!(!remains, "{unfinished} is in {objects:#?}");
}

test_on_every_store!(one_finishes_a_failed_prune_of_the_other);
fn one_finishes_a_failed_prune_of_the_other(
    store: &mut Store,
    failed: Version,
    successor: Version,
) {
    store.train(failed, 1..=3, &[]);
    faults::prune_while_deletes_fail(store, failed, KEEP_BEST);
    assert!(!store.leftovers().is_empty(), "the prune left nothing");
    store.assert_both_read([failed, successor], &[2, 3]);

    store.prune(successor, KEEP_BEST);
    store.assert_both_read([failed, successor], &[2, 3]);
    store.assert_has_no_leftovers();
}

/// An upload record stays for a while after its commit, and for good if the machine is lost then.
/// A release must not mistake that for an unfinished upload and delete the files.
#[test]
fn a_release_keeps_a_checkpoint_whose_upload_record_was_never_deleted() {
    for release in Version::RELEASES {
        for kind in [Kind::S3, Kind::PackedS3] {
            let mut store = Store::new(kind);
            faults::train_while_s3_denies_deletes(&mut store, Version::Current, 1..=2);
            let leftovers = store.leftovers();
            let has_record = leftovers.iter().any(|key| key.contains("/upload-"));
            assert!(has_record, "{leftovers:#?}");

            store.train(release, 3..=3, &[]);
            store.assert_both_read([Version::Current, release], &[1, 2, 3]);
            store.assert_has_no_leftovers();
        }
    }
}
