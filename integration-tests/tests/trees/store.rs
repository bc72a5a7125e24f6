//! A store, and the ways in which a user can look into it.

use std::path::PathBuf;

use integration_tests::backend::Backend;
use integration_tests::{Machine, Minio, Proxy, Run};
use serde_json::Value;
use tempfile::tempdir;

use crate::disk::Disk;

pub struct Store {
    pub backend: Backend,
    pub layout: &'static str,
}

impl Store {
    pub fn on(backend: Backend) -> Self {
        let layout = "plain";
        Self { backend, layout }
    }

    pub fn in_a_folder() -> Self {
        Self::on(Backend::Local(tempdir().unwrap()))
    }

    pub fn on_s3() -> Self {
        Self::on(Backend::S3(Minio::start_as_process()))
    }

    pub fn through_a_template() -> Self {
        Self::on(Backend::Template(tempdir().unwrap()))
    }

    pub fn uri(&self) -> String {
        self.backend.uri()
    }

    /// An empty disk on a new machine.
    pub fn disk(&self) -> Disk<'_> {
        Disk::new(self, self.backend.new_machine())
    }

    /// An empty disk whose traffic with an S3 store passes through a proxy.
    pub fn disk_behind_a_proxy(&self) -> (Disk<'_>, Proxy) {
        let Backend::S3(minio) = &self.backend else {
            panic!("the store is not on S3");
        };
        let proxy = Proxy::start(minio.port());
        let machine = Machine::new().connected_to(&minio.through(&proxy));
        (Disk::new(self, machine), proxy)
    }

    /// Where an object is, for a store that is kept in a local folder.
    pub fn path(&self, key: &str) -> PathBuf {
        match &self.backend {
            Backend::Local(root) | Backend::Template(root) => root.path().join("job").join(key),
            _ => panic!("the store is not in a local folder"),
        }
    }

    /// A new disk that has what `ckptsync restore --all` gives, or `None` if that fails.
    pub fn try_restore_all(&self, options: &[&str]) -> Option<Disk<'_>> {
        let disk = self.disk();
        let mut restore = disk.machine.ckptsync(["restore", &self.uri(), "out"]);
        let restored = restore.arg("--all").args(options).finishes();
        if !restored.status.success() {
            println!("{restored}");
        }
        restored.status.success().then_some(disk)
    }

    #[track_caller]
    pub fn restore_all(&self, options: &[&str]) -> Disk<'_> {
        self.try_restore_all(options).expect("a restore")
    }

    /// What `ckptsync ls --json` prints with these options.
    #[track_caller]
    pub fn ls(&self, options: &[&str]) -> Value {
        let machine = self.backend.new_machine();
        let mut ls = machine.ckptsync(["ls", &self.uri(), "--json"]);
        serde_json::from_str(&ls.args(options).succeeds().stdout).unwrap()
    }
}

/// The entries for `path` in one of the arrays that `ls --files --json` prints.
pub fn entries_for<'a>(list: &'a Value, path: &str) -> Vec<&'a Value> {
    let entries = list.as_array().expect("an array").iter();
    entries.filter(|entry| entry["path"] == path).collect()
}
