//! A restore onto a disk that has room only for the checkpoint before the newest.

use integration_tests::{Minio, RsyncDaemon, Run, digests, random_bytes, tools};
use tempfile::tempdir;

use crate::backend::Backend;

const SAVED_BYTES: usize = 6 << 20;

/// Prints `run`'s status, and then whatever is left on the disk. `$0` is ckptsync.
const ON_A_SMALL_DISK: &str = r#"
    mkdir disk && mount -t tmpfs -o size=4m none disk || exit
    "$0" run disk/out "$1" -- echo started
    echo "status $?"
    find disk -type f -size +64k
    ls -A disk/out"#;

fn stops_the_run_and_marks_no_checkpoint_as_damaged(backend: &Backend, layout: &str) {
    // ckptsync checks for free space in advance only for a large file. With small files, a write
    // fails instead.
    for files in [1, 12] {
        let uri = format!("{}-{files}", backend.uri());
        let saver = backend.new_machine();
        saver.write("step-1/weights", "small");
        for (number, bytes) in random_bytes(1, SAVED_BYTES)
            .chunks(SAVED_BYTES / files)
            .enumerate()
        {
            saver.write(format!("step-2/shard-{number}"), bytes);
        }
        for name in ["step-1", "step-2"] {
            let save = ["save", name, &uri, "--layout", layout];
            saver.ckptsync(save).succeeds();
        }

        let small_disk = backend.new_machine();
        let mut command = small_disk.command("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", ON_A_SMALL_DISK]);
        let finished = command.arg(tools::ckptsync()).arg(&uri).succeeds();
        assert_eq!(finished.stdout, "status 1\n", "{uri}: {finished}");
        let names_the_cause = finished.stderr.contains("No space left on device");
        assert!(names_the_cause, "{uri}: {finished}");

        let large_disk = backend.new_machine();
        let listed = large_disk.ckptsync(["ls", &uri]).succeeds();
        assert!(!listed.stdout.contains("damaged"), "{uri}: {listed}");
        large_disk.ckptsync(["restore", &uri, "."]).succeeds();
        assert_eq!(
            digests(&large_disk.path("step-2")),
            digests(&saver.path("step-2"))
        );
    }
}

#[test]
fn a_full_disk_stops_a_restore_from_s3() {
    stops_the_run_and_marks_no_checkpoint_as_damaged(&Backend::S3(Minio::start()), "plain");
}

#[test]
fn a_full_disk_stops_a_restore_from_packs() {
    stops_the_run_and_marks_no_checkpoint_as_damaged(&Backend::S3(Minio::start()), "packed");
}

#[test]
fn a_full_disk_stops_a_restore_over_rsync() {
    stops_the_run_and_marks_no_checkpoint_as_damaged(
        &Backend::RsyncDaemon(RsyncDaemon::start()),
        "plain",
    );
}

#[test]
fn a_full_disk_stops_a_restore_through_a_template() {
    stops_the_run_and_marks_no_checkpoint_as_damaged(
        &Backend::Template(tempdir().unwrap()),
        "plain",
    );
}
