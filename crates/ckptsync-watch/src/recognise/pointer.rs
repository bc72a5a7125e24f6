//! Pointers: small files and links, such as `latest`, that name a checkpoint.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use ckptsync_core::Key;
use ckptsync_tree::{Entry, EntryKind};

use super::names;
use super::unit::Unit;
use crate::formats;

/// The limit is generous because TensorFlow's pointer lists every checkpoint that it keeps.
const SIZE_LIMIT: u64 = 1 << 20;
const TENSORFLOW_FIELD: &str = "model_checkpoint_path: \"";

#[derive(Clone, Debug)]
pub(crate) struct Pointer {
    pub entry: Entry,
    /// The file's text, or the link's target.
    pub text: String,
}

impl Pointer {
    /// Returns `None` if the pointer is gone, or is empty because it is being rewritten.
    pub fn read(dir: &Path, path: &Key) -> Option<Self> {
        let entry = Entry::read(dir, path).ok()??;
        let mut text = String::new();
        if let EntryKind::Symlink(target) = &entry.kind {
            // Make an absolute target relative, because DIR may be elsewhere after a restore.
            let folder = dir.join(path.parent()?);
            let relative = Path::new(target)
                .strip_prefix(folder)
                .ok()
                .and_then(Path::to_str);
            text.push_str(relative.unwrap_or(target));
        } else {
            let file = File::open(dir.join(path)).ok()?;
            file.take(SIZE_LIMIT).read_to_string(&mut text).ok()?;
        }
        (!text.trim().is_empty()).then_some(Self { entry, text })
    }

    /// The path that it holds. Some pointers hold only a step number.
    fn path(&self) -> &str {
        let line = self.text.trim().lines().next().unwrap_or_default();
        let path = line.strip_prefix(TENSORFLOW_FIELD).unwrap_or(line);
        path.trim_end_matches(['"', '/'])
    }

    /// The last name of that path.
    fn target(&self) -> &str {
        self.path().rsplit('/').next().unwrap_or_default()
    }

    /// The target's folder, if its name differs from that of `unit`'s folder only in a number, as
    /// `epoch_1` does from `epoch_2`.
    fn other_folder(&self, unit: &Unit) -> Option<&str> {
        let folder = self.path().rsplit('/').nth(1)?;
        let own = unit.name.parent()?.strip_prefix(&self.folder())?;
        (folder != own.name() && names::mask_numbers(folder) == names::mask_numbers(own.name()))
            .then_some(folder)
    }

    fn folder(&self) -> Key {
        self.entry.path.parent().unwrap_or_default()
    }

    pub fn points_to(&self, unit: &Unit) -> bool {
        let target = self.target();
        let mut paths = unit.members.iter().chain([&unit.name]);
        let is_named = paths.any(|path| path.name() == target)
            || (unit.step.is_some() && target.parse().ok() == unit.step);
        is_named
            && unit.name.strip_prefix(&self.folder()).is_some()
            && self.other_folder(unit).is_none()
    }

    /// Whether it names a later checkpoint than `unit`, and was written after `mtime_ns`.
    pub fn has_passed(&self, unit: &Unit, mtime_ns: i64) -> bool {
        let step = names::last_number(self.target());
        unit.step.is_some() && step > unit.step && self.entry.stamp.mtime_ns >= mtime_ns
    }

    /// Whether it names the best checkpoint, as opposed to the latest.
    pub fn is_best(&self) -> bool {
        names::fixed_word(self.entry.path.name()) == Some("best")
    }

    /// This pointer, edited to name `unit`. A pointer in a commit must name that commit's
    /// checkpoint, but the trainer may already have moved it to a later one, or not yet to this
    /// one. Returns `None` if the pointer is for other checkpoints.
    pub fn retargeted_to(&self, unit: &Unit) -> Option<Self> {
        if self.points_to(unit) {
            return Some(self.clone());
        }
        let old = self.target();
        let mut alike = unit.members.iter().chain([&unit.name]);
        let alike = alike.find(|path| names::mask_numbers(path.name()) == names::mask_numbers(old));
        let new = alike.unwrap_or(&unit.name).strip_prefix(&self.folder())?;
        let text = if !self.entry.is_file() {
            let is_same_kind = formats::extension(old) == formats::extension(new.name());
            is_same_kind.then(|| new.to_string())?
        } else if self.text.starts_with(TENSORFLOW_FIELD) {
            format!("{TENSORFLOW_FIELD}{new}\"\nall_model_checkpoint_paths: \"{new}\"\n")
        } else if old.parse::<u64>().is_ok() {
            self.text.replacen(old, &unit.step?.to_string(), 1)
        } else if let Some(folder) = self.other_folder(unit).filter(|_| alike.is_some()) {
            let (before, after) = self.text.rsplit_once(&format!("{folder}/{old}"))?;
            format!("{before}{}/{}{after}", new.parent()?.name(), new.name())
        } else if alike.is_some() {
            let (before, after) = self.text.rsplit_once(old)?;
            format!("{before}{}{after}", new.name())
        } else {
            // We do not understand this text, so we leave it as it is.
            self.text.clone()
        };
        let entry = self.entry.clone();
        Some(Self { entry, text })
    }
}
