use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::{Error, ErrorKind, Key, Result};

const FILE: &str = "file";
const SSH: &str = "ssh";
const MAX_LENGTH: usize = 4096;

/// Where a store or a folder is, as a user types it.
///
/// | Typed | Scheme | Authority | Path |
/// |---|---|---|---|
/// | `runs/7`, `file:///home/me/runs/7` | `file` | | `/home/me/runs/7` |
/// | `s3://bucket/runs/7/` | `s3` | `bucket` | `runs/7` |
/// | `hdfs:///runs/7` | `hdfs` | | `runs/7` |
/// | `me@host:runs/7`, `me@host:/runs/7` | `ssh` | `me@host` | `runs/7`, `/runs/7` |
/// | `ssh://me@host:2222/runs/7` | `ssh` | `me@host:2222` | `/runs/7` |
///
/// Only `file://` URIs are percent-decoded. Elsewhere a `%` is an ordinary character, as it is for
/// `aws s3`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    scheme: String,
    authority: String,
    path: String,
}

impl Location {
    /// Parses a URI or a path. Any part that is not understood is an error.
    pub fn parse(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Err(invalid_location(text, "it is empty"));
        }
        if text.len() > MAX_LENGTH {
            let message = format!("a location may have at most {MAX_LENGTH} bytes");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        if text.chars().any(char::is_control) {
            return Err(invalid_location(text, "it contains a control character"));
        }
        match split_at_leading_colon(text) {
            None => Self::local(Path::new(text)),
            Some((scheme, rest)) if rest.starts_with("//") => Self::uri(text, scheme, &rest[2..]),
            Some((login, path)) if login.contains('@') => Self::remote_shell(text, login, path),
            Some((_, rest)) if contains_password(text) && !rest.starts_with('/') => {
                Err(password_error())
            }
            // If a typo like `s3:/bucket` were treated as a local folder, the checkpoints would be
            // lost with the machine.
            Some(_) => Err(invalid_location(
                text,
                "it is not a URI, and the colon makes it ambiguous as a path",
            )
            .with_hint(
                "write scheme://… for a URI, user@host:dir for ssh, or ./… for a local folder",
            )),
        }
    }

    /// A local folder. A relative path is resolved now, against the current folder.
    pub fn local(path: &Path) -> Result<Self> {
        let absolute: PathBuf = std::path::absolute(path)
            .map_err(|cause| Error::io("resolve", path, cause))?
            .components()
            .collect();
        match absolute.to_str() {
            Some(path) => Ok(Self::new(FILE, "", path)),
            None => Err(invalid_location(
                &absolute.to_string_lossy(),
                "it is not UTF-8",
            )),
        }
    }

    /// The scheme in lower case, which chooses the backend.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// The bucket or `[user@]host[:port]`. It may be empty, and never holds a password.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    /// The path, with no trailing `/`. It starts with `/` only for `file` and `ssh`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The folder, if this is a local one.
    pub fn as_local(&self) -> Option<&Path> {
        (self.scheme == FILE).then(|| Path::new(&self.path))
    }

    /// Everything after the scheme as a key, for a backend that has a root of its own:
    /// `vault://some/path` gives `some/path`. A key cannot contain `..`, so it stays below that
    /// root.
    pub fn to_key(&self) -> Result<Key> {
        let below = format!("{}/{}", self.authority, self.path);
        Key::new(below.trim_matches('/'))
            .map_err(|error| error.context(format!("cannot open {self}")))
    }

    /// The location of `key` inside this one, for messages and for other tools.
    #[must_use]
    pub fn join(&self, key: &Key) -> Self {
        let needs_no_separator = key.is_root() || self.path.is_empty() || self.path == "/";
        let separator = if needs_no_separator { "" } else { "/" };
        let path = format!("{}{separator}{key}", self.path);
        Self::new(&self.scheme, &self.authority, &path)
    }

    fn new(scheme: &str, authority: &str, path: &str) -> Self {
        Self {
            scheme: scheme.to_owned(),
            authority: authority.to_owned(),
            path: path.to_owned(),
        }
    }

    fn uri(text: &str, scheme: &str, rest: &str) -> Result<Self> {
        if contains_password(rest) {
            return Err(password_error());
        }
        if !is_scheme(scheme) {
            return Err(invalid_location(
                text,
                &format!("{scheme:?} is not a scheme"),
            ));
        }
        if let Some(start) = text.find(['?', '#']) {
            // Signed URLs keep their secret in the query, so the error leaves it out.
            let shown = format!("{}…", &text[..=start]);
            return Err(invalid_location(
                &shown,
                "queries and fragments are not supported",
            ));
        }
        let scheme = scheme.to_ascii_lowercase();
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        if scheme == FILE {
            return Self::file_uri(text, authority, path);
        }
        let path = path.trim_end_matches('/');
        if authority.is_empty() && path.is_empty() {
            return Err(invalid_location(text, "it has no bucket, host or path"));
        }
        if !path.is_empty() {
            Key::new(path).map_err(|error| error.context(cannot_use(text)))?;
        }
        if scheme == SSH {
            return Self::remote_shell(text, authority, &format!("/{path}"));
        }
        Ok(Self::new(&scheme, authority, path))
    }

    fn file_uri(text: &str, host: &str, path: &str) -> Result<Self> {
        if !matches!(host, "" | "localhost") || path.is_empty() {
            return Err(invalid_location(text, "a file URI needs an absolute path")
                .with_hint("write file:///absolute/path, or just the path"));
        }
        match percent_decode_str(path).decode_utf8() {
            Ok(path) if !path.chars().any(char::is_control) => {
                Self::local(Path::new(&format!("/{path}")))
            }
            _ => Err(invalid_location(
                text,
                "its percent escapes do not decode to a valid path",
            )),
        }
    }

    fn remote_shell(text: &str, login: &str, path: &str) -> Result<Self> {
        // ssh would treat a name that starts with a dash as an option.
        let is_name = |name: &str| {
            !name.is_empty() && !name.starts_with('-') && !name.contains(char::is_whitespace)
        };
        if !login.split('@').all(is_name) {
            return Err(invalid_location(text, "it does not name a user and a host"));
        }
        if path.is_empty() || path.starts_with(':') {
            return Err(invalid_location(
                text,
                "it does not name a folder on the host",
            ));
        }
        let trimmed = path.trim_end_matches('/');
        let path = if trimmed.is_empty() { "/" } else { trimmed };
        Ok(Self::new(SSH, login, path))
    }
}

/// Splits at a colon that comes before any `/`, and outside an IPv6 address's brackets.
fn split_at_leading_colon(text: &str) -> Option<(&str, &str)> {
    let first_name = text.split('/').next()?;
    let after_address = first_name
        .find("@[")
        .and_then(|open| Some(open + first_name[open..].find(']')?))
        .unwrap_or(0);
    let colon = after_address + first_name[after_address..].find(':')?;
    Some((&text[..colon], &text[colon + 1..]))
}

/// Whether the text after `://` starts with `user:password@`. Note that a secret key can itself
/// contain a `/`.
fn contains_password(rest: &str) -> bool {
    let authority = rest.split('/').next().unwrap_or(rest);
    if let Some((user, _host)) = authority.rsplit_once('@') {
        return user.contains(':');
    }
    let is_port = |text: &str| text.parse::<u16>().is_ok() || text.ends_with(']');
    let after_colon = authority.rsplit_once(':').map(|(_, after)| after);
    rest.contains('@') && after_colon.is_some_and(|after| !is_port(after))
}

fn password_error() -> Error {
    Error::new(
        ErrorKind::Invalid,
        "a URI must not contain a password or a secret key",
    )
    .with_hint("give credentials in the environment or in the config file")
}

pub(crate) fn is_scheme(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text
            .chars()
            .all(|next| next.is_ascii_alphanumeric() || "+-.".contains(next))
}

fn cannot_use(text: &str) -> String {
    format!("cannot use {text:?} as a location")
}

fn invalid_location(text: &str, reason: &str) -> Error {
    Error::new(ErrorKind::Invalid, reason).context(cannot_use(text))
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            scheme,
            authority,
            path,
        } = self;
        // The colons inside an IPv6 address must not be mistaken for the start of a port.
        let short = format!("{authority}:");
        let has_port = split_at_leading_colon(&short) != Some((authority, ""));
        match scheme.as_str() {
            FILE => formatter.write_str(path),
            SSH if path.starts_with('/') && (has_port || !authority.contains('@')) => {
                write!(formatter, "ssh://{authority}{path}")
            }
            SSH => write!(formatter, "{authority}:{path}"),
            _ if path.is_empty() => write!(formatter, "{scheme}://{authority}"),
            _ => write!(formatter, "{scheme}://{authority}/{path}"),
        }
    }
}
