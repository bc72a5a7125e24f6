//! The user's options for recognising checkpoints.

use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_tree::Globs;

use super::table::Table;

/// The user's options, such as `--pattern` and `--marker`, and the table of layouts that they add to.
#[derive(Clone, Debug)]
pub struct Rules {
    pub(crate) table: Table,
    patterns: Globs,
    trials: Globs,
    pub(crate) metric: Option<String>,
    pub(crate) marker: Option<Key>,
    pub(crate) settle: Duration,
    pub(crate) excludes: Globs,
    pub(crate) is_among_nodes: bool,
    pub(crate) is_part: bool,
    pub(crate) checks_open_files: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            table: Table::default(),
            patterns: Globs::default(),
            trials: Globs::default(),
            metric: None,
            marker: None,
            settle: Duration::from_secs(2),
            excludes: Globs::default(),
            is_among_nodes: false,
            is_part: false,
            checks_open_files: true,
        }
    }
}

impl Rules {
    /// Files and folders that match are checkpoints too. A glob without a `/` matches at any depth.
    pub fn with_patterns(mut self, globs: &[impl AsRef<str>]) -> Result<Self> {
        self.patterns = within_dir("--pattern", globs, "snap_*")?;
        Ok(self)
    }

    /// Each folder that matches is a trial.
    pub fn with_trials(mut self, globs: &[impl AsRef<str>]) -> Result<Self> {
        self.trials = within_dir("--trials", globs, "lr_*")?;
        Ok(self)
    }

    /// Whether `--pattern` or `--marker` was given.
    pub(crate) fn names_checkpoints(&self) -> bool {
        self.marker.is_some() || !self.patterns.is_empty()
    }

    /// Uses `table` in place of the built-in layouts.
    #[must_use]
    pub fn with_table(mut self, table: Table) -> Self {
        self.table = table;
        self
    }

    /// Looks for this metric in names and files, however it is joined to the rest.
    #[must_use]
    pub fn with_metric(mut self, metric: Option<&str>) -> Self {
        self.metric = metric.map(str::to_owned);
        self
    }

    /// A checkpoint folder is finished once it holds the file `name`, and not before.
    pub fn with_marker(mut self, name: &str) -> Result<Self> {
        let marker = Key::new(name).map_err(|error| {
            let error = error.context("cannot use --marker");
            error.with_hint("give the name of a file within each checkpoint, such as DONE")
        })?;
        self.marker = Some(marker);
        Ok(self)
    }

    /// Sets how long a checkpoint must stay unchanged if nothing else shows that it is finished.
    #[must_use]
    pub fn with_settle(mut self, settle: Duration) -> Self {
        self.settle = settle;
        self
    }

    /// Paths that match are neither checkpoints nor mirrored. The globs do not apply inside a
    /// checkpoint, which is stored whole or not at all.
    #[must_use]
    pub fn with_excludes(mut self, excludes: Globs) -> Self {
        self.excludes = excludes;
        self
    }

    /// For node 0 of a job whose nodes have separate disks. If this node has only some of the
    /// shards of a set such as `model-00001-of-00004`, the other nodes may have the rest.
    #[must_use]
    pub fn among_nodes(mut self) -> Self {
        self.is_among_nodes = true;
        self
    }

    /// For a node that has only some shards of each checkpoint. It waits for a marker or a pointer
    /// only if it writes that file itself.
    #[must_use]
    pub fn as_part(mut self) -> Self {
        self.is_part = true;
        self
    }

    /// Behaves as on a system without `/proc`. This is for tests that poll thousands of times, where
    /// looking at every process would take most of the time.
    #[doc(hidden)]
    #[must_use]
    pub fn without_open_files(mut self) -> Self {
        self.checks_open_files = false;
        self
    }

    /// See [`Self::with_settle`].
    pub fn settle(&self) -> Duration {
        self.settle
    }

    pub(crate) fn is_pattern(&self, path: &Key) -> bool {
        self.patterns.matches_exactly(path)
    }

    /// Whether the job has a single DIR. Nodes match their parts by name and step, so with several
    /// there are neither trials nor inferred saves.
    pub(crate) fn is_alone(&self) -> bool {
        !self.is_among_nodes && !self.is_part
    }

    /// Whether `--trials` or a row says that `folder` is a trial.
    pub(crate) fn is_trial(&self, folder: &Key) -> bool {
        let is_listed =
            || self.table.lists(|row| &row.trials, folder.name()) && !self.is_pattern(folder);
        self.is_alone() && (self.trials.matches_exactly(folder) || is_listed())
    }
}

fn within_dir(option: &str, globs: &[impl AsRef<str>], example: &str) -> Result<Globs> {
    let mut texts = globs.iter().map(AsRef::as_ref);
    if let Some(glob) = texts.find(|glob| glob.is_empty() || glob.starts_with('/')) {
        let message = format!("cannot use {option} {glob:?}: it matches nothing in DIR");
        return Err(Error::new(ErrorKind::Invalid, message).with_hint(format!(
            "give a name or a path within DIR, such as '{example}'"
        )));
    }
    Globs::new(option, globs)
}
