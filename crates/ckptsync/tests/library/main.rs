//! The library, through its public API alone.

mod short_path;
