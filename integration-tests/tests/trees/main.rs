//! DIR comes back as it was at one recorded moment: nothing is missing, and nothing deleted returns.
//!
//! Most tests write DIR themselves, while `ckptsync run` wraps a command that only waits.

mod commands;
mod companions;
mod databases;
mod disk;
mod every_backend;
mod failures;
mod inferred;
mod logs;
mod moving;
mod nodes;
mod precedence;
mod state;
mod store;
