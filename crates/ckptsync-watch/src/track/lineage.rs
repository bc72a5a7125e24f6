//! What a commit records of a checkpoint's place among the others.

use ckptsync_core::Key;

/// What follows the name of a series for an export that is named like its checkpoints.
const EXPORT: &str = " (export)";

/// How a checkpoint relates to the others in DIR.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lineage {
    /// The series of each of its parts, the main one first. A fixed name has none.
    pub series: Vec<String>,
    /// The folder of its trial, if it is in one.
    pub trial: Option<Key>,
    /// The path to resume from, if that is not its name.
    pub resume: Option<Key>,
    /// What showed that it had finished, as one word.
    pub evidence: Option<String>,
}

impl Lineage {
    /// The evidence of a save that was found among the loose files.
    pub const INFERRED: &str = "inferred";

    /// The evidence of an inferred save that may just as well be an input, such as a cached data set.
    pub const TENTATIVE: &str = "tentative";

    /// See [`Self::INFERRED`].
    pub fn is_inferred(&self) -> bool {
        self.evidence.as_deref() == Some(Self::INFERRED) || self.is_tentative()
    }

    /// See [`Self::TENTATIVE`].
    pub fn is_tentative(&self) -> bool {
        self.evidence.as_deref() == Some(Self::TENTATIVE)
    }

    /// Moves it to a series of its own, so that it does not supersede the last checkpoint.
    pub(crate) fn set_apart_as_export(&mut self) {
        self.series.iter_mut().for_each(|it| it.push_str(EXPORT));
    }

    pub(crate) fn is_export(&self) -> bool {
        self.series.first().is_some_and(|it| it.ends_with(EXPORT))
    }
}
