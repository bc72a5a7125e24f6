//! The ckptsync backend for the services of OpenDAL
