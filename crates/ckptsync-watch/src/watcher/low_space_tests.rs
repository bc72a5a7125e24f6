//! How a watcher holds rewritable checkpoints when the disk is nearly full.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use ckptsync_core::{Key, Result};
use ckptsync_tree::{Entry, Stamp, set_mtime};
use tempfile::TempDir;

use super::{Event, Watcher};
use crate::formats::tests::samples::torch;
use crate::hold::{HeldCheckpoint, reflink};
use crate::recognise::Rules;
use crate::track::Stored;
use crate::verdict::TrainerState;

const FILE_SIZE: usize = 1000;

/// A whole `torch.save` file of [`FILE_SIZE`] bytes.
fn contents(version: u8) -> Vec<u8> {
    torch(&version.to_string().repeat(FILE_SIZE - torch("").len()))
}

struct Disk {
    home: TempDir,
    watcher: Watcher,
}

impl Disk {
    fn new(free_space: fn(&Path) -> Result<u64>) -> Self {
        let home = tempfile::tempdir().unwrap();
        let (dir, holds) = (home.path().join("out"), home.path().join("holds"));
        fs::create_dir(&dir).unwrap();
        let mut watcher = Watcher::new(
            &dir,
            &holds,
            Rules::default(),
            &Stored::default(),
            Instant::now(),
        );
        watcher.free_space = free_space;
        Self { home, watcher }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join("out").join(name)
    }

    /// Overwrites `name` in place, and gives it `version` as its mtime in seconds.
    fn write(&self, name: &str, version: u8, bytes: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        set_mtime(&self.path(name), i64::from(version) * 1_000_000_000).unwrap();
    }

    fn save(&self, name: &str, version: u8) {
        self.write(name, version, &contents(version));
    }

    fn poll(&mut self) -> Vec<HeldCheckpoint> {
        let events = self.watcher.poll_all(TrainerState::Running, Instant::now());
        let held = events.into_iter().filter_map(|event| match event {
            Event::Finished(_, held) | Event::Revised(_, held) => Some(held),
            Event::Gone(_) => None,
        });
        held.collect()
    }

    fn is_linked(&self, held: &HeldCheckpoint, name: &str) -> bool {
        let inode = |path: PathBuf| fs::metadata(path).unwrap().ino();
        inode(self.path(name)) == inode(held.root().join(name))
    }

    fn has_reflinks(&self) -> bool {
        let (home, name) = (self.home.path(), Key::new("probe").unwrap());
        fs::write(home.join(&name), "probe").unwrap();
        let entry = Entry::read(home, &name).unwrap().unwrap();
        reflink(&home.join(&name), &home.join("clone"), &entry).is_ok()
    }

    /// Adds and removes a hard link until the ctime has changed, as holding and releasing do. The
    /// clock that stamps files is too coarse to rely on one attempt.
    fn link_and_unlink(&self, name: &str) {
        let ctime = || Stamp::of(&fs::metadata(self.path(name)).unwrap()).ctime_ns;
        let (before, link) = (ctime(), self.home.path().join("link"));
        while ctime() == before {
            fs::hard_link(self.path(name), &link).unwrap();
            fs::remove_file(&link).unwrap();
        }
    }

    /// On a file system with reflinks the watcher makes no hard links, so none is simulated.
    fn release(&self, held: Vec<HeldCheckpoint>, name: &str) {
        let was_linked = self.is_linked(&held[0], name);
        drop(held);
        if was_linked {
            self.link_and_unlink(name);
        }
    }
}

#[test]
fn files_are_copied_only_if_that_leaves_one_and_a_half_times_the_checkpoint_free() {
    // The checkpoint has 2,000 bytes, and 3,000 must be left.
    for (mut disk, has_room) in [
        (Disk::new(|_| Ok(5000)), true),
        (Disk::new(|_| Ok(4999)), false),
    ] {
        disk.save("model.pt", 1);
        disk.save("optimizer.pt", 1);
        let held = disk.poll().remove(0);
        let should_link = !has_room && !disk.has_reflinks();
        for name in ["model.pt", "optimizer.pt"] {
            assert_eq!(disk.is_linked(&held, name), should_link, "{name}");
            assert_eq!(fs::read(held.root().join(name)).unwrap(), contents(1));
        }
    }
}

#[test]
fn releasing_our_own_links_is_not_mistaken_for_a_new_save() {
    for names in [
        &["last.pt"][..],
        &["state/model.pt", "state/_CHECKPOINT_METADATA"],
    ] {
        let mut disk = Disk::new(|_| Ok(0));
        for version in 1..=3 {
            names.iter().for_each(|name| disk.save(name, version));
            let held = disk.poll();
            assert_eq!(held.len(), 1, "{names:?}, version {version}");
            disk.release(held, names[0]);
            assert!(disk.poll().is_empty(), "{names:?}, version {version}");
            assert!(disk.watcher.can_resume());
        }
    }
}

#[test]
fn our_own_links_do_not_make_half_a_save_look_like_a_repeated_one() {
    let mut disk = Disk::new(|_| Ok(0));
    disk.save("model.pt", 1);
    disk.save("optimizer.pt", 1);
    let first = disk.poll();
    disk.save("model.pt", 2);
    assert!(disk.poll().is_empty());
    if disk.is_linked(&first[0], "model.pt") {
        disk.link_and_unlink("model.pt");
    }
    assert!(disk.poll().is_empty());
    disk.save("optimizer.pt", 2);
    assert_eq!(disk.poll().len(), 1);
}

#[test]
fn a_linked_companion_that_is_half_overwritten_is_left_out_until_it_is_whole() {
    let mut disk = Disk::new(|_| Ok(0));
    disk.save("step=1.ckpt", 1);
    disk.save("last.ckpt", 1);
    disk.save("best.ckpt", 1);
    let mut first = disk.poll().remove(0);
    let is_linked = disk.is_linked(&first, "last.ckpt");
    let read = |held: &HeldCheckpoint, name| fs::read(held.root().join(name)).ok();

    disk.save("step=2.ckpt", 2);
    disk.write("last.ckpt", 2, &contents(2)[..40]);
    assert_eq!(first.drop_overwritten(), is_linked);
    let second = disk.poll().remove(0);
    assert_eq!(
        read(&second, "last.ckpt"),
        (!is_linked).then(|| contents(1))
    );
    assert_eq!(read(&second, "best.ckpt"), Some(contents(1)));

    disk.save("last.ckpt", 3);
    assert_eq!(read(&disk.poll()[0], "last.ckpt"), Some(contents(3)));
}
