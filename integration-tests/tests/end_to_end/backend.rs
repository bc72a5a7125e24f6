//! One store on each kind of backend, and what its server really holds.

use std::collections::BTreeSet;
use std::path::PathBuf;

use integration_tests::{FakeGcs, Machine, Minio, RsyncDaemon, Sshd, WebDav, digests};
use tempfile::TempDir;

pub enum Backend {
    Local(TempDir),
    S3(Minio),
    Gcs(FakeGcs),
    WebDav(WebDav),
    Sftp(Sshd),
    RsyncOverSsh(Sshd),
    RsyncDaemon(RsyncDaemon),
    Template(TempDir),
}

impl Backend {
    pub fn uri(&self) -> String {
        match self {
            Self::Local(root) => format!("{}/job", root.path().display()),
            Self::S3(minio) => minio.uri("job"),
            Self::Gcs(gcs) => gcs.uri("job"),
            Self::WebDav(_) => "dav://job".to_owned(),
            Self::Sftp(sshd) => sshd.sftp_uri("job"),
            Self::RsyncOverSsh(sshd) => sshd.rsync_uri("job"),
            Self::RsyncDaemon(daemon) => daemon.uri("job"),
            Self::Template(_) => "vault://job".to_owned(),
        }
    }

    /// An empty machine that can reach the store.
    pub fn new_machine(&self) -> Machine {
        let machine = Machine::new();
        match self {
            Self::Local(_) => machine,
            Self::S3(minio) => machine.connected_to(minio),
            Self::Gcs(gcs) => machine.connected_to(gcs),
            Self::WebDav(dav) => machine.with_config(&dav.config()),
            Self::Sftp(sshd) | Self::RsyncOverSsh(sshd) => machine.connected_to(sshd),
            Self::RsyncDaemon(daemon) => machine.connected_to(daemon),
            Self::Template(root) => machine.with_config(&format!(
                "{}delete = 'rm -rf {{target}}'",
                template_without_delete(root)
            )),
        }
    }

    /// The store's keys, found without ckptsync.
    pub fn objects(&self) -> BTreeSet<String> {
        let in_bucket = |keys: BTreeSet<String>| {
            keys.iter()
                .map(|key| key["job/".len()..].to_owned())
                .collect()
        };
        let in_folder = |root: PathBuf| digests(&root.join("job")).into_keys().collect();
        match self {
            Self::S3(minio) => in_bucket(minio.keys("job/")),
            Self::Gcs(gcs) => in_bucket(gcs.keys("job/")),
            Self::Local(root) | Self::Template(root) => in_folder(root.path().to_owned()),
            Self::WebDav(dav) => in_folder(dav.root()),
            Self::Sftp(sshd) | Self::RsyncOverSsh(sshd) => in_folder(sshd.root()),
            Self::RsyncDaemon(daemon) => in_folder(daemon.root()),
        }
    }

    /// Checks that the store lists these steps, and holds their manifests and `files` and no more.
    #[track_caller]
    pub fn assert_holds_exactly(&self, steps: &[u64], files: &[&str]) {
        let listed = self.new_machine().checkpoints(&self.uri());
        let listed_steps: Vec<_> = listed
            .iter()
            .filter_map(|checkpoint| checkpoint.step)
            .collect();
        assert_eq!(listed_steps, steps);

        let mut expected = BTreeSet::new();
        for checkpoint in &listed {
            let (id, name) = (&checkpoint.id, &checkpoint.name);
            expected.insert(format!("commits/{id}/manifest.json"));
            expected.extend(files.iter().map(|file| format!("data/{id}/{name}/{file}")));
        }
        let mut objects = self.objects();
        objects.retain(|key| !is_bookkeeping(key));
        assert_eq!(objects, expected);
    }
}

/// Whether this object stays however few checkpoints there are.
fn is_bookkeeping(key: &str) -> bool {
    key.starts_with("writers/claim-")
        || key.starts_with("writers/found-")
        || key.ends_with("/ckptsync-sentinel/sentinel.txt")
}

/// A config file that serves `vault://` from `root` with `cp`.
pub fn template_without_delete(root: &TempDir) -> String {
    let copy = "mkdir -p {target} && cp -a {source}/. {target}";
    let root = root.path().display();
    format!("[backends.vault]\ntype = 'command'\nroot = '{root}'\nup = '{copy}'\ndown = '{copy}'\n")
}
