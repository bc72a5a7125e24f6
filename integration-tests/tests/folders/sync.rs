//! `ckptsync sync` over real backends.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use integration_tests::{
    FakeGcs, Machine, Minio, Proxy, RsyncDaemon, Run, Sshd, WebDav, digests, random_bytes, tools,
    wait_until,
};

const ODD: &str = "size=(32, 32),h=[64] it's $x";
const LARGE: usize = 2 << 20;

/// Changes one byte, and neither the size nor the mtime.
fn flip_a_byte(path: &Path) {
    let (mut bytes, mtime) = (
        fs::read(path).unwrap(),
        fs::metadata(path).unwrap().modified().unwrap(),
    );
    bytes[0] ^= 1;
    fs::write(path, bytes).unwrap();
    File::open(path).unwrap().set_modified(mtime).unwrap();
}

fn names(folder: &Path) -> Vec<String> {
    digests(folder).into_keys().collect()
}

/// Syncs up and down. Each direction has a deletion, an exclusion, and a change that keeps the
/// size and the mtime.
fn mirrors_both_ways(machine: &Machine, uri: &str) {
    let sync = |args: &[&str]| machine.ckptsync(["sync"]).args(args).succeeds();
    let (here, back) = (machine.path(ODD), machine.path("back"));
    for name in ["-rf", "gone/file", "logs/old.log", "logs/extra", ODD] {
        machine.write(format!("{ODD}/{name}"), name);
    }
    machine.write(format!("{ODD}/weights"), random_bytes(1, LARGE));
    sync(&[ODD, uri]);
    sync(&[uri, "back"]);
    assert_eq!(digests(&back), digests(&here));

    flip_a_byte(&here.join("weights"));
    flip_a_byte(&back.join("-rf"));
    for folder in ["gone", "logs"] {
        fs::remove_dir_all(here.join(folder)).unwrap();
    }
    machine.write(format!("{ODD}/new.log"), "excluded");
    let up = [ODD, uri, "--delete", "--exclude", "*.{log,tmp}"];
    let plan = sync(&[&up[..], &["--dry-run"]].concat()).stdout;
    assert_eq!(
        plan,
        "would copy weights\nwould delete gone/file\nwould delete logs/extra\n"
    );
    sync(&up);
    sync(&[uri, "back", "--delete"]);
    assert_eq!(names(&back), ["-rf", "logs/old.log", ODD, "weights"]);
    for name in ["-rf", "weights"] {
        assert_eq!(digests(&back)[name], digests(&here)[name]);
    }

    let absent = format!("{uri}/absent");
    let failure = machine
        .ckptsync(["sync", &absent, "back", "--delete"])
        .fails();
    assert!(failure.stderr.contains("/absent"), "{failure}");
    assert_eq!(names(&back).len(), 4);
}

/// Each `sync` is a new process, so it cannot rely on anything that the last one had in memory.
fn moves_no_data_when_unchanged(machine: &Machine, uri: &str, proxy: &Proxy) {
    machine.write("here/weights", random_bytes(2, LARGE));
    let both_ways = || {
        machine.ckptsync(["sync", "here", uri]).succeeds();
        machine.ckptsync(["sync", uri, "there"]).succeeds();
        (
            proxy.uploaded() + proxy.downloaded(),
            fs::metadata(machine.path("there/weights")).unwrap().ino(),
        )
    };
    let (first, second) = (both_ways(), both_ways());
    assert!(
        first.0 > 2 * LARGE as u64 && second.0 - first.0 < LARGE as u64 / 100,
        "{first:?} {second:?}"
    );
    assert_eq!(first.1, second.1);
}

#[test]
fn s3_is_mirrored_both_ways_and_unchanged_files_are_not_sent_again() {
    let minio = Minio::start();
    let proxy = Proxy::start(minio.port());
    let machine = Machine::new().connected_to(&minio.through(&proxy));
    moves_no_data_when_unchanged(&machine, &minio.uri("quiet"), &proxy);
    mirrors_both_ways(&machine, &minio.uri(ODD));
}

#[test]
fn an_rsync_daemon_is_mirrored_both_ways_and_unchanged_files_are_not_sent_again() {
    let daemon = RsyncDaemon::start();
    let proxy = Proxy::start(daemon.port());
    let machine = Machine::new().connected_to(&daemon);
    let uri = daemon
        .uri("quiet")
        .replace(&daemon.port().to_string(), &proxy.port().to_string());
    moves_no_data_when_unchanged(&machine, &uri, &proxy);
    mirrors_both_ways(&machine, &daemon.uri("plain/folder"));

    flip_a_byte(&daemon.root().join("quiet/weights"));
    machine.ckptsync(["sync", "here", &uri]).succeeds();
    assert_eq!(
        digests(&daemon.root().join("quiet")),
        digests(&machine.path("here"))
    );
}

#[test]
fn a_folder_behind_ssh_is_mirrored_both_ways() {
    let sshd = Sshd::start();
    mirrors_both_ways(
        &Machine::new().connected_to(&sshd),
        &sshd.rsync_uri(&format!("runs/{ODD}")),
    );
}

#[test]
fn sftp_is_mirrored_both_ways() {
    let sshd = Sshd::start();
    mirrors_both_ways(&Machine::new().connected_to(&sshd), &sshd.sftp_uri("run"));
}

#[test]
fn webdav_is_mirrored_both_ways() {
    let server = WebDav::start();
    mirrors_both_ways(&Machine::new().with_config(&server.config()), "dav://run");
}

#[test]
fn the_recipes_mirror_both_ways() {
    let minio = Minio::start();
    for tool in ["rclone", "aws"] {
        let recipe = tools::in_checkout(&format!("examples/templates/{tool}.toml"));
        let machine = Machine::new()
            .connected_to(&minio)
            .with_env("CKPTSYNC_CONFIG", recipe);
        mirrors_both_ways(
            &machine,
            &minio.uri(&format!("{tool}/{ODD}")).replacen("s3", tool, 1),
        );
    }
}

#[test]
fn s3_is_mirrored_to_gcs() {
    let (minio, gcs) = (Minio::start(), FakeGcs::start());
    let machine = Machine::new().connected_to(&minio).connected_to(&gcs);
    let (s3, gs) = (minio.uri("run"), gcs.uri("run"));
    machine.write("here/parts", random_bytes(3, 17 << 20));
    machine.write("here/small", "text");
    for summary in ["copied 2 files", "copied 1 file"] {
        flip_a_byte(&machine.path("here/small"));
        for pair in [["here", &s3], [&s3, &gs], [&gs, "back"]] {
            let finished = machine.ckptsync(["sync"]).args(pair).succeeds();
            assert!(finished.stderr.contains(summary), "{finished}");
        }
        assert_eq!(
            digests(&machine.path("back")),
            digests(&machine.path("here"))
        );
    }
}

#[test]
fn a_refused_listing_deletes_nothing() {
    let minio = Minio::start();
    let machine = Machine::new()
        .connected_to(&minio)
        .with_env("AWS_SECRET_ACCESS_KEY", "wrong");
    machine.write("here/precious", "text");
    machine
        .ckptsync(["sync", &minio.uri("run"), "here", "--delete"])
        .fails();
    assert_eq!(names(&machine.path("here")), ["precious"]);
}

#[test]
fn a_killed_upload_shows_nothing_and_the_next_sync_frees_its_parts() {
    let minio = Minio::start();
    let proxy = Proxy::start(minio.port());
    let machine = Machine::new().connected_to(&minio.through(&proxy));
    machine.write("here/parts", random_bytes(4, 17 << 20));
    proxy.stall_after(1 << 20);
    let job = machine
        .ckptsync(["sync", "here", &minio.uri("run"), "--timeout=1h"])
        .start();
    wait_until("the upload is under way", || proxy.is_stalled());
    job.kill();
    proxy.reset_connections();
    proxy.heal();
    assert_eq!(
        (minio.keys("run").len(), minio.unfinished_uploads().len()),
        (0, 1)
    );
    machine
        .ckptsync(["sync", "here", &minio.uri("run")])
        .succeeds();
    assert_eq!(
        (minio.keys("run").len(), minio.unfinished_uploads().len()),
        (1, 0)
    );
}
