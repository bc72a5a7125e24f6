//! Groups of flags that several commands share.

pub(crate) mod backend;
pub(crate) mod detection;
pub(crate) mod packing;
pub(crate) mod retention;
pub(crate) mod saving;
pub(crate) mod selector;
pub(crate) mod upload;
