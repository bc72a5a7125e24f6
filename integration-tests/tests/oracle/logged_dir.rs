//! The trainer's only way to change DIR. Each method makes one change at a time, and logs the state
//! after each, so the history also has the states in the middle of an operation.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::history::History;
use crate::state::State;

/// The trainer's time has run out.
pub struct Lost;

pub struct LoggedDir<'a> {
    dir: &'a Path,
    state: State,
    history: &'a mut History,
    rng: Rng,
    /// Only pauses count against this, so a seed gives the same changes however busy the cores are.
    time_left: Duration,
    /// Whether the run ends with a loss, which can interrupt an operation.
    ends_in_loss: bool,
}

impl<'a> LoggedDir<'a> {
    pub fn new(
        dir: &'a Path,
        state: State,
        history: &'a mut History,
        rng: Rng,
        time_left: Duration,
        ends_in_loss: bool,
    ) -> Self {
        Self {
            dir,
            state,
            history,
            rng,
            time_left,
            ends_in_loss,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn time_left(&self) -> Duration {
        self.time_left
    }

    pub fn has_time_left(&self) -> bool {
        !self.time_left.is_zero()
    }

    pub fn pause(&mut self, duration: Duration) -> Result<(), Lost> {
        let duration = duration.min(self.time_left);
        sleep(duration);
        self.time_left -= duration;
        if self.ends_in_loss && !self.has_time_left() {
            return Err(Lost);
        }
        Ok(())
    }

    /// Creates or empties the file, and writes `bytes` in one or two pieces.
    pub fn write(&mut self, path: &str, bytes: &[u8]) -> Result<(), Lost> {
        let mut file = self.change("create or empty", &[path], |to| File::create(to))?;
        let split = self.rng.bool().then(|| self.rng.usize(..=bytes.len()));
        let (first, second) = bytes.split_at(split.unwrap_or(0));
        for piece in [first, second].into_iter().filter(|it| !it.is_empty()) {
            self.change("write to", &[path], |_| file.write_all(piece))?;
        }
        Ok(())
    }

    /// Writes over the start of the file, without emptying it first.
    pub fn overwrite(&mut self, path: &str, bytes: &[u8]) -> Result<(), Lost> {
        self.change("overwrite", &[path], |to| open(to)?.write_all(bytes))
    }

    /// Appends to the file, which is created if it is missing. Returns it, still open.
    pub fn append(&mut self, path: &str, bytes: &[u8]) -> Result<File, Lost> {
        if self.state.get(path).is_none() {
            self.write(path, &[])?;
        }
        self.change("append to", &[path], |to| {
            let mut file = OpenOptions::new().append(true).open(to)?;
            file.write_all(bytes).map(|()| file)
        })
    }

    pub fn truncate(&mut self, path: &str, size: usize) -> Result<(), Lost> {
        self.change("truncate", &[path], |to| open(to)?.set_len(size as u64))
    }

    pub fn set_mode(&mut self, path: &str, mode: u32) -> Result<(), Lost> {
        let permissions = Permissions::from_mode(mode);
        self.change("chmod", &[path], |to| fs::set_permissions(to, permissions))
    }

    pub fn make_folder(&mut self, path: &str) -> Result<(), Lost> {
        self.change("mkdir", &[path], |to| fs::create_dir(to))
    }

    pub fn symlink(&mut self, target: &str, path: &str) -> Result<(), Lost> {
        self.change("symlink", &[path], |to| symlink(target, to))
    }

    pub fn hard_link(&mut self, from: &str, path: &str) -> Result<(), Lost> {
        let source = self.dir.join(from);
        self.change("hard link", &[from, path], |to| fs::hard_link(source, to))
    }

    pub fn rename(&mut self, from: &str, path: &str) -> Result<(), Lost> {
        let source = self.dir.join(from);
        self.change("rename", &[from, path], |to| fs::rename(source, to))
    }

    /// Deletes whatever is at `path`: first the files in a random order, and then the folders.
    pub fn remove(&mut self, path: &str) -> Result<(), Lost> {
        let (folders, mut files): (Vec<_>, Vec<_>) =
            (self.state.subtree(path).into_iter()).partition(|(_, entry)| entry.is_folder());
        self.rng.shuffle(&mut files);
        for (file, _) in files {
            self.change("delete", &[&file], |to| fs::remove_file(to))?;
        }
        for (folder, _) in folders.into_iter().rev() {
            self.change("rmdir", &[&folder], |to| fs::remove_dir(to))?;
        }
        Ok(())
    }

    /// Calls `act` with the last of `paths`, and logs the new state. Now and then it pauses for
    /// long enough that ckptsync sees this state, or that the machine is lost in it.
    fn change<T>(
        &mut self,
        verb: &str,
        paths: &[&str],
        act: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T, Lost> {
        let cause = format!("{verb} {}", paths.join(" to "));
        let result = act(&self.dir.join(paths[paths.len() - 1]))
            .unwrap_or_else(|error| panic!("the trainer cannot {cause}: {error}"));
        let changed: Vec<_> = (paths.iter())
            .flat_map(|path| self.state.refresh(self.dir, path))
            .collect();
        self.history.record(self.state.clone(), cause, changed);
        let micros = match self.rng.u8(..100) {
            0..2 => self.rng.u64(..150_000),
            2..30 => self.rng.u64(..2_000),
            _ => 0,
        };
        self.pause(Duration::from_micros(micros))?;
        Ok(result)
    }
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).open(path)
}
