use std::fs;
use std::path::Path;

use ckptsync::{
    CommandConfig, ErrorKind, NodeSyncer, RsyncConfig, SyncConfig, SyncMethod, SyncStatus, Syncers,
};
use integration_tests::{Sshd, digests, random_bytes};

const TRIAL: &str = "trial lr=0.1,h=[64] it's";

/// A config in which every host name resolves to `sshd`.
fn rsync_to(sshd: &Sshd) -> RsyncConfig {
    RsyncConfig::default().with_ssh([sshd.ssh_program().display().to_string()])
}

async fn node(sshd: &Sshd, method: ckptsync::Result<SyncMethod>, local: &Path) -> NodeSyncer {
    let config = SyncConfig::default()
        .with_sync_to_driver(method.unwrap())
        .with_ssh_user(sshd.user())
        .with_sync_to_this_machine(true);
    let syncers = Syncers::new(config).unwrap();
    syncers.node(local, TRIAL).await.unwrap()
}

fn save_checkpoint(trial: &Path, step: u64) {
    let folder = trial.join(format!("checkpoint-{step}"));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("weights"), random_bytes(step, 100_000)).unwrap();
}

#[tokio::test]
async fn a_trial_is_pulled_at_each_checkpoint_and_moves_to_a_new_worker() {
    let (old, new, driver) = (Sshd::start(), Sshd::start(), tempfile::tempdir().unwrap());
    let local = driver.path().join("results/trial");
    // Each host name resolves to its own server.
    let hosts = [("old", &old), ("new", &new)].map(|(name, sshd)| {
        let settings = fs::read_to_string(sshd.client_config()).unwrap();
        format!("Host {name}\n{settings}")
    });
    let ssh_config = driver.path().join("ssh_config");
    fs::write(&ssh_config, hosts.concat()).unwrap();
    let rsync = RsyncConfig::default().with_ssh(["ssh", "-F", ssh_config.to_str().unwrap()]);
    let node = node(&old, SyncMethod::backend(rsync.with_compress(true)), &local).await;

    node.set_worker("old").await.unwrap();
    let (on_old, on_new) = (old.root().join(TRIAL), new.root().join(TRIAL));
    for step in [1, 2] {
        save_checkpoint(&on_old, step);
        node.checkpoint_reported().await.unwrap();
        assert_eq!(digests(&local), digests(&on_old));
    }
    drop(old);
    assert!(node.checkpoint_reported().await.unwrap_err().is_retryable());

    let status = node.sync_up_to_new_location("new").await.unwrap();
    assert_eq!(status, SyncStatus::Started);
    node.wait().await.unwrap();
    assert_eq!(digests(&on_new), digests(&local));
    save_checkpoint(&on_new, 3);
    assert_eq!(node.sync_down_if_needed(), SyncStatus::Started);
    node.wait().await.unwrap();
    assert_eq!(digests(&local).len(), 3);
}

#[tokio::test]
async fn the_default_is_the_registrys_rsync_which_learns_a_host_key_and_refuses_another() {
    let (sshd, driver) = (Sshd::start(), tempfile::tempdir().unwrap());
    let (local, known_hosts) = (driver.path().join("trial"), driver.path().join("known"));
    let remember = format!("-oUserKnownHostsFile={}", known_hosts.display());
    let alone = ["ssh", "-F", "/dev/null", "-oIdentityAgent=none", &remember];
    let rsync = RsyncConfig::default()
        .with_ssh(alone)
        .with_user(sshd.user())
        .with_key(sshd.client_key())
        .with_port(sshd.port());
    let mut registry = ckptsync::default_registry();
    registry.register("ssh", rsync);
    let config = SyncConfig::default().with_sync_to_this_machine(true);
    let syncers = Syncers::with_registry(config, registry).unwrap();
    let remote = sshd.root().join("trial");
    save_checkpoint(&remote, 1);
    let node = syncers.node(&local, remote.to_str().unwrap()).await;
    let node = node.unwrap();
    node.set_worker("127.0.0.1").await.unwrap();
    node.checkpoint_reported().await.unwrap();
    assert_eq!(digests(&local), digests(&remote));

    assert!(fs::read_to_string(&known_hosts).unwrap().contains("ssh-"));
    let other_key = fs::read_to_string(sshd.client_key().with_extension("pub")).unwrap();
    fs::write(
        known_hosts,
        format!("[127.0.0.1]:{} {other_key}", sshd.port()),
    )
    .unwrap();
    let error = node.checkpoint_reported().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
}

#[tokio::test]
async fn plain_rsync_templates_copy_what_the_folder_holds() {
    let (sshd, logs) = (Sshd::start(), tempfile::tempdir().unwrap());
    let ssh = sshd.ssh_program();
    let template = format!("rsync -av -e {} {{source}} {{target}}", ssh.display());
    let log = logs.path().join("sync.log");
    let logged = CommandConfig::new(&template, &template).with_log(&log);
    for (dir, method) in [
        ("bare", SyncMethod::template(&template)),
        ("logged", SyncMethod::backend(logged)),
    ] {
        let driver = tempfile::tempdir().unwrap();
        let config = SyncConfig::default()
            .with_sync_to_driver(method.unwrap())
            .with_sync_to_this_machine(true);
        let syncers = Syncers::new(config).unwrap();
        let node = syncers.node(driver.path(), dir).await.unwrap();
        save_checkpoint(driver.path(), 1);
        let worker = format!("{}@127.0.0.1", sshd.user());
        node.sync_up_to_new_location(&worker).await.unwrap();
        node.sync_down();
        node.wait().await.unwrap();
        assert_eq!(digests(driver.path()).len(), 1, "{dir}");
        assert_eq!(digests(&sshd.root().join(dir)), digests(driver.path()));
    }
    assert!(fs::read_to_string(log).unwrap().contains("checkpoint-1"));
}

#[tokio::test]
async fn a_missing_key_program_or_folder_is_an_error_and_does_not_silently_disable_syncing() {
    let (sshd, driver) = (Sshd::start(), tempfile::tempdir().unwrap());
    let no_key = rsync_to(&sshd).with_key(driver.path().join("no-such-key"));
    let no_ssh = RsyncConfig::default().with_ssh(["no-such-ssh"]);
    for (rsync, cause) in [(no_key, "no-such-key"), (no_ssh, "no-such-ssh")] {
        let node = node(&sshd, SyncMethod::backend(rsync), driver.path()).await;
        let error = node.set_worker("127.0.0.1").await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let node = node(&sshd, SyncMethod::backend(rsync_to(&sshd)), driver.path()).await;
    node.set_worker("127.0.0.1").await.unwrap();
    let error = node.checkpoint_reported().await.unwrap_err();
    assert!(error.to_string().contains(TRIAL), "{error}");
}
