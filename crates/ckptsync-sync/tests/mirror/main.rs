//! Mirrors between local folders and storages in memory.

mod changes;
mod faults;
mod faulty_storage;
mod local;
mod places;
