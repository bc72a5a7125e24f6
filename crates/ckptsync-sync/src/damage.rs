//! The error for a stored object that is not what it should be.

use ckptsync_core::{Error, ErrorKind, Key, Location};

/// `fault` completes a sentence that starts with the object's location, such as "is missing".
pub(crate) fn damaged(location: &Location, key: &Key, fault: &str) -> Error {
    let message = format!("{} {fault}", location.join(key));
    Error::new(ErrorKind::Damaged, message)
}
