//! What one trainer's saves look like, and how far they have got in a state.

use fastrand::Rng;

use crate::layout;
use crate::state::{Entry, State, is_within};

/// The length of what starts each file of an unknown save: four bytes of magic, the step and the size.
const HEADER: usize = 20;

#[derive(Clone, Debug)]
pub enum Saves {
    /// The checkpoints of [`layout`].
    Known,
    Unknown(Format),
}

/// Names and a binary format that ckptsync has never seen.
#[derive(Clone, Debug)]
pub struct Format {
    naming: Naming,
    /// What comes before the step, or else the folder of the fixed names, which may be empty.
    prefix: String,
    /// The name and the least size of each file, in the order in which they are written.
    files: Vec<(String, usize)>,
    digits: usize,
    magic: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Naming {
    Fixed,
    NumberedFiles,
    NumberedFolders,
}

impl Saves {
    pub fn is_known(&self) -> bool {
        matches!(self, Self::Known)
    }

    /// Whether each save overwrites the one before it.
    pub fn is_fixed(&self) -> bool {
        matches!(self, Self::Unknown(format) if format.naming == Naming::Fixed)
    }

    /// Whether `path` is part of a save.
    pub fn owns(&self, path: &str) -> bool {
        match self {
            Self::Unknown(format) if format.naming == Naming::Fixed => {
                is_within(path, &format.prefix) || format.paths(0).any(|it| it == path)
            }
            _ => self.step_of(path).is_some(),
        }
    }

    /// The step in `path`, if it is part of a numbered save.
    pub fn step_of(&self, path: &str) -> Option<u64> {
        match self {
            Self::Known => layout::step_of(path),
            Self::Unknown(format) if format.naming == Naming::Fixed => None,
            Self::Unknown(format) => {
                let rest = path.strip_prefix(&format.prefix)?;
                rest.split(['/', '.']).next()?.parse().ok()
            }
        }
    }

    /// The steps of all saves, finished or not, lowest first. An emptied file counts as step 0.
    pub fn steps(&self, state: &State) -> Vec<u64> {
        let mut steps: Vec<_> = match self {
            Self::Unknown(format) if format.naming == Naming::Fixed => (format.paths(0))
                .filter_map(|path| Some(header_of(state.get(&path)?).map_or(0, |it| it.0)))
                .collect(),
            _ => state.paths().filter_map(|it| self.step_of(it)).collect(),
        };
        steps.sort_unstable();
        steps.dedup();
        steps
    }

    /// Whether the save has been written to its end, and none of it has been deleted or overwritten.
    pub fn is_finished(&self, state: &State, step: u64) -> bool {
        let Self::Unknown(format) = self else {
            return layout::is_finished(state, step);
        };
        let is_whole = |path: String| state.get(&path).and_then(header_of) == Some((step, true));
        format.paths(step).all(is_whole)
    }

    pub fn newest_finished(&self, state: &State) -> Option<u64> {
        (self.steps(state).into_iter()).rfind(|step| self.is_finished(state, *step))
    }

    /// Whether `state` lies in the middle of an unknown save. The files of a known one are left out
    /// until it has finished, so there any moment will do.
    pub fn is_torn(&self, state: &State) -> bool {
        let last = self.steps(state).pop().filter(|_| !self.is_known());
        last.is_some_and(|step| !self.is_finished(state, step))
    }

    /// The part of `state` that is in its last save, finished or not.
    pub fn last_of(&self, state: &State) -> State {
        let last = self.steps(state).pop();
        let is_in_it =
            |path: &str| self.owns(path) && self.step_of(path).is_none_or(|it| Some(it) == last);
        let own = state.0.iter().filter(|(path, _)| is_in_it(path));
        State(own.map(|(path, it)| (path.clone(), it.clone())).collect())
    }
}

impl Format {
    pub fn random(rng: &mut Rng) -> Self {
        let naming = [
            Naming::Fixed,
            Naming::NumberedFiles,
            Naming::NumberedFolders,
        ][rng.usize(..3)];
        let prefix = match naming {
            Naming::Fixed if rng.bool() => String::new(),
            Naming::Fixed => word(rng),
            _ => word(rng) + ["_", "-", "."][rng.usize(..3)],
        };
        let file = |rng: &mut Rng| {
            let size = [40, 2_000, 30_000][rng.usize(..3)];
            (format!("{}.{}", word(rng), word(rng)), size)
        };
        Self {
            naming,
            prefix,
            files: (0..rng.usize(1..=4)).map(|_| file(rng)).collect(),
            digits: [1, 6][rng.usize(..2)],
            magic: rng.u32(..),
        }
    }

    /// The folder that holds the save of `step`, if it has one.
    pub fn folder(&self, step: u64) -> Option<String> {
        match self.naming {
            Naming::Fixed => Some(self.prefix.clone()).filter(|it| !it.is_empty()),
            Naming::NumberedFiles => None,
            Naming::NumberedFolders => Some(self.numbered(step)),
        }
    }

    /// The paths and contents of a new save's files, in the order in which they are written.
    pub fn save(&self, step: u64, rng: &mut Rng) -> Vec<(String, Vec<u8>)> {
        let contents = self.files.iter().map(|(_, least)| {
            let mut bytes = vec![0; least + rng.usize(..least / 20)];
            rng.fill(&mut bytes);
            let (magic, size) = (self.magic.to_le_bytes(), (bytes.len() as u64).to_le_bytes());
            bytes[..HEADER].copy_from_slice(&[&magic[..], &step.to_le_bytes(), &size].concat());
            bytes
        });
        self.paths(step).zip(contents).collect()
    }

    fn paths(&self, step: u64) -> impl Iterator<Item = String> {
        let start = match (self.folder(step), self.naming) {
            (Some(folder), _) => folder + "/",
            (None, Naming::Fixed) => String::new(),
            (None, _) => self.numbered(step) + ".",
        };
        (self.files.iter()).map(move |(name, _)| format!("{start}{name}"))
    }

    fn numbered(&self, step: u64) -> String {
        format!("{}{step:01$}", self.prefix, self.digits)
    }
}

/// A word that means nothing. It starts with a rare letter, so it is none that a row lists.
pub fn word(rng: &mut Rng) -> String {
    let first = ['q', 'x', 'j'][rng.usize(..3)];
    let rest = (0..rng.usize(4..8)).map(|_| rng.lowercase());
    [first].into_iter().chain(rest).collect()
}

/// The step that a file of an unknown save is from, and whether it has its full size.
fn header_of(file: &Entry) -> Option<(u64, bool)> {
    let bytes = file.bytes()?;
    let number = |at: usize| Some(u64::from_le_bytes(bytes.get(at..at + 8)?.try_into().ok()?));
    Some((number(4)?, number(12)? == bytes.len() as u64))
}
