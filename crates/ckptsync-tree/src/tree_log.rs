//! Remembers in the work folder which trees DIR has been in, or has grown out of.
//!
//! If the store's newest tree is one of them, the disk is up to date or ahead, and a restore must
//! leave it alone. Any other disk may be older than the store, whatever its clock or its files say.

use std::fs;
use std::path::PathBuf;

use ckptsync_core::{Error, Result};

use crate::place::remove_tree;
use crate::tree::TreeId;
use crate::work_dir::WorkDir;

const FILE_NAME: &str = "trees";
/// How many runs are remembered. Only a run whose uploads all failed needs those before it.
const RUNS_KEPT: usize = 100;

/// For each of the last runs, the last of its trees that DIR has held.
#[derive(Debug)]
pub struct TreeLog {
    path: PathBuf,
    identity: String,
    ids: Vec<TreeId>,
}

impl TreeLog {
    /// Reads the log. One that is missing, damaged or from another folder counts as empty.
    pub fn open(work: &WorkDir) -> Result<Self> {
        let (path, identity) = (work.path().join(FILE_NAME), work.dir_identity()?);
        let text = fs::read_to_string(&path).unwrap_or_default();
        let parse = |line: &str| {
            let (run, number) = line.split_once(' ')?;
            let (run, number) = (run.parse().ok()?, number.parse().ok()?);
            Some(TreeId { run, number })
        };
        let mut lines = text.lines();
        let is_ours = lines.next() == Some(&identity);
        let ids = lines.filter(|_| is_ours).filter_map(parse).collect();
        Ok(Self {
            path,
            identity,
            ids,
        })
    }

    /// Whether DIR has held the tree `id`, or a later tree of the same run.
    pub fn contains(&self, id: TreeId) -> bool {
        self.ids
            .iter()
            .any(|it| it.run == id.run && it.number >= id.number)
    }

    /// Records that DIR has held the tree `id`. Call it before that tree can reach the store.
    pub fn add(&mut self, id: TreeId) -> Result<()> {
        if self.contains(id) {
            return Ok(());
        }
        self.ids.retain(|it| it.run != id.run);
        self.ids.insert(0, id);
        self.ids.truncate(RUNS_KEPT);
        let lines = self
            .ids
            .iter()
            .map(|it| format!("{} {}\n", it.run, it.number));
        let text = format!("{}\n{}", self.identity, lines.collect::<String>());
        let temporary = self.path.with_extension("new");
        fs::write(&temporary, text)
            .and_then(|()| fs::rename(&temporary, &self.path))
            .map_err(|cause| Error::io("write", &self.path, cause))
    }

    /// Forgets every tree. Call it before a restore changes DIR, so that one that is killed half way
    /// is done again, and what it had not restored yet is not taken for deleted.
    pub fn clear(&mut self) -> Result<()> {
        self.ids.clear();
        remove_tree(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_contains_its_own_trees_up_to_the_last_and_a_replaced_dir_contains_none() {
        let root = tempfile::tempdir().unwrap();
        let (dir, id) = (root.path().join("out"), |run, number| TreeId {
            run,
            number,
        });
        let reopen = || TreeLog::open(&WorkDir::open(&dir, None).unwrap()).unwrap();
        {
            let work = WorkDir::open(&dir, None).unwrap();
            let mut log = TreeLog::open(&work).unwrap();
            log.add(id(7, 3)).unwrap();
            log.add(id(8, 1)).unwrap();
        }
        let found =
            [id(7, 2), id(7, 3), id(7, 4), id(8, 1), id(9, 1)].map(|it| reopen().contains(it));
        assert_eq!(found, [true, true, false, true, false]);

        fs::rename(&dir, root.path().join("moved")).unwrap();
        assert!(!reopen().contains(id(7, 3)));
    }
}
