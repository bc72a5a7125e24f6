//! Remembers in the work folder which trees DIR has been in, or has grown out of.
//!
//! If the store's newest tree is one of them, the disk is up to date or ahead, and a restore must
//! leave it alone. Any other disk may be older than the store, whatever its clock or its files say.

use std::fs;
use std::path::PathBuf;

use ckptsync_core::{Error, Result};

use crate::place::remove_tree;
use crate::tree::TreeId;
use crate::work_dir::{WorkDir, identity_of};

const FILE_NAME: &str = "trees";
const LACKS_FILES: &str = "lacks-files";
/// How many runs are remembered. Only a run whose uploads all failed needs those before it.
const RUNS_KEPT: usize = 100;

/// For each of the last runs, the last of its trees that DIR has held.
#[derive(Debug)]
pub struct TreeLog {
    path: PathBuf,
    dir: PathBuf,
    ids: Vec<TreeId>,
    lacks_files: bool,
}

impl TreeLog {
    /// Reads the log. One that is missing, damaged or from another folder counts as empty.
    pub fn open(work: &WorkDir) -> Result<Self> {
        let (path, dir) = (work.path().join(FILE_NAME), work.dir().to_owned());
        let text = fs::read_to_string(&path).unwrap_or_default();
        let parse = |line: &str| {
            let (run, number) = line.split_once(' ')?;
            let (run, number) = (run.parse().ok()?, number.parse().ok()?);
            Some(TreeId { run, number })
        };
        let mut lines = text.lines();
        let is_ours = lines.next() == Some(&identity_of(&dir)?);
        let ids = lines.filter(|_| is_ours).filter_map(parse).collect();
        let lacks_files = is_ours && text.lines().any(|line| line == LACKS_FILES);
        Ok(Self {
            path,
            dir,
            ids,
            lacks_files,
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
        self.write()
    }

    /// Whether files may be missing from DIR that the trainer has not deleted.
    pub fn lacks_files(&self) -> bool {
        self.lacks_files
    }

    /// Sets [`Self::lacks_files`]. It is kept on the disk, since a restore may be killed half way.
    pub fn set_lacks_files(&mut self, lacks_files: bool) -> Result<()> {
        let has_changed = std::mem::replace(&mut self.lacks_files, lacks_files) != lacks_files;
        if has_changed && !self.ids.is_empty() {
            self.write()
        } else {
            Ok(())
        }
    }

    fn write(&self) -> Result<()> {
        // The trainer may have deleted DIR and made a new one, which then continues the old.
        let mut lines = vec![identity_of(&self.dir).unwrap_or_default()];
        lines.extend(self.lacks_files.then(|| LACKS_FILES.to_owned()));
        lines.extend(
            self.ids
                .iter()
                .map(|it| format!("{} {}", it.run, it.number)),
        );
        let temporary = self.path.with_extension("new");
        fs::write(&temporary, lines.join("\n"))
            .and_then(|()| fs::rename(&temporary, &self.path))
            .map_err(|cause| Error::io("write", &self.path, cause))
    }

    /// Forgets every tree. Call it before a restore changes DIR, so that one that is killed half way
    /// is done again, and what it had not restored yet is not taken for deleted.
    pub fn clear(&mut self) -> Result<()> {
        (self.ids, self.lacks_files) = (Vec::new(), false);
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
