//! `--keep-local`: deletes old checkpoints from DIR once they are in the store.

use std::collections::HashMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Instant;

use ckptsync_core::{Error, Key, Result};
use ckptsync_tree::remove_tree;
use ckptsync_watch::{Event, Serial, Watcher};

pub(super) struct KeepLocal {
    count: NonZeroUsize,
    dir: PathBuf,
    trash: PathBuf,
    /// The finished checkpoints in DIR, oldest first.
    checkpoints: Vec<InDir>,
}

struct InDir {
    name: Key,
    /// Checkpoints from before this run have none.
    serial: Option<Serial>,
    is_committed: bool,
    /// It was found by the poll in progress.
    is_new: bool,
}

impl KeepLocal {
    /// `committed` are the checkpoints in `dir` that the store has already, oldest first.
    pub fn new(count: NonZeroUsize, dir: &Path, scratch: &Path, committed: Vec<Key>) -> Self {
        let in_dir = |name| InDir {
            name,
            serial: None,
            is_committed: true,
            is_new: false,
        };
        Self {
            count,
            dir: dir.to_owned(),
            trash: scratch.join("deleted"),
            checkpoints: committed.into_iter().map(in_dir).collect(),
        }
    }

    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Finished(serial, held) => {
                self.checkpoints.retain(|it| it.name != held.name);
                self.checkpoints.push(InDir {
                    name: held.name.clone(),
                    serial: Some(*serial),
                    is_committed: false,
                    is_new: true,
                });
            }
            Event::Gone(serial) => self.checkpoints.retain(|it| it.serial != Some(*serial)),
            Event::Revised(serial, held) if !held.entries.is_empty() => {
                self.set_committed(*serial, false);
            }
            Event::Revised(..) => {}
        }
    }

    /// Notes that `committed` are in the store, and deletes what is then beyond the limit. The
    /// trainer may still need `best`, so those stay. This blocks.
    pub fn delete_surplus(
        &mut self,
        committed: &[Serial],
        best: &[Key],
        watcher: &mut Watcher,
        now: Instant,
    ) {
        for serial in committed {
            self.set_committed(*serial, true);
        }
        let surplus = match committed {
            [] => Vec::new(),
            _ => self.take_surplus(best, |name| watcher.series_of(name)),
        };
        self.checkpoints.iter_mut().for_each(|it| it.is_new = false);
        for name in surplus {
            match watcher
                .unchanged_paths(&name, now)
                .map(|it| self.delete(&it))
            {
                Some(Ok(())) => tracing::info!("deleted the local {name}"),
                Some(Err(error)) => tracing::warn!("{error}"),
                None => {}
            }
        }
    }

    fn set_committed(&mut self, serial: Serial, is_committed: bool) {
        let same = self
            .checkpoints
            .iter_mut()
            .filter(|it| it.serial == Some(serial));
        same.for_each(|it| it.is_committed = is_committed);
    }

    /// Takes out the committed checkpoints that have enough later ones in their series. One that was
    /// found only after the commit does not count: the earlier ones may still get late files.
    fn take_surplus(&mut self, best: &[Key], series: impl Fn(&Key) -> String) -> Vec<Key> {
        let mut left: HashMap<String, usize> = HashMap::new();
        for checkpoint in self.checkpoints.iter().filter(|it| !it.is_new) {
            *left.entry(series(&checkpoint.name)).or_default() += 1;
        }
        let surplus = self.checkpoints.extract_if(.., |it| {
            if it.is_new {
                return false;
            }
            let later = left.entry(series(&it.name)).or_insert(1);
            *later -= 1;
            *later >= self.count.get() && it.is_committed && !best.contains(&it.name)
        });
        surplus.map(|it| it.name).collect()
    }

    /// Each path is first renamed out of DIR, so that a kill cannot leave half a checkpoint there.
    fn delete(&self, paths: &[Key]) -> Result<()> {
        for path in paths.iter().map(|path| self.dir.join(path)) {
            remove_tree(&self.trash)?;
            fs::rename(&path, &self.trash).map_err(|cause| Error::io("delete", &path, cause))?;
        }
        remove_tree(&self.trash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keeping_one_of(names: &[&str]) -> KeepLocal {
        let names = names.iter().map(|name| Key::new(*name).unwrap()).collect();
        KeepLocal::new(
            NonZeroUsize::MIN,
            Path::new("out"),
            Path::new("scratch"),
            names,
        )
    }

    fn surplus(mut local: KeepLocal, best: Option<&str>) -> Vec<String> {
        let best = best.map(|name| Key::new(name).unwrap());
        let names = local.take_surplus(best.as_slice(), |it| it.parent().unwrap().to_string());
        names.iter().map(Key::to_string).collect()
    }

    #[test]
    fn each_series_counts_separately() {
        let names = ["actor/1.pt", "critic/1.pt", "actor/2.pt"];
        assert_eq!(surplus(keeping_one_of(&names), None), ["actor/1.pt"]);
    }

    #[test]
    fn the_named_best_and_what_is_not_committed_stay() {
        let mut local = keeping_one_of(&["1.pt", "2.pt", "3.pt", "4.pt"]);
        local.checkpoints[1].is_committed = false;
        assert_eq!(surplus(local, Some("1.pt")), ["3.pt"]);
    }
}
