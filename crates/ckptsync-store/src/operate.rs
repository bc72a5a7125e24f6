//! What people do with a run from outside it. None of this needs the writer's help, and all but a
//! rollback and the removal of a whole store may happen while it runs.

mod pin;
mod remove;
mod remove_all;
mod rollback;
mod score;
mod select;
mod status;

pub use status::{RunStatus, ScorePoint};
