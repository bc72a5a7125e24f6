//! Internal to ckptsync: finds finished checkpoints in a local folder
