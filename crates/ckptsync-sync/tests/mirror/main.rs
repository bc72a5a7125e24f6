//! Mirrors between local folders and storages in memory.

mod changes;
mod faults;
mod local;
mod places;
mod watched;
