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

    /// This file's text for a DIR that has moved to `dir`. It is `None` unless the text has an
    /// absolute path elsewhere, and the end of that path leads to something from the pointer's folder.
    pub fn moved_to(&self, dir: &Path) -> Option<String> {
        let (old, folder) = (self.path(), dir.join(self.folder()));
        if !self.entry.is_file() || !old.starts_with('/') || Path::new(old).starts_with(dir) {
            return None;
        }
        let exists = |end: &str| {
            // TensorFlow names the prefix of its files.
            folder.join(end).exists() || folder.join(format!("{end}.index")).exists()
        };
        let mut ends = old.match_indices('/').map(|(at, _)| old.split_at(at + 1));
        let (start, _) = ends.find(|(_, end)| Key::new(*end).is_ok() && exists(end))?;
        let new = format!("{}/", folder.to_str()?.trim_end_matches('/'));
        Some(self.text.replace(start, &new)).filter(|_| start != "/")
    }

    /// This pointer, edited to name `unit`. A pointer in a commit must name that commit's
    /// checkpoint, but the trainer may already have moved it to a later one, or not yet to this
    /// one. Returns `None` if the pointer is for other checkpoints.
    pub fn retargeted_to(&self, unit: &Unit) -> Option<Self> {
        if self.points_to(unit) {
            return Some(self.clone());
        }
        let old = self.target();
        let is_alike = |path: &&Key| names::mask_numbers(path.name()) == names::mask_numbers(old);
        // Each rank may have a pointer of its own.
        let is_other_rank =
            |path: &&Key| names::last_number(path.name()) != names::last_number(old);
        let alike = unit.members.iter().chain([&unit.name]).filter(is_alike);
        let alike = alike.min_by_key(is_other_rank);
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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use ckptsync_tree::Stamp;

    use super::*;

    fn key(path: &str) -> Key {
        Key::new(path).unwrap()
    }

    fn unit(path: &str) -> Unit {
        let path = key(path);
        Unit::single(&path, names::step(path.name()), false)
    }

    /// A pointer file that was written at the time 100.
    fn file(path: &str, text: &str) -> Pointer {
        let stamp = Stamp {
            mtime_ns: 100,
            ..Stamp::default()
        };
        let entry = Entry {
            path: key(path),
            kind: EntryKind::File,
            mode: 0o644,
            stamp,
        };
        Pointer {
            entry,
            text: text.to_owned(),
        }
    }

    fn link(path: &str, target: &str) -> Pointer {
        let mut pointer = file(path, target);
        pointer.entry.kind = EntryKind::Symlink(target.to_owned());
        pointer
    }

    #[test]
    fn reading_skips_a_missing_blank_or_binary_pointer_and_makes_a_link_relative() {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path();
        let text = |path| Pointer::read(dir, &key(path)).map(|pointer| pointer.text);
        assert_eq!(text("latest"), None);
        for (bytes, expected) in [
            (&b" \n"[..], None),
            (b"\xff", None),
            (b"step_1\n", Some("step_1\n")),
        ] {
            fs::write(dir.join("latest"), bytes).unwrap();
            assert_eq!(text("latest").as_deref(), expected);
        }
        symlink(dir.join("a/step_1.pt"), dir.join("last.pt")).unwrap();
        assert_eq!(text("last.pt").unwrap(), "a/step_1.pt");
    }

    #[test]
    fn a_pointer_names_a_checkpoint_below_its_own_folder_by_name_or_by_step() {
        for (path, text, checkpoint, expected) in [
            ("latest", "step_10\n", "step_10", true),
            ("latest", "/elsewhere/step_10/", "step_10", true),
            ("latest", "10", "iter_0000010", true),
            (
                "checkpoint",
                "model_checkpoint_path: \"ckpt-1\"\nmore",
                "ckpt-1",
                true,
            ),
            ("latest", "step_100", "step_10", false),
            ("latest", "step_10", "last.pt", false),
            ("actor/latest", "step_10", "critic/step_10", false),
            ("latest", "epoch_1/step_10", "epoch_2/step_10", false),
        ] {
            let is_named = file(path, text).points_to(&unit(checkpoint));
            assert_eq!(is_named, expected, "{text:?} and {checkpoint}");
        }
    }

    #[test]
    fn a_pointer_has_passed_only_earlier_steps_that_were_written_before_it() {
        let pointer = file("latest", "step_20");
        assert!(pointer.has_passed(&unit("step_10"), 100));
        assert!(!pointer.has_passed(&unit("step_10"), 101));
        assert!(!pointer.has_passed(&unit("step_20"), 0));
        assert!(!pointer.has_passed(&unit("last.pt"), 0));
    }

    #[test]
    fn retargeting_changes_only_the_name_of_the_checkpoint() {
        let tensorflow =
            "model_checkpoint_path: \"ckpt-2\"\nall_model_checkpoint_paths: \"ckpt-2\"\n";
        for (pointer, checkpoint, expected) in [
            (
                file("latest", "/out/step_1\n"),
                "step_2",
                Some("/out/step_2\n"),
            ),
            (file("latest", "100\n"), "iter_0000200", Some("200\n")),
            (
                file("latest", "epoch_1/step_9"),
                "epoch_2/step_1",
                Some("epoch_2/step_1"),
            ),
            (
                file("checkpoint", "model_checkpoint_path: \"ckpt-1\""),
                "ckpt-2",
                Some(tensorflow),
            ),
            (file("latest", "see the log"), "step_2", Some("see the log")),
            (file("actor/latest", "step_1"), "critic/step_2", None),
            (
                link("a/last.pt", "step_1.pt"),
                "a/b/step_2.pt",
                Some("b/step_2.pt"),
            ),
            (link("last.pt", "step_1.pt"), "step_2", None),
        ] {
            let text = pointer
                .retargeted_to(&unit(checkpoint))
                .map(|pointer| pointer.text);
            assert_eq!(text.as_deref(), expected, "{:?}", pointer.text);
        }
    }
}
