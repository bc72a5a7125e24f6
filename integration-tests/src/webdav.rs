//! `rclone serve webdav`.

use std::path::PathBuf;
use std::process::Command;

use crate::cleanup::Scratch;
use crate::port::Port;
use crate::server::{Server, new_secret};
use crate::tools;

/// A WebDAV server over a local folder, with basic authentication.
pub struct WebDav {
    _server: Server,
    port: Port,
    password: String,
    scratch: Scratch,
}

impl WebDav {
    /// The user who may log in.
    pub const USER: &str = "trainer";

    /// Starts it as a child process.
    pub fn start() -> Self {
        let (port, scratch, password) = (Port::reserve(), Scratch::new("webdav"), new_secret());
        let mut command = Command::new(tools::program("rclone"));
        command.env_clear().env("HOME", scratch.path());
        command
            .args(["serve", "webdav"])
            .arg(scratch.folder("root"));
        command.arg(format!("--addr=127.0.0.1:{}", port.number));
        command.args(["--user", Self::USER, "--pass", &password]);
        // Tests change the served files directly, which rclone would not see for five minutes.
        command.arg("--dir-cache-time=100ms");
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

    /// `http://127.0.0.1:PORT`.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port())
    }

    /// The password of [`WebDav::USER`].
    pub fn password(&self) -> &str {
        &self.password
    }

    /// The folder that it serves, empty at first.
    ///
    /// rclone caches listings, so change it only before the first request. With the cache turned
    /// off, rclone hangs under concurrent writes.
    pub fn root(&self) -> PathBuf {
        self.scratch.path().join("root")
    }

    /// A ckptsync config file that makes this server `dav://`.
    pub fn config(&self) -> String {
        format!(
            "[backends.dav]\ntype = \"opendal\"\nservice = \"webdav\"\n\
             options = {{ endpoint = \"{}\", username = \"{}\", password = \"{}\" }}\n",
            self.endpoint(),
            Self::USER,
            self.password,
        )
    }
}
