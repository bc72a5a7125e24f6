//! Why stored bytes cannot be used.

use std::fmt;

/// What is wrong with a pack or an index. The text completes a sentence that starts with its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault(pub(crate) &'static str);

impl Fault {
    /// A pack does not contain a frame that an index refers to.
    pub const LACKS_CHUNK: Self = Self("lacks a chunk");
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0)
    }
}

impl std::error::Error for Fault {}
