//! The ckptsync backend for rsync, over ssh or to a daemon
