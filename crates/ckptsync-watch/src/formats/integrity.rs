//! The result of checking a file's structure.

/// What a file's structure says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Integrity {
    Whole,
    /// It begins as its format does, and then has this fault.
    Torn(&'static str),
    /// It is of no format that we can check.
    Unknown,
}

pub(crate) const EMPTY: Integrity = Integrity::Torn("is empty");
pub(super) const CUT_SHORT: Integrity = Integrity::Torn("is cut short");
