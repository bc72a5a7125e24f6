//! The exit statuses that the commands choose from. `run` and `watch` get others from the runner.

pub(crate) const SUCCESS: u8 = 0;
pub(crate) const FAILURE: u8 = 1;
/// A flag, a variable or an option in the config file is wrong.
pub(crate) const USAGE: u8 = 2;
/// `restore` listed the store successfully, and it has no checkpoint.
pub(crate) const EMPTY_STORE: u8 = 3;
