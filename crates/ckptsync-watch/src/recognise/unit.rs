//! A unit: the paths that make up one checkpoint or one companion.

use ckptsync_core::Key;

use super::names;
use super::position::Position;
use super::table::Table;
use crate::formats;

/// Identifies a unit, and stays the same while its files are added and deleted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum UnitId {
    /// A single file or folder.
    Path(Key),
    /// The files of one folder that have this label, such as `best` or `fold0`, and these numbers.
    Siblings(Key, String, Position),
    /// The fixed-name files of one folder that have this word, such as `best`, or none.
    Fixed(Key, Option<&'static str>),
}

/// A folder or a set of files that is written, judged and stored together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Unit {
    pub id: UnitId,
    /// The path to resume from.
    pub name: Key,
    pub members: Vec<Key>,
    pub step: Option<u64>,
    pub is_folder: bool,
    /// Whether it is committed along with numbered checkpoints. If there are none, a companion is
    /// itself the checkpoint.
    pub is_companion: bool,
    /// The folder of its trial. The tracker sets it, since it is learnt over time.
    pub trial: Key,
}

impl Unit {
    pub fn single(path: &Key, step: Option<u64>, is_folder: bool) -> Self {
        Self {
            id: UnitId::Path(path.clone()),
            name: path.clone(),
            members: vec![path.clone()],
            step,
            is_folder,
            is_companion: step.is_none() && names::fixed_word(path.name()).is_some(),
            trial: Key::root(),
        }
    }

    pub(super) fn of_files(
        id: UnitId,
        mut members: Vec<Key>,
        step: Option<u64>,
        table: Table,
    ) -> Option<Self> {
        members.sort_unstable();
        let main = members.iter().min_by_key(|path| {
            let name = path.name();
            (!names::is_weights(name), names::is_secondary(name))
        })?;
        let name = match table.of_file(main.name()).is_some_and(|row| row.is_prefix) {
            true => Key::new(formats::stem(main.as_str())).ok()?,
            false => main.clone(),
        };
        Some(Self {
            id,
            name,
            members,
            step,
            is_folder: false,
            is_companion: step.is_none(),
            trial: Key::root(),
        })
    }

    pub fn position(&self) -> Option<Position> {
        match &self.id {
            UnitId::Siblings(.., position) => Some(position.clone()),
            _ => Some(Position::of(&self.name, self.step?)),
        }
    }

    /// Whether it is a copy of an earlier checkpoint, such as `best-checkpoint-10`.
    pub fn is_numbered_companion(&self) -> bool {
        self.is_companion && self.step.is_some()
    }

    pub fn is_best(&self) -> bool {
        names::fixed_word(self.name.name()) == Some("best")
    }

    /// Whether a folder above it has a name such as `tmp_run`.
    pub fn is_in_temporary_run(&self) -> bool {
        let mut folders = self
            .name
            .as_str()
            .rsplit('/')
            .skip(usize::from(!self.is_folder));
        folders.any(names::is_temporary_run)
    }
}
