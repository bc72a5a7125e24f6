//! The backends that move folders, and `ckptsync sync`, against real servers.

mod client;
mod init;
mod recipes;
mod rsync;
mod sync;
