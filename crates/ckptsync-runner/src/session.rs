//! What stays open for a whole run: the store, the work folder, and the state that is kept there.

mod access;
mod disk_state;
mod open;

pub(crate) use access::StoreAccess;
pub(crate) use open::Session;
