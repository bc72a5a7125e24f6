//! The OpenDAL backend against a real WebDAV server and a real sshd.

mod file_server;
mod sftp;
mod webdav;
