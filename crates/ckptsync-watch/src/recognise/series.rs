//! Which checkpoints belong to one series, in which each supersedes the one before.

use ckptsync_core::Key;

use super::unit::{Unit, UnitId};
use super::{names, position};

/// A key that is equal for checkpoints whose paths differ only in their digits, such as
/// `version_0/step_10` and `version_1/step_20`. It is meant to be compared, not shown.
pub fn series(name: &Key) -> String {
    names::replace_numbers(name.as_str(), "")
}

/// Like [`series`], but for the folder that holds the checkpoint, whatever the checkpoint is called.
/// `actor/` and `critic/` hold two series, while `version_0/` and `version_1/` hold one.
pub fn folder_series(name: &Key) -> String {
    series(&name.parent().unwrap_or_default())
}

impl Unit {
    /// A key that this unit shares with the checkpoints before and after it, with which the watcher
    /// compares it. It is narrower than [`series`]: `version_0/` and `version_1/` are separate runs
    /// here, and only the folders of epochs are merged.
    pub fn series(&self) -> String {
        match &self.id {
            UnitId::Path(path) if self.step.is_some() => {
                let folder = series_folder(&path.parent().unwrap_or_default());
                format!("{folder}/{}", names::mask_numbers(path.name()))
            }
            UnitId::Path(path) => path.to_string(),
            UnitId::Siblings(folder, _) => format!("{}//", series_folder(folder)),
            UnitId::Fixed(folder, word) => format!("{folder}//{word:?}"),
        }
    }
}

/// The folder's part of [`Unit::series`]. `epoch_1/` and `epoch_2/` hold the same series.
fn series_folder(folder: &Key) -> String {
    match position::epoch_of_folder(folder.name()) {
        Some(_) => format!(
            "{}/{}",
            folder.parent().unwrap_or_default(),
            names::mask_numbers(folder.name())
        ),
        None => folder.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_that_differ_only_in_digits_are_one_series() {
        for (one, other, is_same_series, is_same_folder_series) in [
            ("checkpoint-9", "checkpoint-10", true, true),
            ("version_0/step_1.pt", "version_12/step_20.pt", true, true),
            ("run/step_1.pt", "run2/step_2.pt", true, true),
            ("a/step_1.pt", "a/epoch_1.pt", false, true),
            ("actor/step_1.pt", "critic/step_1.pt", false, false),
            ("step_1.pt", "a/step_1.pt", false, false),
        ] {
            let (one, other) = (Key::new(one).unwrap(), Key::new(other).unwrap());
            let is_same = |key: fn(&Key) -> String| key(&one) == key(&other);
            assert_eq!(is_same(series), is_same_series, "{one} {other}");
            assert_eq!(
                is_same(folder_series),
                is_same_folder_series,
                "{one} {other}"
            );
        }
    }
}
