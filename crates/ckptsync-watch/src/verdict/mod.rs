//! Decides whether a checkpoint has finished. [`judge`] is a pure function of [`Facts`]: it reads
//! neither the disk nor a clock.

mod decision;
mod export;
mod facts;
mod reasons;
#[cfg(test)]
mod tests;

pub(crate) use decision::{judge, judge_additions};
pub use facts::TrainerState;
pub(crate) use facts::{Facts, FileFacts, FixedName};
pub use reasons::{Evidence, Verdict, WaitReason};
