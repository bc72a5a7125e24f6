//! Internal to ckptsync: the supervised training job
