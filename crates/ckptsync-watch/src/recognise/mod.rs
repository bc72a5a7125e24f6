//! Works out, mostly from names, which paths make up a checkpoint, which framework wrote it, what
//! its step is and which series it belongs to. Nothing here knows whether a save has finished.
//!
//! What each framework writes is a [`Row`] of the [`Table`], and [`Rules`] adds the user's flags.
//! [`layout`] applies both to a folder's listing and returns [`Unit`]s.

pub(crate) mod layout;
#[cfg(test)]
mod mutation_tests;
pub(crate) mod names;
pub(crate) mod patterns;
mod pointer;
pub(crate) mod position;
mod row;
mod rules;
mod series;
mod shared_files;
mod table;
mod unit;
pub(crate) mod words;

pub use names::mask_numbers;
pub(crate) use pointer::Pointer;
pub(crate) use row::{Finish, Row};
pub use rules::Rules;
pub(crate) use series::series_of;
pub use shared_files::is_shared_by_nodes;
pub use table::Table;
pub(crate) use unit::{Unit, UnitId};
