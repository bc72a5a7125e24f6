use std::ffi::OsString;
use std::fs::File;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use async_trait::async_trait;
use ckptsync_core::{Backend, BackendConfig, Error, ErrorKind, Location, Result};
use ckptsync_process::find_program;
use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::client::RsyncClient;

const CONNECT_SECONDS: u32 = 120;

/// The settings of `type = "rsync"`. The default leaves everything to `~/.ssh/config`,
/// `RSYNC_RSH` and `RSYNC_PASSWORD`.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct RsyncConfig {
    root: Option<String>,
    user: Option<String>,
    key: Option<PathBuf>,
    port: Option<NonZeroU16>,
    ssh: Vec<String>,
    password_file: Option<PathBuf>,
    compress: bool,
    options: Vec<String>,
    log: Option<PathBuf>,
    timeout: Option<NonZeroU32>,
}

impl RsyncConfig {
    /// Logs in as `user` if the URI has no user name.
    #[must_use]
    pub fn with_user(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into());
        self
    }

    /// Gives ssh this private key.
    #[must_use]
    pub fn with_key(mut self, key: impl Into<PathBuf>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Gives ssh this port if the URI has none. With 0, ssh chooses the port.
    #[must_use]
    pub fn with_port(mut self, port: u16) -> Self {
        self.port = NonZeroU16::new(port);
        self
    }

    /// Runs this program and arguments in place of `ssh`. It must take OpenSSH's options.
    #[must_use]
    pub fn with_ssh(mut self, words: impl IntoIterator<Item: Into<String>>) -> Self {
        self.ssh = words.into_iter().map(Into::into).collect();
        self
    }

    /// Reads a daemon's password from this file.
    #[must_use]
    pub fn with_password_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.password_file = Some(file.into());
        self
    }

    /// Whether to compress on the wire.
    #[must_use]
    pub fn with_compress(mut self, compress: bool) -> Self {
        self.compress = compress;
        self
    }

    /// Passes further options to rsync, after ours.
    #[must_use]
    pub fn with_options(mut self, options: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options = options.into_iter().map(Into::into).collect();
        self
    }

    fn address(&self, location: &Location) -> Result<Address> {
        let user = self.user.as_deref();
        let Some(root) = &self.root else {
            return Address::new(location, user);
        };
        let below = location.to_key()?;
        Ok(Address::new(&Location::parse(root)?, user)?.join(&below))
    }

    /// The rsync options for connecting to the server and logging in.
    fn connection(&self, address: &Address) -> Result<Vec<OsString>> {
        if !address.is_daemon() {
            return Ok(vec![
                format!("--rsh={}", self.remote_shell(address)?).into(),
            ]);
        }
        let mut options = vec![format!("--contimeout={CONNECT_SECONDS}").into()];
        if let Some(file) = &self.password_file {
            options.extend([
                "--password-file".into(),
                readable("the password file", file)?.into(),
            ]);
        }
        Ok(options)
    }

    fn remote_shell(&self, address: &Address) -> Result<String> {
        let mut words = self.ssh.clone();
        if words.is_empty() {
            words = env::var("RSYNC_RSH")
                .ok()
                .as_deref()
                .and_then(shlex::split)
                .unwrap_or_default();
        }
        if words.is_empty() {
            words.push("ssh".to_owned());
        }
        find_program(&words[0])?;
        if let Some(key) = &self.key {
            words.extend([
                "-i".to_owned(),
                readable("the ssh key", key)?.display().to_string(),
            ]);
        }
        if let Some(port) = address.ssh_port.or(self.port.map(NonZeroU16::get)) {
            words.push(format!("-p{port}"));
        }
        // ssh uses the first value of each option, so the user's own options take precedence over
        // these.
        words.push(format!("-oConnectTimeout={CONNECT_SECONDS}"));
        words.push("-oStrictHostKeyChecking=accept-new".to_owned());
        words.push("-oBatchMode=yes".to_owned());
        // A control master that we started would be killed when its call ends, breaking the other
        // calls that share it.
        words.push("-oControlMaster=no".to_owned());
        // rsync splits this itself, and reads a doubled quote as one.
        let quoted: Vec<String> = words
            .iter()
            .map(|word| format!("'{}'", word.replace('\'', "''")))
            .collect();
        Ok(quoted.join(" "))
    }
}

/// Expands `~` and checks that the file can be read. ssh would only warn about a missing key, and
/// then try other keys.
fn readable(what: &str, path: &Path) -> Result<PathBuf> {
    let in_home = path.strip_prefix("~").ok().zip(env::home_dir());
    let path = in_home.map_or_else(|| path.to_owned(), |(rest, home)| home.join(rest));
    match File::open(&path) {
        Ok(_) => Ok(path),
        Err(cause) => {
            let message = format!("cannot read {what} {}", path.display());
            Err(Error::new(ErrorKind::Invalid, message).with_cause(cause))
        }
    }
}

#[typetag::serde(name = "rsync")]
#[async_trait]
impl BackendConfig for RsyncConfig {
    fn description(&self) -> String {
        match self.root.as_deref().map(Location::parse) {
            Some(Ok(root)) => format!("rsync to {root}"),
            _ => "rsync, over ssh (user@host:dir) or to a daemon (rsync://)".to_owned(),
        }
    }

    fn check(&self) -> Result<()> {
        if let Some(root) = &self.root {
            Address::new(&Location::parse(root)?, self.user.as_deref())?;
        }
        // rsync would treat a word that is not an option as another folder to copy.
        match self
            .options
            .iter()
            .position(|option| !option.starts_with('-') || option == "--")
        {
            Some(index) => Err(Error::new(
                ErrorKind::Invalid,
                format!("item {} of `options` is not an option", index + 1),
            )
            .with_hint("write each option and its value as one item, as in \"--chmod=g+r\"")),
            None => Ok(()),
        }
    }

    async fn open(&self, location: &Location) -> Result<Backend> {
        self.check()?;
        let address = self.address(location)?;
        let program = find_program("rsync")?;
        let mut options = self.connection(&address)?;
        options.extend(self.compress.then(|| "--compress".into()));
        options.extend(self.options.iter().map(OsString::from));
        Ok(Backend::SyncClient(Arc::new(RsyncClient {
            program,
            options,
            location: location.clone(),
            address,
            log: self.log.clone(),
            timeout: self
                .timeout
                .map(|seconds| Duration::from_secs(seconds.get().into())),
            has_stalled: false.into(),
        })))
    }
}

/// Leaves out `ssh` and `options`, which may hold a password.
impl fmt::Debug for RsyncConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("RsyncConfig")
            .field("user", &self.user)
            .field("key", &self.key)
            .field("port", &self.port)
            .finish_non_exhaustive()
    }
}
