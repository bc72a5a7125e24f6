//! Names that expose mistakes in escaping, quoting and globbing.

/// Every backend must store these names unchanged. Training frameworks build such names from
/// hyperparameters.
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

/// Some services cannot store these names. A backend may reject them, but must not alter them.
pub(crate) const OPTIONAL_NAMES: &[&str] =
    &[" lead", "trail ", "trail\u{a0}", "dot.", "back\\slash"];
