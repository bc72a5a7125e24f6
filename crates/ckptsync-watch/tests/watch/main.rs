//! The watcher on real folders, with a clock of its own.

mod companions;
mod desk;
mod doubts;
mod frameworks;
mod plain;
mod samples;
