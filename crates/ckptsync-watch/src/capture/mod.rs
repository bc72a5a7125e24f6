//! Records what DIR holds besides its checkpoints, as it was at one moment.
//!
//! The trainer keeps writing while we read. So a capture walks DIR, holds what has changed, and walks
//! again. If both walks agree, apart from logs that grew, DIR really was in that state between them.

mod capturer;
mod deletions;
mod held_file;
mod holder;
#[cfg(test)]
mod tests;
mod walker;

pub use capturer::Capturer;
pub use holder::Occasion;
