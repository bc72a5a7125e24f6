//! Internal to ckptsync: manifests, commits, restores and retention
