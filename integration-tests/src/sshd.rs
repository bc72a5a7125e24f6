//! OpenSSH's server, with SFTP.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cleanup::Scratch;
use crate::port::Port;
use crate::server::Server;
use crate::{Reachable, Run, tools};

const SFTP_SERVERS: [&str; 3] = [
    "/usr/lib/openssh/sftp-server",
    "/usr/libexec/openssh/sftp-server",
    "/usr/lib/ssh/sftp-server",
];

/// An sshd that lets the current user in with a key of its own. Sessions start in [`Sshd::root`].
///
/// ssh ignores `$HOME` when it looks for `~/.ssh`. So a machine connected to this server gets
/// an `ssh` on its `PATH` that reads [`Sshd::client_config`] instead.
pub struct Sshd {
    _server: Server,
    port: Port,
    user: String,
    scratch: Scratch,
}

impl Sshd {
    /// Starts it as a child process.
    pub fn start() -> Self {
        let (port, scratch) = (Port::reserve(), Scratch::new("sshd"));
        for key in ["host_key", "client_key"] {
            let mut keygen = Command::new(tools::program("ssh-keygen"));
            keygen
                .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                .arg(scratch.path().join(key));
            keygen.succeeds();
        }
        write_client_files(&scratch, port.number);
        if rustix::process::geteuid().is_root() {
            // As root, sshd requires this empty folder, which its system service would create.
            fs::create_dir_all("/run/sshd").expect("/run/sshd");
        }
        let mut command = Command::new(tools::program("sshd"));
        command
            .env_clear()
            .args(["-D", "-e", "-f"])
            .arg(write_server_config(&scratch, port.number));
        let server = Server::process(command);
        server.wait_until_ready(|| port.accepts());
        Self {
            _server: server,
            port,
            user: tools::user_name(),
            scratch,
        }
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// The user who may log in.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The remote user's home folder, empty at first.
    pub fn root(&self) -> PathBuf {
        self.scratch.path().join("root")
    }

    /// `user@127.0.0.1:DIR`, where a relative `dir` is under [`Sshd::root`].
    pub fn rsync_uri(&self, dir: &str) -> String {
        format!("{}@127.0.0.1:{dir}", self.user)
    }

    /// `sftp://user@127.0.0.1:PORT/ROOT/DIR`.
    pub fn sftp_uri(&self, dir: &str) -> String {
        format!(
            "sftp://{}@127.0.0.1:{}{}/{dir}",
            self.user,
            self.port(),
            self.root().display()
        )
    }

    /// The private key that it accepts.
    pub fn client_key(&self) -> PathBuf {
        self.scratch.path().join("client_key")
    }

    /// A file for `ssh -F` that maps every host name to this server and sets the keys.
    pub fn client_config(&self) -> PathBuf {
        self.scratch.path().join("ssh_config")
    }

    /// An `ssh` wrapper that reads [`Sshd::client_config`]. It is the only file in its folder.
    pub fn ssh_program(&self) -> PathBuf {
        self.scratch.path().join("bin/ssh")
    }
}

impl Reachable for Sshd {
    fn client_env(&self) -> Vec<(&'static str, OsString)> {
        let dirs = std::iter::once(self.scratch.path().join("bin")).chain(tools::search_path());
        vec![(
            "PATH",
            std::env::join_paths(dirs).expect("folders without a colon"),
        )]
    }
}

fn write_server_config(scratch: &Scratch, port: u16) -> PathBuf {
    let dir = scratch.path().display();
    let sftp_server = SFTP_SERVERS
        .into_iter()
        .find(|path| Path::new(path).exists())
        .expect("sftp-server is missing: run scripts/test, which installs it");
    scratch.folder("root");
    let config = format!(
        r#"ListenAddress 127.0.0.1:{port}
HostKey "{dir}/host_key"
AuthorizedKeysFile "{dir}/client_key.pub"
AuthenticationMethods publickey
PidFile none
StrictModes no
UsePAM no
PermitUserRC no
DisableForwarding yes
MaxStartups 200
SetEnv "HOME={dir}/root"
ForceCommand cd && eval "$SSH_ORIGINAL_COMMAND"
Subsystem sftp {sftp_server}
"#
    );
    scratch.file("sshd_config", &config)
}

fn write_client_files(scratch: &Scratch, port: u16) {
    let dir = scratch.path().display();
    let host_key = fs::read_to_string(scratch.path().join("host_key.pub")).expect("the host key");
    scratch.file("known_hosts", &format!("[127.0.0.1]:{port} {host_key}"));
    let config = format!(
        r#"HostName 127.0.0.1
Port {port}
IdentityFile "{dir}/client_key"
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile "{dir}/known_hosts"
GlobalKnownHostsFile /dev/null
StrictHostKeyChecking yes
BatchMode yes
KexAlgorithms curve25519-sha256
"#
    );
    scratch.file("ssh_config", &config);
    scratch.folder("bin");
    let ssh = tools::program("ssh");
    let script = format!(
        "#!/bin/sh\nexec '{}' -F '{dir}/ssh_config' \"$@\"\n",
        ssh.display()
    );
    let wrapper = scratch.file("bin/ssh", &script);
    fs::set_permissions(wrapper, PermissionsExt::from_mode(0o700)).expect("a file of ours");
}
