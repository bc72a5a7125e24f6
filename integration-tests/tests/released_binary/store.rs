//! A store that any version can work on, and a record of what it must give back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

use integration_tests::backend::Backend;
use integration_tests::{Job, Machine, Minio, Run, digests};
use serde_json::{Map, Value};
use tempfile::tempdir;
use walkdir::WalkDir;

use crate::checkpoint;
use crate::version::Version;

const LOG: &str = "out/logs/train.log";

/// The test itself writes the checkpoints, so the command only has to wait.
const IDLE_TRAINER: &str =
    r#"echo "started from '$CKPTSYNC_RESUME'"; until [ -e done ]; do sleep 0.05; done"#;

/// A backend and a layout. Templates cannot use the packed layout.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Folder,
    PackedFolder,
    S3,
    PackedS3,
    Template,
}

/// By relative path: the hash of each file, and the target of each link.
type Contents = BTreeMap<String, String>;

/// Each command runs on a new, empty machine, so the versions share nothing but the store.
pub struct Store {
    pub backend: Backend,
    layout: &'static str,
    /// What each committed step had on the disk that it came from.
    committed: BTreeMap<u64, Contents>,
    /// The text of the log at the end of the last run.
    log: String,
}

impl Store {
    pub fn new(kind: Kind) -> Self {
        let backend = match kind {
            Kind::Folder | Kind::PackedFolder => Backend::Local(tempdir().unwrap()),
            Kind::S3 | Kind::PackedS3 => Backend::S3(Minio::start_as_process()),
            Kind::Template => Backend::Template(tempdir().unwrap()),
        };
        let is_packed = matches!(kind, Kind::PackedFolder | Kind::PackedS3);
        Self {
            backend,
            layout: if is_packed { "packed" } else { "plain" },
            committed: BTreeMap::new(),
            log: String::new(),
        }
    }

    pub fn uri(&self) -> String {
        self.backend.uri()
    }

    /// The keys of the store's objects. The store must not be empty.
    pub fn objects(&self) -> BTreeSet<String> {
        if !matches!(self.backend, Backend::S3(_)) {
            return self.backend.objects();
        }
        // `Backend` lists S3 with the AWS CLI, which is too slow to start this often.
        let (client, prefix) = (self.backend.new_machine(), format!("{}/", self.uri()));
        let list = ["ls", "--show-fullpath", &format!("{prefix}*")];
        let listing = client.command("s5cmd").args(list).succeeds().stdout;
        listing
            .lines()
            .map(|uri| uri.replace(&prefix, ""))
            .collect()
    }

    /// An empty machine that has this version and can reach the store.
    pub fn machine(&self, version: Version) -> Machine {
        self.backend.new_machine().with_ckptsync(version.binary())
    }

    /// Starts `ckptsync run`, and checks that it restored the newest checkpoint and the log.
    pub fn start_run(&self, machine: &Machine, options: &[&str]) -> Job {
        let job = machine
            .ckptsync(["run", "out", &self.uri(), "--layout", self.layout])
            .args(["--marker", checkpoint::MARKER])
            .args(options)
            .args(["--", "sh", "-c", IDLE_TRAINER])
            .start();
        job.wait_for_output("started from");
        let mut ending = "''\n".to_owned();
        if let Some((&step, expected)) = self.committed.last_key_value() {
            ending = format!("{}'\n", checkpoint::folder(step));
            assert_eq!(&contents_of_step(machine, step), expected);
        }
        assert!(job.stdout().ends_with(&ending), "{}", job.kill());
        let log = fs::read_to_string(machine.path(LOG)).unwrap_or_default();
        assert_eq!(log, self.log);
        job
    }

    /// Resumes under `ckptsync run` and commits these steps. It also revises the last of them, and
    /// adds to a log.
    pub fn train(&mut self, version: Version, steps: RangeInclusive<u64>, options: &[&str]) {
        self.train_on(&self.machine(version), steps, options);
    }

    /// Does the same as [`Store::train`], on a machine that the caller has prepared.
    pub fn train_on(&mut self, machine: &Machine, steps: RangeInclusive<u64>, options: &[&str]) {
        let job = self.start_run(machine, options);
        for step in steps.clone() {
            checkpoint::write(machine, step);
            job.wait_for_output(&format!("saved checkpoint-{step} "));
            self.log += &format!("step {step}\n");
        }
        checkpoint::write_late_file(machine, *steps.end());
        machine.write(LOG, &self.log);
        machine.write("done", "");
        println!("{}", job.wait().assert_success());
        let written = steps.map(|step| (step, contents_of_step(machine, step)));
        self.committed.extend(written);
    }

    /// Commits one step with `ckptsync save`.
    pub fn save(&mut self, version: Version, step: u64, options: &[&str]) {
        let machine = self.machine(version);
        checkpoint::write(&machine, step);
        machine
            .ckptsync(["save", &checkpoint::folder(step), &self.uri()])
            .args(["--layout", self.layout])
            .args(options)
            .succeeds();
        self.committed
            .insert(step, contents_of_step(&machine, step));
    }

    pub fn prune(&self, version: Version, options: &[&str]) {
        let machine = self.machine(version);
        let mut prune = machine.ckptsync(["prune", &self.uri()]);
        prune.args(options).succeeds();
    }

    /// Checks that both versions list exactly these steps, describe them in the same way, verify
    /// them, and restore the bytes that were written.
    #[track_caller]
    pub fn assert_both_read(&self, versions: [Version; 2], steps: &[u64]) {
        let [mut older, mut newer] = versions.map(|version| self.listing(version));
        if matches!(versions[0], Version::Current) {
            std::mem::swap(&mut older, &mut newer);
        }
        // A later version may add fields.
        for (old, new) in older.iter().zip(&mut newer) {
            new.retain(|field, _| old.contains_key(field));
        }
        assert_eq!(older, newer);

        let listed: Vec<_> = older.iter().map(|it| it["step"].clone()).collect();
        assert_eq!(listed, steps);
        for (listed, &step) in older.iter().zip(steps) {
            assert_eq!(listed["metrics"]["loss"], checkpoint::loss(step));
            assert_eq!(listed["layout"], self.layout);
        }
        for version in versions {
            let machine = self.machine(version);
            machine.ckptsync(["verify", &self.uri()]).succeeds();
            for &step in steps {
                self.assert_restores(version, &["--step", &step.to_string()], step);
            }
        }
    }

    /// Checks that `ckptsync restore` with these options gives the bytes of this step.
    #[track_caller]
    pub fn assert_restores(&self, version: Version, options: &[&str], step: u64) {
        let machine = self.machine(version);
        let mut restore = machine.ckptsync(["restore", &self.uri(), "out"]);
        let restored = restore.args(options).succeeds();
        let found = contents_of_step(&machine, step);
        assert_eq!(found, self.committed[&step], "{version:?}: {restored}");
    }

    /// The objects that only unfinished work leaves in a store: its records, and the manifests,
    /// files and indexes of checkpoints that are not listed. Packs are left out, because later
    /// checkpoints may still use them.
    pub fn leftovers(&self) -> BTreeSet<String> {
        let listed = self.machine(Version::Current).checkpoints(&self.uri());
        let records = ["upload", "save", "multipart", "removal"].map(|it| format!("writers/{it}-"));
        let mut objects = self.objects();
        objects.retain(|key| {
            let belongs_to_a_checkpoint =
                key.starts_with("commits/") || key.starts_with("data/") || key.ends_with(".index");
            let is_listed = listed.iter().any(|it| key.contains(&it.id));
            let is_record = records.iter().any(|prefix| key.starts_with(prefix));
            let is_sentinel = key.ends_with("/sentinel.txt");
            is_record || belongs_to_a_checkpoint && !is_listed && !is_sentinel
        });
        objects
    }

    #[track_caller]
    pub fn assert_has_no_leftovers(&self) {
        assert_eq!(self.leftovers(), BTreeSet::new());
    }

    fn listing(&self, version: Version) -> Vec<Map<String, Value>> {
        let machine = self.machine(version);
        let listed = machine.ckptsync(["ls", &self.uri(), "--json"]).succeeds();
        serde_json::from_str(&listed.stdout).unwrap()
    }
}

fn contents_of_step(machine: &Machine, step: u64) -> Contents {
    let folder = machine.path(checkpoint::folder(step));
    assert!(folder.is_dir(), "step {step} is not on the disk");
    let link = |path: &Path| {
        let (name, target) = (path.strip_prefix(&folder).ok()?, fs::read_link(path).ok()?);
        Some((name.display().to_string(), target.display().to_string()))
    };
    let entries = WalkDir::new(&folder).into_iter().map(Result::unwrap);
    let links = entries.filter_map(|entry| link(entry.path()));
    links.chain(digests(&folder)).collect()
}
