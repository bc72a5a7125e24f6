//! rsync, through a real sshd and to a real daemon.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use ckptsync_conformance::SyncClientSuite;
use ckptsync_core::{Error, ErrorKind, Key, SyncOptions};
use integration_tests::{Machine, Proxy, RsyncDaemon, Run, Sshd, digests, tools};

use crate::client::open;

fn over_ssh(sshd: &Sshd) -> String {
    format!(
        "[backends.ssh]\ntype = 'rsync'\nssh = [{:?}]\n",
        sshd.ssh_program()
    )
}

fn to_daemon(daemon: &RsyncDaemon) -> String {
    format!(
        "[backends.rsync]\ntype = 'rsync'\npassword_file = {:?}\n",
        daemon.password_file()
    )
}

/// A config whose ssh reads none of the user's settings, and keeps its host keys on `machine`.
fn over_bare_ssh(machine: &Machine, port: u16, key: &Path) -> String {
    let known_hosts = format!(
        "-oUserKnownHostsFile={}",
        machine.path("known_hosts").display()
    );
    format!(
        "[backends.ssh]\ntype = 'rsync'\nport = {port}\nkey = {key:?}\n\
         ssh = ['ssh', '-F/dev/null', '-oIdentitiesOnly=yes', '-oIdentityAgent=none', {known_hosts:?}]\n"
    )
}

async fn passes_the_suite(config: &str, uri: &str, place: PathBuf) {
    let suite = SyncClientSuite::new(open(config, uri).await.unwrap());
    suite
        .with_independent_reader(move |key| tokio::fs::read(place.join(key)))
        .run()
        .await;
}

async fn send(config: &str, uri: &str, options: &SyncOptions) -> Result<(), Error> {
    let machine = Machine::new();
    machine.write("file", "text");
    open(config, uri)
        .await?
        .sync_up(&machine.path(""), &Key::root(), options)
        .await
}

async fn refusal(config: &str, uri: &str) -> Error {
    send(config, uri, &SyncOptions::default())
        .await
        .unwrap_err()
}

#[tokio::test]
async fn rsync_over_ssh_passes_the_suite() {
    let sshd = Sshd::start();
    passes_the_suite(
        &over_ssh(&sshd),
        &sshd.rsync_uri("new/run"),
        sshd.root().join("new/run"),
    )
    .await;
}

#[tokio::test]
async fn rsync_to_a_daemon_passes_the_suite() {
    let daemon = RsyncDaemon::start();
    passes_the_suite(
        &to_daemon(&daemon),
        &daemon.uri("new/run"),
        daemon.root().join("new/run"),
    )
    .await;
}

#[tokio::test]
async fn a_root_with_odd_names_and_compression_passes_the_suite() {
    let daemon = RsyncDaemon::start();
    let config = to_daemon(&daemon).replace("backends.rsync", "backends.lab");
    let config = format!(
        "{config}compress = true\nroot = {:?}",
        daemon.uri("my store/[a]")
    );
    passes_the_suite(
        &config,
        "lab://-run/*",
        daemon.root().join("my store/[a]/-run/*"),
    )
    .await;
}

#[tokio::test]
async fn a_wildcard_in_a_name_does_not_match_other_folders() {
    let (sshd, daemon, options) = (Sshd::start(), RsyncDaemon::start(), SyncOptions::default());
    for (config, uri, root) in [
        (
            over_ssh(&sshd),
            sshd.rsync_uri(&sshd.root().to_string_lossy()),
            sshd.root(),
        ),
        (to_daemon(&daemon), daemon.uri(""), daemon.root()),
    ] {
        let client = open(&config, &uri).await.unwrap();
        fs::create_dir_all(root.join("h=6/x")).unwrap();
        fs::write(root.join("h=6/x/other"), "someone else's").unwrap();
        let before = digests(&root);
        for name in ["h=[64]/x", "h=?", "#h*", r"h=\6", "{h=6,b}/$(true)"] {
            let (machine, folder) = (Machine::new(), Key::new(name).unwrap());
            machine.write("up/file", name);
            client
                .sync_up(&machine.path("up"), &folder, &options)
                .await
                .unwrap();
            assert_eq!(
                fs::read_to_string(root.join(name).join("file")).unwrap(),
                name
            );
            client
                .sync_down(&folder, &machine.path("down"), &options)
                .await
                .unwrap();
            assert_eq!(digests(&machine.path("down")), digests(&machine.path("up")));
            client.delete(&folder, &options).await.unwrap();
            assert!(!root.join(name).exists(), "{name}");
            assert_eq!(digests(&root), before, "{name}");
        }
    }
}

#[tokio::test]
async fn a_link_in_the_remote_path_is_followed_and_stays() {
    let sshd = Sshd::start();
    fs::create_dir(sshd.root().join("disk")).unwrap();
    symlink("disk", sshd.root().join("scratch")).unwrap();
    for folder in ["a/b/c", "h=[64]/d"] {
        let uri = sshd.rsync_uri(&format!("scratch/{folder}"));
        send(&over_ssh(&sshd), &uri, &SyncOptions::default())
            .await
            .unwrap();
        assert!(sshd.root().join("disk").join(folder).join("file").is_file());
    }
}

#[tokio::test]
async fn a_new_host_is_remembered_and_a_changed_host_key_is_refused() {
    let (sshd, other_host, machine) = (Sshd::start(), Sshd::start(), Machine::new());
    let config = over_bare_ssh(&machine, sshd.port(), &sshd.client_key());
    send(&config, &sshd.rsync_uri("run"), &SyncOptions::default())
        .await
        .unwrap();

    let known = fs::read_to_string(machine.path("known_hosts")).unwrap();
    machine.write(
        "known_hosts",
        known.replace(&sshd.port().to_string(), &other_host.port().to_string()),
    );
    let config = over_bare_ssh(&machine, other_host.port(), &other_host.client_key());
    let error = refusal(&config, &other_host.rsync_uri("run")).await;
    assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
    assert!(error.hint().unwrap().contains("known_hosts"));
}

#[tokio::test]
async fn errors_that_a_retry_cannot_fix_are_not_retryable() {
    let (sshd, daemon, machine) = (Sshd::start(), RsyncDaemon::start(), Machine::new());
    let key = machine.path("it's a key");
    Command::new(tools::program("ssh-keygen"))
        .args(["-q", "-t", "ed25519", "-N", "", "-f"])
        .arg(&key)
        .succeeds();
    let wrong_password = format!("[backends.rsync]\ntype = 'rsync'\npassword_file = {key:?}");
    let (ssh_uri, ssh) = (sshd.rsync_uri("run"), over_ssh(&sshd));
    for (config, uri, kind, text) in [
        (
            over_bare_ssh(&machine, sshd.port(), &key),
            &ssh_uri,
            ErrorKind::Denied,
            "publickey",
        ),
        (
            over_bare_ssh(&machine, sshd.port(), &machine.path("absent")),
            &ssh_uri,
            ErrorKind::Invalid,
            "ssh key",
        ),
        (
            format!("{ssh}options = ['--rsync-path=no-such-rsync']"),
            &ssh_uri,
            ErrorKind::Invalid,
            "no-such-rsync",
        ),
        (
            format!("{ssh}options = ['--no-such-option']"),
            &ssh_uri,
            ErrorKind::Invalid,
            "no-such-option",
        ),
        (
            format!("{ssh}options = ['--chmod', 'g+r']"),
            &ssh_uri,
            ErrorKind::Invalid,
            "item 2",
        ),
        (
            format!("{ssh}compres = true"),
            &ssh_uri,
            ErrorKind::Invalid,
            "unknown key",
        ),
        (
            ssh.replace("bin/ssh", "bin/no-such-ssh"),
            &ssh_uri,
            ErrorKind::Invalid,
            "no-such-ssh",
        ),
        (
            wrong_password,
            &daemon.uri("run"),
            ErrorKind::Denied,
            "auth failed",
        ),
        (
            to_daemon(&daemon),
            &daemon.uri("run").replace("/store/", "/other/"),
            ErrorKind::Invalid,
            "Unknown module",
        ),
    ] {
        let error = refusal(&config, uri).await;
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(text), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_is_down_or_silent_gives_a_retryable_error() {
    let (sshd, daemon, machine) = (Sshd::start(), RsyncDaemon::start(), Machine::new());
    let silent = Proxy::start(daemon.port());
    silent.stall();
    let options = SyncOptions::default().with_timeout(Duration::from_secs(1));
    for port in [silent.port(), 1] {
        let daemon_uri = daemon
            .uri("run")
            .replace(&daemon.port().to_string(), &port.to_string());
        for (config, uri) in [
            (
                over_bare_ssh(&machine, port, &sshd.client_key()),
                sshd.rsync_uri("run"),
            ),
            (to_daemon(&daemon), daemon_uri),
        ] {
            let error = send(&config, &uri, &options).await.unwrap_err();
            assert!(error.is_retryable(), "{error}");
        }
    }
}

#[tokio::test]
async fn after_a_stall_the_next_call_does_not_wait_for_checksums() {
    let (daemon, machine) = (RsyncDaemon::start(), Machine::new());
    let proxy = Proxy::start(daemon.port());
    let uri = daemon
        .uri("run")
        .replace(&daemon.port().to_string(), &proxy.port().to_string());
    let client = open(&to_daemon(&daemon), &uri).await.unwrap();
    machine.write("file", "text");
    let send = async |seconds| {
        let options = SyncOptions::default().with_timeout(Duration::from_secs(seconds));
        client
            .sync_up(&machine.path(""), &Key::root(), &options)
            .await?;
        Ok::<_, Error>(fs::metadata(daemon.root().join("run/file")).unwrap().ino())
    };
    let first = send(60).await.unwrap();
    proxy.stall();
    assert!(send(1).await.unwrap_err().is_retryable());
    proxy.heal();
    // When rsync compares block by block, it rewrites even a file that has not changed.
    let rewritten = send(60).await.unwrap();
    assert_ne!(rewritten, first);
    assert_eq!(send(60).await.unwrap(), rewritten);
}

#[test]
fn a_missing_rsync_is_named_before_the_trainer_starts() {
    let machine = Machine::new().with_env("PATH", "/nowhere");
    let run = [
        "run",
        "out",
        "rsync://127.0.0.1:1/store",
        "--",
        "/bin/sh",
        "-c",
        ": > started",
    ];
    let failure = machine.ckptsync(run).fails();
    assert!(failure.stderr.contains("install rsync"), "{failure}");
    assert!(!machine.path("started").exists());
}

#[tokio::test]
async fn folders_are_created_although_ssh_loses_a_remote_message() {
    let (sshd, machine) = (Sshd::start(), Machine::new());
    let (mark, ssh) = (machine.path("lost"), sshd.ssh_program());
    let lossy = format!("mkdir {mark:?} 2>/dev/null && exec 2>/dev/null; exec {ssh:?} \"$@\"");
    let config = format!("[backends.ssh]\ntype = 'rsync'\nssh = ['sh', '-c', {lossy:?}, 'ssh']");
    send(&config, &sshd.rsync_uri("a/b/c"), &SyncOptions::default())
        .await
        .unwrap();
    assert!(sshd.root().join("a/b/c/file").is_file());
}

#[tokio::test]
async fn a_name_that_the_server_refuses_is_invalid() {
    let (sshd, daemon) = (Sshd::start(), RsyncDaemon::start());
    for (config, uri) in [
        (over_ssh(&sshd), sshd.rsync_uri("names")),
        (to_daemon(&daemon), daemon.uri("names")),
    ] {
        let (client, options) = (open(&config, &uri).await.unwrap(), SyncOptions::default());
        let machine = Machine::new();
        machine.write("file", "text");
        let folder = machine.path("");
        client
            .sync_up(&folder, &Key::root(), &options)
            .await
            .unwrap();
        // rsync replaces a file that is in the way of a folder, so that is no refusal.
        let long = Key::new("n".repeat(256)).unwrap();
        let error = client.sync_up(&folder, &long, &options).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    }
}
