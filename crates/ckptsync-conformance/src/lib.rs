//! The test suite that every ckptsync backend passes
