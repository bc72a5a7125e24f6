//! The pipeline that takes a finished save to a commit: it joins the stages above into running tasks.
//!
//! It knows nothing of signals or of the trainer's process. Whoever runs the trainer drives it with
//! [`Pipeline::start`], [`Control::hurry`] and [`Pipeline::flush`]. What happens on this node depends on
//! its role: the leader commits, and a follower supplies its part when the leader asks.

mod control;
mod follower;
mod handle;
mod heartbeat;
mod leader;
mod role;
mod shared_dir;
#[cfg(test)]
mod tests;

pub(crate) use control::Control;
pub(crate) use handle::Pipeline;
