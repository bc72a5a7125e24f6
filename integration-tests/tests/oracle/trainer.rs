//! A trainer that changes DIR at random.

use std::fs::File;
use std::time::Duration;

use fastrand::Rng;

use crate::layout::{self, EXCLUDED, LARGE, LAST, LOGS, SETTLE, TEMPORARY};
use crate::logged_dir::{LoggedDir, Lost};
use crate::saves::{Format, Saves};
use crate::state::{Entry, is_within};

pub const STEPS_PER_SAVE: u64 = 10;
/// There are few names, so that a path is often deleted, used again, and given another kind.
const NAMES: [&str; 7] = [
    "STOP",
    "train.lock",
    "logs",
    "eval",
    "notes.txt",
    ".hidden",
    "résumé of run",
];
/// This is written once, so DIR is never empty and always has a quiet file.
const SETTINGS: &str = "hparams.yaml";
/// These are written with each checkpoint.
const CURSOR: &str = "sampler.cursor";
const RESULTS: &str = "results.json";

/// What stays the same in all runs of one job.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    saves_checkpoints: bool,
    /// How many checkpoints it leaves in DIR.
    keeps: usize,
    last: Option<Rewrite>,
    has_large_logs: bool,
}

#[derive(Clone, Copy, Debug)]
enum Rewrite {
    InPlace,
    ByRename,
}

impl Habits {
    pub fn random(rng: &mut Rng) -> Self {
        Self {
            saves_checkpoints: rng.u8(..10) != 0,
            keeps: rng.usize(1..=3),
            last: match rng.u8(..6) {
                0 => Some(Rewrite::InPlace),
                1 => Some(Rewrite::ByRename),
                _ => None,
            },
            has_large_logs: rng.u8(..5) == 0,
        }
    }

    /// A third of such trainers never delete a save.
    pub fn with_unknown_saves(self, rng: &mut Rng) -> Self {
        Self {
            saves_checkpoints: true,
            keeps: if rng.u8(..3) == 0 {
                usize::MAX
            } else {
                self.keeps
            },
            last: None,
            ..self
        }
    }

    pub fn without_saves(self) -> Self {
        Self {
            saves_checkpoints: false,
            ..self
        }
    }
}

pub struct Trainer<'a, 'b> {
    dir: &'a mut LoggedDir<'b>,
    saves: &'a Saves,
    habits: Habits,
    rng: Rng,
    /// Real trainers keep a log open.
    open_log: Option<File>,
}

impl<'a, 'b> Trainer<'a, 'b> {
    pub fn new(dir: &'a mut LoggedDir<'b>, saves: &'a Saves, habits: Habits, rng: Rng) -> Self {
        Self {
            saves,
            dir,
            habits,
            rng,
            open_log: None,
        }
    }

    /// Trains until its time is up, or it has saved `last_step`.
    pub fn train(mut self, last_step: u64) -> Result<(), Lost> {
        self.tidy_up()?;
        let longest_pause = self.pick(&[30, 80, 250]);
        if !self.saves.is_known() {
            let pause = SETTLE.mul_f64(self.rng.f64());
            self.only_log_for(pause)?;
        }
        while self.dir.has_time_left() && self.step() < last_step {
            if !self.saves.is_known() {
                self.save_and_rest()?;
                continue;
            }
            let pause = self.rng.u64(1..longest_pause);
            if self.habits.saves_checkpoints && self.rng.u64(..350) < pause {
                self.save()?;
            }
            // A burst of changes is likely to overlap with one of ckptsync's walks through DIR.
            for _ in 0..self.pick(&[1, 1, 1, 1, 2, 8]) {
                self.change_something()?;
            }
            self.dir.pause(Duration::from_millis(pause))?;
        }
        Ok(())
    }

    /// Only a pause shows where an unknown save ends, so the other files change in one go, with a
    /// save or between two.
    fn save_and_rest(&mut self) -> Result<(), Lost> {
        let (changes, saves) = (self.pick(&[0, 0, 1, 2, 8]), self.rng.u8(..5) != 0);
        let before = self.rng.usize(..=changes);
        (0..before).try_for_each(|_| self.change_something())?;
        if saves && self.habits.saves_checkpoints {
            self.save()?;
        }
        (before..changes).try_for_each(|_| self.change_something())?;
        let pause = SETTLE.mul_f64(1.1 + 1.5 * self.rng.f64());
        self.only_log_for(pause)
    }

    fn only_log_for(&mut self, time: Duration) -> Result<(), Lost> {
        for _ in 0..4 {
            self.dir.pause(time / 4)?;
            match self.rng.u8(..20) {
                0 => self.rotate_log()?,
                1..12 => self.append_to_log()?,
                _ => {}
            }
        }
        Ok(())
    }

    /// The step that it would resume from.
    fn step(&self) -> u64 {
        self.saves.newest_finished(self.dir.state()).unwrap_or(0)
    }

    /// Deletes what an interrupted save left behind.
    fn tidy_up(&mut self) -> Result<(), Lost> {
        if self.dir.state().get(SETTINGS).is_none() {
            self.write_text(SETTINGS)?;
        }
        for step in self.saves.steps(self.dir.state()) {
            if !self.saves.is_finished(self.dir.state(), step) {
                self.remove_save(step)?;
            }
        }
        self.dir.remove(&format!("{LAST}{TEMPORARY}"))
    }

    fn save(&mut self) -> Result<(), Lost> {
        // Two disks then often have different checkpoints under one name.
        let step = self.next_step();
        let mut state_files = [CURSOR, RESULTS];
        self.rng.shuffle(&mut state_files);
        let (before, after) = state_files.split_at(self.rng.usize(..=2));

        for path in before {
            self.write_state_file(path, step)?;
        }
        match self.saves {
            Saves::Known => self.write_checkpoint(step)?,
            Saves::Unknown(format) => self.write_unknown_save(format, step)?,
        }
        if let Some(how) = self.habits.last {
            let bytes = layout::torch_file(&mut self.rng);
            self.rewrite(LAST, &bytes, how)?;
        }
        for path in after {
            self.write_state_file(path, step)?;
        }
        let steps = self.saves.steps(self.dir.state());
        for old in &steps[..steps.len().saturating_sub(self.habits.keeps)] {
            self.remove_save(*old)?;
        }
        Ok(())
    }

    /// Fixed names may be left with parts of two saves, and it goes on from the later one.
    fn next_step(&self) -> u64 {
        self.saves.steps(self.dir.state()).pop().unwrap_or(0) + STEPS_PER_SAVE
    }

    fn write_checkpoint(&mut self, step: u64) -> Result<(), Lost> {
        self.dir.make_folder(&layout::checkpoint_name(step))?;
        for (path, bytes) in layout::checkpoint(step, &mut self.rng) {
            self.dir.write(&path, &bytes)?;
        }
        Ok(())
    }

    fn write_unknown_save(&mut self, format: &Format, step: u64) -> Result<(), Lost> {
        if let Some(folder) = format
            .folder(step)
            .filter(|it| self.dir.state().get(it).is_none())
        {
            self.dir.make_folder(&folder)?;
        }
        for (path, bytes) in format.save(step, &mut self.rng) {
            if self.rng.u8(..4) == 0 {
                self.dir.pause(SETTLE.mul_f64(0.6 * self.rng.f64()))?;
            }
            self.dir.write(&path, &bytes)?;
        }
        Ok(())
    }

    fn remove_save(&mut self, step: u64) -> Result<(), Lost> {
        let is_top = |path: &&str| !path.contains('/') && self.saves.step_of(path) == Some(step);
        let tops = Vec::from_iter(self.dir.state().paths().filter(is_top).map(str::to_owned));
        tops.iter().try_for_each(|path| self.dir.remove(path))
    }

    fn write_state_file(&mut self, path: &str, step: u64) -> Result<(), Lost> {
        let json = format!(r#"{{"step": {step}, "draw": {}}}"#, self.rng.u16(10_000..));
        let how = self.pick(&[Rewrite::InPlace, Rewrite::ByRename]);
        self.rewrite(path, json.as_bytes(), how)
    }

    fn change_something(&mut self) -> Result<(), Lost> {
        match self.rng.u8(..100) {
            0..25 => self.append_to_log(),
            25..30 => self.rotate_log(),
            30..43 => self.create(),
            43..55 => self.rewrite_file(),
            55..60 => self.overwrite_file(),
            60..64 => self.truncate_file(),
            64..73 => self.rename(),
            73..76 => self.hard_link(),
            76..81 => self.change_mode(),
            81..88 => self.change_kind(),
            88..98 => self.delete(),
            _ => self.write_text(EXCLUDED),
        }
    }

    fn append_to_log(&mut self) -> Result<(), Lost> {
        let known = self.existing(|path, _| layout::is_log(path));
        let path = match known.filter(|_| self.rng.u8(..5) != 0) {
            Some(path) => path,
            None => self.any_path(&LOGS),
        };
        let is_large = |entry: &Entry| entry.bytes().is_some_and(|bytes| bytes.len() > LARGE);
        let may_be_large = self.habits.has_large_logs && !self.dir.state().0.values().any(is_large);
        let size = match self.rng.u8(..20) {
            0..4 if may_be_large => LARGE + self.rng.usize(1..100_000),
            // This crosses the boundary between two of the blocks in which a log is stored.
            4 => self.rng.usize(30_000..90_000),
            _ => self.rng.usize(1..300),
        };
        let lines = layout::text(size, &mut self.rng);
        self.open_log = Some(self.dir.append(&path, &lines)?);
        Ok(())
    }

    /// Rotates a log in either of logrotate's ways: by renaming it, or by copying and emptying it.
    fn rotate_log(&mut self) -> Result<(), Lost> {
        let Some(path) = self.existing(|path, _| layout::is_log(path) && path.ends_with(".log"))
        else {
            return Ok(());
        };
        let old = format!("{path}.1");
        if self.rng.bool() {
            self.dir.rename(&path, &old)?;
        } else {
            self.dir.write(&old, &self.contents(&path))?;
        }
        self.write_text(&path)
    }

    fn create(&mut self) -> Result<(), Lost> {
        let path = self.any_path(&NAMES);
        match self.dir.state().get(&path) {
            Some(_) => Ok(()),
            None => self.create_at(&path),
        }
    }

    fn create_at(&mut self, path: &str) -> Result<(), Lost> {
        match self.rng.u8(..10) {
            0..3 => self.dir.make_folder(path),
            3..5 => {
                let target = self.pick(&NAMES);
                self.dir.symlink(target, path)
            }
            5 => self.dir.write(path, &[]),
            _ => self.write_text(path),
        }
    }

    fn rewrite_file(&mut self) -> Result<(), Lost> {
        let Some(path) = self.existing(|_, entry| entry.is_file()) else {
            return Ok(());
        };
        // With the same size, only the time and the content show the change.
        let size = match self.rng.bool() {
            true => self.contents(&path).len(),
            false => self.rng.usize(1..2_000),
        };
        let bytes = layout::text(size, &mut self.rng);
        let how = self.pick(&[Rewrite::InPlace, Rewrite::ByRename]);
        self.rewrite(&path, &bytes, how)
    }

    fn overwrite_file(&mut self) -> Result<(), Lost> {
        let Some(path) = self.existing(|_, entry| entry.is_file()) else {
            return Ok(());
        };
        let bytes = layout::text(16, &mut self.rng);
        self.dir.overwrite(&path, &bytes)
    }

    fn truncate_file(&mut self) -> Result<(), Lost> {
        let Some(path) = self.existing(|_, entry| entry.is_file()) else {
            return Ok(());
        };
        let size = self.rng.usize(..=self.contents(&path).len());
        self.dir.truncate(&path, size)
    }

    fn rename(&mut self) -> Result<(), Lost> {
        let Some(from) = self.existing(|_, _| true) else {
            return Ok(());
        };
        let to = self.any_path(if layout::is_log(&from) { &LOGS } else { &NAMES });
        if is_within(&to, &from) || is_within(&from, &to) {
            return Ok(());
        }
        let is_folder = |path| self.dir.state().get(path).is_some_and(Entry::is_folder);
        if is_folder(&from) || is_folder(&to) {
            self.dir.remove(&to)?;
        }
        self.dir.rename(&from, &to)
    }

    fn hard_link(&mut self) -> Result<(), Lost> {
        let from = self.existing(|path, entry| entry.is_file() && !layout::is_log(path));
        let to = self.any_path(&NAMES);
        match (from, self.dir.state().get(&to)) {
            (Some(from), None) => self.dir.hard_link(&from, &to),
            _ => Ok(()),
        }
    }

    fn change_mode(&mut self) -> Result<(), Lost> {
        let Some(path) = self.existing(|_, entry| entry.mode().is_some()) else {
            return Ok(());
        };
        let mode = match self.dir.state().get(&path) {
            Some(Entry::Folder { .. }) => self.pick(&[0o700, 0o750, 0o755, 0o775]),
            _ => self.pick(&[0o600, 0o644, 0o664, 0o755]),
        };
        self.dir.set_mode(&path, mode)
    }

    fn change_kind(&mut self) -> Result<(), Lost> {
        let Some(path) = self.existing(|path, _| !layout::is_log(path)) else {
            return Ok(());
        };
        self.dir.remove(&path)?;
        self.create_at(&path)
    }

    fn delete(&mut self) -> Result<(), Lost> {
        match self.existing(|_, _| true) {
            Some(path) => self.dir.remove(&path),
            None => Ok(()),
        }
    }

    fn write_text(&mut self, path: &str) -> Result<(), Lost> {
        let bytes = layout::text(self.rng.usize(1..2_000), &mut self.rng);
        self.dir.write(path, &bytes)
    }

    fn rewrite(&mut self, path: &str, bytes: &[u8], how: Rewrite) -> Result<(), Lost> {
        match how {
            Rewrite::InPlace => self.dir.write(path, bytes),
            Rewrite::ByRename => {
                let temporary = format!("{path}{TEMPORARY}");
                self.dir.write(&temporary, bytes)?;
                self.dir.rename(&temporary, path)
            }
        }
    }

    fn contents(&self, file: &str) -> Vec<u8> {
        let bytes = self.dir.state().get(file).and_then(Entry::bytes);
        bytes.expect("a file").to_vec()
    }

    /// One of the paths that the random changes have made, if any is `wanted`.
    fn existing(&mut self, wanted: impl Fn(&str, &Entry) -> bool) -> Option<String> {
        let paths: Vec<_> = (self.dir.state().0.iter())
            .filter(|(path, entry)| {
                let name = path.rsplit('/').next().unwrap_or(path);
                (NAMES.contains(&name) || LOGS.contains(&name)) && wanted(path, entry)
            })
            .collect();
        self.rng.choice(paths).map(|(path, _)| path.to_string())
    }

    /// A path with one of `names`, in DIR or in one of its folders. It may exist already.
    fn any_path(&mut self, names: &[&str]) -> String {
        let name = self.pick(names);
        let folder = self.existing(|path, entry| entry.is_folder() && path.split('/').count() < 3);
        match folder.filter(|_| self.rng.bool()) {
            Some(folder) => format!("{folder}/{name}"),
            None => name.to_owned(),
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }
}
