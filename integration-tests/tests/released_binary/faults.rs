//! Ways to leave unfinished work in a store.

use std::ops::RangeInclusive;

use integration_tests::backend::Backend;
use integration_tests::{Machine, Proxy, Run, random_bytes};

use crate::checkpoint;
use crate::store::Store;
use crate::version::Version;

/// Large enough for several packs, and for a multipart upload.
const LARGE_FILE: usize = 30 << 20;

/// Runs `$1` and the arguments after it, while the stored files of the store `$0` are read-only.
/// File permissions would not do, because they do not stop root.
const WITH_READ_ONLY_FILES: &str = r#"
    for folder in "$0/data" "$0/packs"; do
        [ ! -d "$folder" ] || mount --bind --read-only "$folder" "$folder" || exit 99
    done
    exec "$@""#;

/// Resumes, and loses the machine halfway through the upload of `step`. Returns the id of that
/// upload.
pub fn kill_during_upload(store: &Store, version: Version, step: u64) -> String {
    let mut machine = store.machine(version);
    let mut options = Vec::new();
    let mut proxy = None;
    // Each backend needs its own way to keep the upload from finishing.
    match &store.backend {
        Backend::S3(minio) => {
            let proxy = proxy.insert(Proxy::start(minio.port()));
            proxy.stall_after(LARGE_FILE as u64 * 9 / 10);
            machine = machine.connected_to(&minio.through(proxy));
        }
        Backend::Template(root) => {
            let copy = "mkdir -p {target} && cp -a {source}/. {target}";
            let hang = "case {target} in */job/data/*) sleep 600;; esac";
            machine = machine.with_config(&format!(
                "[backends.vault]\ntype = 'command'\nroot = '{}'\ntimeout = 600\n\
                 up = '{copy} && {hang}'\ndown = '{copy}'\ndelete = 'rm -rf {{target}}'",
                root.path().display()
            ));
        }
        _ => options.push("--bwlimit=3M"),
    }

    let before = store.objects();
    let job = store.start_run(&machine, &options);
    let large_file = format!("{}/large.raw", checkpoint::folder(step));
    machine.write(large_file, random_bytes(1000, LARGE_FILE));
    checkpoint::write(&machine, step);
    if let Some(proxy) = &proxy {
        job.wait_until("the upload stalls", |_| proxy.is_stalled());
    }
    let mut id = None;
    job.wait_until("the upload has left more than its record", |_| {
        let objects = store.objects();
        let mut added = objects.difference(&before);
        let record = added.find_map(|key| key.strip_prefix("writers/upload-")?.split('/').next());
        id = record.map(str::to_owned);
        record.is_some_and(|id| objects.iter().filter(|key| key.contains(id)).count() > 1)
    });
    job.kill();
    id.unwrap()
}

/// Runs `ckptsync prune`, which can write its records but cannot delete any checkpoint's files.
pub fn prune_while_deletes_fail(store: &Store, version: Version, options: &[&str]) {
    let prune = ["prune", &store.uri()];
    let pruned = match &store.backend {
        Backend::Local(root) | Backend::Template(root) => store
            .machine(version)
            .command("unshare")
            .args(["--map-root-user", "--mount"])
            .args(["sh", "-c", WITH_READ_ONLY_FILES])
            .args([root.path().join("job"), version.binary()])
            .args(prune)
            .args(options)
            // A template's failures are retried, for twice this time.
            .arg("--timeout=3")
            .finishes(),
        _ => {
            let (machine, _proxy) = machine_that_s3_denies_deletes(store, version);
            machine.ckptsync(prune).args(options).finishes()
        }
    };
    println!("{pruned}");
    assert_eq!(pruned.status.code(), Some(1), "{pruned}");
}

pub fn train_while_s3_denies_deletes(
    store: &mut Store,
    version: Version,
    steps: RangeInclusive<u64>,
) {
    let (machine, _proxy) = machine_that_s3_denies_deletes(store, version);
    store.train_on(&machine, steps, &[]);
}

fn machine_that_s3_denies_deletes(store: &Store, version: Version) -> (Machine, Proxy) {
    let Backend::S3(minio) = &store.backend else {
        panic!("the store is not on S3");
    };
    let proxy = Proxy::start(minio.port());
    proxy.deny_s3_deletes();
    let machine = store.machine(version).connected_to(&minio.through(&proxy));
    (machine, proxy)
}
