//! The result of checking a file's structure.

/// Whether a file is complete, as far as its structure shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Integrity {
    Whole,
    /// It starts like a file of its format, but has this fault. The text follows the file's name in
    /// a message.
    Torn(&'static str),
    /// It is not in a format that we can check.
    Unknown,
}

pub(crate) const EMPTY: Integrity = Integrity::Torn("is empty");
pub(super) const CUT_SHORT: Integrity = Integrity::Torn("is cut short");
