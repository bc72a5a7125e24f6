//! The ckptsync backend that runs shell command templates
