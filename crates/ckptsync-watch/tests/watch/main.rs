//! The watcher on real folders, with a clock of its own.

mod blind_spots;
mod companions;
mod desk;
mod doubts;
mod frameworks;
mod numbering;
mod parts;
mod plain;
mod samples;
mod twins;
