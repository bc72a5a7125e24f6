//! The transfer engine, against storages that fail in chosen ways.

mod background;
mod deleting;
mod fake_storage;
mod multipart;
mod receiving;
