//! `rsync --daemon`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use crate::cleanup::Scratch;
use crate::port::Port;
use crate::server::{Server, new_secret};
use crate::{Reachable, tools};

/// An rsync daemon with one writable module, which asks for a password.
pub struct RsyncDaemon {
    _server: Server,
    port: Port,
    password: String,
    scratch: Scratch,
}

impl RsyncDaemon {
    /// Starts it as a child process.
    pub fn start() -> Self {
        let (port, scratch, password) = (Port::reserve(), Scratch::new("rsyncd"), new_secret());
        let secrets = scratch.file("secrets", &format!("trainer:{password}\n"));
        // A daemon that root starts would switch to the user nobody. Only root may set these keys.
        let identity = if rustix::process::geteuid().is_root() {
            "uid = 0\ngid = 0"
        } else {
            ""
        };
        let config = format!(
            "use chroot = no\nreverse lookup = no\nlog file = {}\n{identity}\n\
             [store]\npath = {}\nread only = no\nauth users = trainer\nsecrets file = {}\n",
            scratch.path().join("log").display(),
            scratch.folder("root").display(),
            secrets.display(),
        );
        let mut command = Command::new(tools::program("rsync"));
        command
            .env_clear()
            .args(["--daemon", "--no-detach", "--address=127.0.0.1"]);
        command.arg(format!("--port={}", port.number));
        command
            .arg("--config")
            .arg(scratch.file("rsyncd.conf", &config));
        let server = Server::process(command);
        server.wait_until_ready(|| port.accepts());
        Self {
            _server: server,
            port,
            password,
            scratch,
        }
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// The value for `RSYNC_PASSWORD`.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// A file for `--password-file`.
    pub fn password_file(&self) -> PathBuf {
        self.scratch.file("password", &self.password)
    }

    /// The module's folder, empty at first.
    pub fn root(&self) -> PathBuf {
        self.scratch.path().join("root")
    }

    /// `rsync://trainer@127.0.0.1:PORT/store/DIR`.
    pub fn uri(&self, dir: &str) -> String {
        format!("rsync://trainer@127.0.0.1:{}/store/{dir}", self.port())
    }
}

impl Reachable for RsyncDaemon {
    fn client_env(&self) -> Vec<(&'static str, OsString)> {
        vec![("RSYNC_PASSWORD", self.password().into())]
    }
}
