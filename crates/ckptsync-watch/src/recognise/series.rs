//! Which checkpoints belong to one series, in which each supersedes the one before.

use ckptsync_core::Key;

use super::names::{self, tokens};
use super::position;
use super::unit::{Unit, UnitId};

/// Letters that belong to a number, as in `nan`, `1e-3`, Lightning's `-v1` and Composer's `ba500`. From
/// `ba1000` on, the last cannot be told from a hash.
const NUMBER_WORDS: &[&str] = &["nan", "inf", "e", "v", "ba"];
const MONTHS: &[&str] = &[
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
const SHORTEST_HASH: usize = 6;

/// The series of the checkpoint `name`: its folder, and the words of its name without the numbers.
pub(crate) fn series_of(name: &Key) -> String {
    format!("{}{}", folder_of(name), words(name.name()))
}

/// The folder's part of a series, with a final `/` unless it is DIR. An epoch's folder does not begin
/// a new series, and neither does the first half of a name such as `step=10-val/loss=0.5.ckpt`.
fn folder_of(name: &Key) -> String {
    let folder = name.parent().unwrap_or_default();
    let is_split = name.name().contains('=') && names::step(name.name()).is_none();
    match folder.parent() {
        _ if folder.is_root() => String::new(),
        Some(_) if is_split || position::epoch_of_folder(folder.name()).is_some() => {
            format!("{}/", series_of(&folder))
        }
        _ => format!("{folder}/"),
    }
}

fn words(name: &str) -> String {
    let is_hash = |piece: &&str| {
        piece.len() >= SHORTEST_HASH && piece.bytes().all(|it| it.is_ascii_hexdigit())
    };
    let pieces = name.split(|it: char| !it.is_alphanumeric());
    let tokens = pieces.filter(|piece| !is_hash(piece)).flat_map(tokens);
    let words =
        tokens.filter(|it| !it.is_number() && !it.is_any(NUMBER_WORDS) && !it.is_any(MONTHS));
    let run = names::run_label(name);
    let words = words
        .map(|it| it.text)
        .chain(Some(&*run).filter(|it| !it.is_empty()));
    Vec::from_iter(words.chain(["#"])).join("_")
}

impl Unit {
    /// A key that this unit shares with those before and after it, with which it is compared while it
    /// is written. Sibling files have one for their folder, since any of them may come first.
    pub fn sequence(&self) -> String {
        match &self.id {
            UnitId::Path(path) if self.step.is_some() => series_of(path),
            UnitId::Path(path) => path.to_string(),
            UnitId::Siblings(_, label, _) => format!("{}/{label}", folder_of(&self.name)),
            UnitId::Fixed(folder, word) => format!("{folder}//{word:?}"),
        }
    }

    /// The series of each of its weights, the main one first. A fixed name has none.
    pub fn series(&self) -> Vec<String> {
        let is_other_weights = |path: &&Key| {
            names::is_weights(path.name()) && !path.as_str().starts_with(self.name.as_str())
        };
        let others = self.members.iter().filter(is_other_weights);
        let mut all = Vec::new();
        for series in [&self.name].into_iter().chain(others).map(series_of) {
            if self.step.is_some() && !all.contains(&series) {
                all.push(series);
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_has_one_folder_and_one_name_apart_from_its_numbers() {
        for (one, other, is_same) in [
            ("checkpoint-9", "checkpoint-10", true),
            ("step=1-loss=0.5.ckpt", "step=2-loss=-1e-3-v1.ckpt", true),
            ("model_1_0.5.pt", "model_2_nan.pt", true),
            ("ckpt_1_9f86d081.pt", "ckpt_2_60303ae2.pt", true),
            ("checkpoint1.pt", "checkpoint_2_500.pt", true),
            ("epoch_1/step_9", "epoch_2/step_1", true),
            (
                "a/step=1-val/loss=0.5.ckpt",
                "a/step=2-val/loss=0.4.ckpt",
                true,
            ),
            ("net_Jan31_step_2.pt", "net_Feb01_step_3.pt", true),
            ("epoch1_lr0.1.pt", "epoch2_lr0.01.pt", true),
            ("lr0.1_epoch1.pt", "lr0.01_epoch1.pt", false),
            ("lr1e-3_epoch1.pt", "lr1e-4_epoch1.pt", false),
            ("step_1.pt", "epoch_1.pt", false),
            ("fold0_epoch1.pt", "fold1_epoch1.pt", false),
            ("lr_1/step_1.pt", "lr_2/step_1.pt", false),
            ("step_1.pt", "a/step_1.pt", false),
        ] {
            let series = |name| series_of(&Key::new(name).unwrap());
            assert_eq!(series(one) == series(other), is_same, "{one} {other}");
        }
    }
}
