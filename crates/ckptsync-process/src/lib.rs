//! Internal to ckptsync: child processes
