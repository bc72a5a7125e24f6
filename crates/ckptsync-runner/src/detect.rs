//! Polls DIR for finished checkpoints, on node 0 and on the other nodes alike.
//!
//! The `ckptsync-watch` crate decides what is finished. This stage drives it, hands what it finds to
//! the next stage, and warns about saves that it cannot see.

mod bases;
mod detector;
mod idle_timer;
mod keep_local;
pub(crate) mod missed;
pub(crate) mod unrecognised;

pub(crate) use detector::{Depth, Detector};
pub(crate) use idle_timer::IdleTimer;
