//! One job's store, and the ckptsync commands that use it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ckptsync_tree::LeftOut;
use fastrand::Rng;
use integration_tests::{Machine, Run, tools};
use serde::Deserialize;
use serde_json::Value;

use crate::history::History;
use crate::layout::{self, EXCLUDED, SETTLE};

/// The ckptsync that is under test.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Current,
    #[cfg(feature = "servers")]
    Released,
}

impl Binary {
    pub fn path(self) -> PathBuf {
        match self {
            Self::Current => tools::ckptsync().to_owned(),
            #[cfg(feature = "servers")]
            Self::Released => tools::released_ckptsync("0.1.0"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Plain,
    Packed,
    Template,
}

/// The paths in the output of `ls --files --json`.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<String>,
    pub left_out: Vec<String>,
}

pub struct Store {
    /// This supplies the environment and a scratch folder, which holds the store and every disk.
    pub machine: Machine,
    pub kind: Kind,
    pub keep: Option<u8>,
    binary: Binary,
    uri: String,
}

impl Store {
    pub fn new(binary: Binary, seed: u64, rng: &mut Rng) -> Self {
        let mut machine = Machine::new().with_ckptsync(binary.path());
        let root = machine.path("store").display().to_string();
        let mut uri = format!("{root}/job");
        // The kinds take turns, so that even a small sample has each of them.
        let kind = match seed % 5 {
            0 | 3 => Kind::Plain,
            1 | 4 => Kind::Packed,
            _ => Kind::Template,
        };
        machine.write("store/other-job", "");
        if let Kind::Template = kind {
            let copy = "mkdir -p {target} && cp -a {source}/. {target}";
            machine = machine.with_config(&format!(
                "[backends.vault]\ntype = 'command'\nroot = '{root}'\nup = '{copy}'\n\
                 down = '{copy}'\ndelete = 'rm -rf {{target}}'\n"
            ));
            uri = "vault://job".to_owned();
        }
        Self {
            machine,
            kind,
            keep: rng.bool().then(|| rng.u8(1..=2)),
            binary,
            uri,
        }
    }

    /// `ckptsync run`, up to the `--` that the command follows.
    pub fn run(&self, dir: &Path, every: &str, trials: Option<&str>) -> Command {
        let mut run = self.machine.ckptsync(["run"]);
        run.arg(dir).arg(&self.uri);
        run.args(["--every", every, "--exclude", EXCLUDED]);
        run.args(["--settle", &SETTLE.as_secs_f64().to_string()]);
        run.args(trials.into_iter().flat_map(|glob| ["--trials", glob]));
        run.args(["--verbose", "--log-format", "json"]);
        if let Kind::Packed = self.kind {
            run.args(["--layout", "packed"]);
        }
        if let Some(keep) = self.keep {
            run.args(["--keep", &keep.to_string()]);
        }
        run.arg("--");
        run
    }

    /// Whether the newest commit below `folder` is one to resume from, and not a tentative one.
    pub fn has_confirmed_save(&self, folder: &str) -> bool {
        let is_below = |it: &Value| it["name"].as_str().is_some_and(|it| it.starts_with(folder));
        let newest = self.manifests().rfind(is_below);
        newest.is_some_and(|it| it["lineage"]["evidence"] != "tentative")
    }

    /// The files that ckptsync has taken for part of a save, although no name says so.
    pub fn inferred_files(&self) -> Vec<String> {
        let is_inferred = |it: &Value| {
            let evidence = &it["lineage"]["evidence"];
            evidence == "inferred" || evidence == "tentative"
        };
        let inferred = self.manifests().filter(is_inferred);
        let entries = inferred.flat_map(|it| it["entries"].as_array().cloned().unwrap_or_default());
        entries
            .filter_map(|it| it["path"].as_str().map(str::to_owned))
            .collect()
    }

    /// A line for each of the last few, for a report.
    pub fn describe_commits(&self) -> String {
        let describe = |it: Value| {
            let entries = it["entries"].as_array().into_iter().flatten();
            let paths = Vec::from_iter(entries.filter_map(|it| it["path"].as_str()));
            format!(
                "  {} {} {} {paths:?}",
                it["version"], it["name"], it["lineage"]
            )
        };
        Vec::from_iter(self.manifests().rev().take(8).map(describe)).join("\n")
    }

    /// Oldest first.
    fn manifests(&self) -> impl DoubleEndedIterator<Item = Value> {
        let commits = fs::read_dir(self.machine.path("store/job/commits"));
        let commits = commits.into_iter().flatten().flatten();
        let paths = BTreeSet::from_iter(commits.map(|it| it.path().join("manifest.json")));
        // A lost machine may have left a manifest half written.
        let read = |path| serde_json::from_slice::<Value>(&fs::read(path).ok()?).ok();
        paths.into_iter().filter_map(read)
    }

    /// What the newest tree has and lacks. The listing is empty if `ls` fails, as it may on a store
    /// that has nothing yet. That excuses nothing, so it cannot hide a fault.
    pub fn listing(&self, history: &History) -> Listing {
        #[derive(Deserialize)]
        struct Item {
            path: String,
            reason: Option<String>,
        }
        #[derive(Deserialize)]
        struct Output {
            files: Vec<Item>,
            left_out: Vec<Item>,
        }

        if self.binary != Binary::Current {
            return released_listing(history);
        }
        let ls = ["ls", &self.uri, "--files", "--json"];
        let ls = self.machine.ckptsync(ls).finishes();
        if !ls.status.success() {
            return Listing::default();
        }
        let mut output: Output =
            serde_json::from_str(&ls.stdout).unwrap_or_else(|error| panic!("{error}: {ls}"));
        // A loose file that went with a commit has to come back from it, so that excuses nothing.
        output.left_out.retain(|it| {
            it.reason.as_deref() != Some(LeftOut::CHECKPOINT)
                || it
                    .path
                    .split('/')
                    .any(|it| layout::step_of(it).is_some() || it == layout::LAST)
        });
        let paths = |items: Vec<Item>| items.into_iter().map(|item| item.path).collect();
        Listing {
            files: paths(output.files),
            left_out: paths(output.left_out),
        }
    }
}

/// 0.1.0 has no `ls --files`, so it is allowed to lack what the current version lists in any case:
/// the checkpoints other than the restored one, and the temporary and excluded names.
fn released_listing(history: &History) -> Listing {
    let paths = history.moments().iter().flat_map(|it| it.state.paths());
    let left_out: BTreeSet<_> = paths
        .filter(|path| layout::step_of(path).is_some() || layout::is_never_stored(path))
        .collect();
    Listing {
        files: Vec::new(),
        left_out: left_out.into_iter().map(str::to_owned).collect(),
    }
}
