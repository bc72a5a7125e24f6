//! A killed upload or restore goes on where it was, when the same disk runs again.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use integration_tests::{Finished, Machine, Minio, Proxy, Run, digests, random_bytes};

use crate::backend::Backend;

const MIB: u64 = 1 << 20;
const SIZE: u64 = 96 * MIB;
/// With 16 MiB of memory, two parts or packs are on their way when a transfer is killed.
const LIMIT: &str = "--memory=16MiB";
const FILES: [&str; 3] = ["large.dat", "small.dat", "DONE"];

fn write_checkpoint(machine: &Machine) {
    machine.write(
        "out/step_1/large.dat",
        random_bytes(1, (SIZE - 4 * MIB) as usize),
    );
    machine.write("out/step_1/small.dat", random_bytes(2, 4 * MIB as usize));
    machine.write("out/step_1/DONE", "");
}

fn upload(machine: &Machine, verb: &str, uri: &str, options: &[&str]) -> Command {
    let mut command = match verb {
        "run" => machine.ckptsync(["run", "out", uri, "--marker=DONE", LIMIT]),
        _ => machine.ckptsync(["save", "out/step_1", uri, LIMIT]),
    };
    command.args(options);
    command.args(if verb == "run" {
        &["--", "true"][..]
    } else {
        &[]
    });
    command
}

/// Kills the first command once `bytes` have passed, calls `between`, and returns how many bytes the
/// second has moved.
fn bytes_after_a_kill(
    minio: &Minio,
    bytes: u64,
    command: impl Fn() -> Command,
    between: impl FnOnce(),
) -> (u64, Finished) {
    let proxy = Proxy::start(minio.port());
    proxy.stall_after(bytes);
    let job = command().env("AWS_ENDPOINT_URL", proxy.endpoint()).start();
    job.wait_until("the transfer is under way", |_| proxy.is_stalled());
    job.kill();
    drop(proxy);
    between();
    let proxy = Proxy::start(minio.port());
    let finished = command()
        .env("AWS_ENDPOINT_URL", proxy.endpoint())
        .succeeds();
    (proxy.uploaded() + proxy.downloaded(), finished)
}

fn assert_comes_back(original: &Machine, next: &Machine, uri: &str) {
    next.ckptsync(["restore", uri, "out"]).succeeds();
    assert_eq!(digests(&next.path("out")), digests(&original.path("out")));
}

fn files_below(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let folder = folder.to_owned();
    digests(&folder).into_keys().map(move |it| folder.join(it))
}

/// Changes a byte, and nothing that `stat` would show.
fn flip_first_byte(path: &Path) {
    let modified = fs::metadata(path).unwrap().modified().unwrap();
    let (file, mut byte) = (
        File::options().read(true).write(true).open(path).unwrap(),
        [0],
    );
    file.read_exact_at(&mut byte, 0).unwrap();
    file.write_all_at(&[!byte[0]], 0).unwrap();
    file.set_modified(modified).unwrap();
}

#[test]
fn an_upload_sends_only_what_is_missing() {
    let minio = Minio::start_as_process();
    for (verb, layout) in [("save", "plain"), ("run", "packed"), ("run", "plain")] {
        minio.wipe();
        let (machine, uri) = (Machine::new().connected_to(&minio), minio.uri("job"));
        write_checkpoint(&machine);
        let command = || upload(&machine, verb, &uri, &["--layout", layout]);
        let (sent, run) = bytes_after_a_kill(&minio, SIZE - 16 * MIB, command, || ());
        assert!(sent < 41 * MIB, "{verb}, {layout}: {sent} bytes\n{run}");
        assert!(run.stderr.contains("from an earlier attempt"), "{run}");
        assert_comes_back(&machine, &Machine::new().connected_to(&minio), &uri);
    }
    assert_eq!(minio.unfinished_uploads(), [""; 0]);
    Backend::S3(minio).assert_holds_exactly(&[1], &FILES);
}

#[test]
fn an_upload_reuses_nothing_that_has_changed_on_the_disk() {
    let minio = Minio::start();
    let (machine, uri) = (Machine::new().connected_to(&minio), minio.uri("job"));
    write_checkpoint(&machine);
    let change = || {
        flip_first_byte(&machine.path("out/step_1/large.dat"));
        flip_first_byte(&machine.path("out/step_1/small.dat"));
    };
    let command = || upload(&machine, "run", &uri, &[]);
    bytes_after_a_kill(&minio, SIZE - 16 * MIB, command, change);
    assert_comes_back(&machine, &Machine::new().connected_to(&minio), &uri);
}

#[test]
fn an_upload_to_a_folder_goes_on_too_unless_its_bytes_there_are_damaged() {
    for is_damaged in [false, true] {
        let machine = Machine::new();
        write_checkpoint(&machine);
        let job = upload(&machine, "run", "store", &["--bwlimit=16M"]).start();
        let journal =
            || fs::read_to_string(machine.path(".out.ckptsync/uploads")).unwrap_or_default();
        let has_first_part = || journal().contains(r#""parts":{"0":"#);
        job.wait_until("both files are begun", |_| {
            has_first_part() && journal().contains("small.dat")
        });
        job.kill();
        if is_damaged {
            let is_data = |it: &PathBuf| fs::metadata(it).unwrap().len() > MIB;
            files_below(&machine.path("store"))
                .filter(is_data)
                .for_each(|it| flip_first_byte(&it));
        }
        let run = upload(&machine, "run", "store", &[]).succeeds();
        assert_eq!(
            run.stderr.contains("from an earlier attempt"),
            !is_damaged,
            "{run}"
        );
        let store = machine.path("store").display().to_string();
        assert_comes_back(&machine, &Machine::new(), &store);
    }
}

#[test]
fn a_restore_fetches_only_what_is_missing_and_checks_the_rest() {
    let minio = Minio::start();
    let first = Machine::new().connected_to(&minio);
    write_checkpoint(&first);
    for layout in ["plain", "packed"] {
        let uri = minio.uri(layout);
        upload(&first, "save", &uri, &["--layout", layout]).succeeds();
        for is_damaged in [false, true] {
            let next = Machine::new().connected_to(&minio);
            let damage = || {
                let staged = files_below(&next.path(".out.ckptsync"));
                let mut large = staged.filter(|it| is_damaged && it.ends_with("large.dat"));
                large.next().inspect(|it| flip_first_byte(it));
            };
            let command = || next.ckptsync(["restore", &uri, "out", LIMIT]);
            let (fetched, run) = bytes_after_a_kill(&minio, SIZE - 8 * MIB, command, damage);
            assert!(
                is_damaged || fetched < SIZE / 2,
                "{layout}: {fetched} bytes\n{run}"
            );
            assert_eq!(digests(&next.path("out")), digests(&first.path("out")));
        }
    }
}
