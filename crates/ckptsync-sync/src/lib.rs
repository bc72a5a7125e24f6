//! Internal to ckptsync: the transfer engine
