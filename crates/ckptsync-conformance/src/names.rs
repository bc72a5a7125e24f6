//! Names that escaping, quoting and globbing get wrong.

/// Every backend must keep these. Training frameworks make such names from hyperparameters.
pub(crate) const REQUIRED_NAMES: &[&str] = &[
    "size=(32, 32),h=[64] it's $x",
    "a b",
    "a%20b",
    "a+b",
    "100%",
    "x#1",
    "why?",
    "*",
    "~tilde",
    "-rf",
    ".hidden",
    "&<tag>\"quoted\"",
    "`false`;$(false)",
    "{source}{a,b}",
    "12:30@host",
    "é模型🙂",
];

/// Some services cannot hold these. A backend may refuse them, but may not alter them.
pub(crate) const OPTIONAL_NAMES: &[&str] =
    &[" lead", "trail ", "trail\u{a0}", "dot.", "back\\slash"];
