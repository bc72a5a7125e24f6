//! The `ckptsync` binary.

fn main() {}
