//! Stores that have been pinned, scored, rolled back or copied, in the hands of a release that knows
//! none of that.

use integration_tests::Run;

use crate::store::{Kind, Store};
use crate::version::Version;

const OLD: Version = Version::Released("0.1.0");

fn chore(store: &Store, command: &str, options: &str) {
    let laptop = store.machine(Version::Current);
    let mut chore = laptop.ckptsync([command, &store.uri()]);
    chore.args(options.split(' ')).succeeds();
}

#[test]
fn a_release_goes_on_training_and_removes_no_pinned_or_scored_checkpoint() {
    for (kind, command, options) in [
        (Kind::Folder, "pin", "--step 1"),
        (Kind::PackedFolder, "pin", "--step 1"),
        (Kind::Folder, "score", "--step 1 accuracy=0.9"),
    ] {
        let mut store = Store::new(kind);
        store.train(OLD, 1..=2, &[]);
        let status = ["status", &store.uri()];
        let status = store.machine(Version::Current).ckptsync(status).succeeds();
        assert!(status.stdout.contains("unknown"), "{status}");
        chore(&store, command, options);

        store.train(OLD, 3..=3, &["--keep", "1"]);
        let prune = ["prune", &store.uri(), "--keep", "1"];
        store.machine(OLD).ckptsync(prune).start().wait();
        store.assert_restores(OLD, &["--step", "1"], 1);
        store.prune(Version::Current, &["--keep", "1", "--best", "accuracy"]);
        store.assert_restores(OLD, &["--step", "1"], 1);
    }
}

#[test]
fn a_release_resumes_from_a_rollback_and_reads_a_copy() {
    for kind in [Kind::Folder, Kind::PackedFolder] {
        let mut store = Store::new(kind);
        store.train(OLD, 1..=2, &[]);
        chore(&store, "rollback", "--step 1");
        store.assert_restores(OLD, &[], 1);

        let copy = format!("{}-copy", store.uri());
        chore(&store, "copy", &copy);
        let old = store.machine(OLD);
        old.ckptsync(["verify", &copy]).succeeds();
        let check = r#"test "${CKPTSYNC_RESUME##*-}" = 1 && test -f out/logs/train.log"#;
        old.ckptsync(["run", "out", &copy, "--", "sh", "-c", check])
            .succeeds();
    }
}
