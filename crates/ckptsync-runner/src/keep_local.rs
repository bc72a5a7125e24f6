//! `--keep-local`: which local checkpoints are safe in the store, and deleting the old ones.

use std::collections::HashMap;
use std::fs;
use std::num::NonZeroUsize;
use std::time::Instant;

use ckptsync_core::{Error, Key, Result};
use ckptsync_tree::{WorkDir, remove_tree};
use ckptsync_watch::{Event, Serial};

use crate::polling::LocalSide;

/// The finished checkpoints in DIR, oldest first.
pub(crate) struct Ledger(Vec<Line>);

struct Line {
    name: Key,
    serial: Option<Serial>,
    is_committed: bool,
}

impl Line {
    /// `actor/` and `critic/` hold two series, but `version_0/` and `version_1/` hold one.
    fn series(&self) -> String {
        let folder = self.name.parent().unwrap_or_default();
        folder.as_str().replace(char::is_numeric, "")
    }
}

impl Ledger {
    pub fn new(committed: Vec<Key>) -> Self {
        let line = |name| Line {
            name,
            serial: None,
            is_committed: true,
        };
        Self(committed.into_iter().map(line).collect())
    }

    pub fn note(&mut self, event: &Event) {
        match event {
            Event::Finished(serial, snapshot) => {
                let (name, serial) = (snapshot.name.clone(), Some(*serial));
                self.0.retain(|line| line.name != name);
                self.0.push(Line {
                    name,
                    serial,
                    is_committed: false,
                });
            }
            Event::Gone(serial) => self.0.retain(|line| line.serial != Some(*serial)),
            Event::Revised(serial, snapshot) if !snapshot.entries.is_empty() => {
                self.set_committed(*serial, false);
            }
            Event::Revised(..) => {}
        }
    }

    fn set_committed(&mut self, serial: Serial, is_committed: bool) {
        let lines = self.0.iter_mut().filter(|line| line.serial == Some(serial));
        lines.for_each(|line| line.is_committed = is_committed);
    }

    /// Takes out the committed ones beyond the newest `count` of their series. The trainer may still
    /// need `best`.
    pub fn take_surplus(&mut self, count: NonZeroUsize, best: Option<&Key>) -> Vec<Key> {
        let mut left: HashMap<String, usize> = HashMap::new();
        for line in &self.0 {
            *left.entry(line.series()).or_default() += 1;
        }
        let surplus = self.0.extract_if(.., |line| {
            let later = left.entry(line.series()).or_insert(1);
            *later -= 1;
            *later >= count.get() && line.is_committed && Some(&line.name) != best
        });
        surplus.map(|line| line.name).collect()
    }
}

/// Notes that `committed` is in the store, and deletes what is then beyond `count`. Blocks.
pub(crate) fn trim(
    local: &mut LocalSide,
    committed: Serial,
    count: Option<NonZeroUsize>,
    best: Option<&Key>,
    work: &WorkDir,
    now: Instant,
) {
    local.ledger.set_committed(committed, true);
    let surplus = count.map(|count| local.ledger.take_surplus(count, best));
    for name in surplus.unwrap_or_default() {
        match local
            .watcher
            .unchanged_paths(&name, now)
            .map(|paths| delete(work, &paths))
        {
            Some(Ok(())) => tracing::info!("deleted the local {name}"),
            Some(Err(error)) => tracing::warn!("{error}"),
            None => {}
        }
    }
}

/// Each path leaves DIR in one step, so that a kill leaves no half of a checkpoint there.
fn delete(work: &WorkDir, paths: &[Key]) -> Result<()> {
    let bin = work.scratch()?.join("deleted");
    for path in paths.iter().map(|path| work.dir().join(path)) {
        remove_tree(&bin)?;
        fs::rename(&path, &bin).map_err(|cause| Error::io("delete", &path, cause))?;
    }
    remove_tree(&bin)
}
