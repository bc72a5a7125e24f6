//! The ckptsync backend for local and mounted paths
