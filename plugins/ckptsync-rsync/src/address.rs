//! Turns remote folders into arguments for rsync.
//!
//! The remote rsync expands wildcards in a path argument, even a protected one, and no escape works
//! for a folder that does not exist yet: `h=[64]` would be written into `h=6`. So only plain names,
//! which have no special characters, go into the argument. The rest of the path is passed in the
//! file list.

use ckptsync_core::{Error, ErrorKind, Key, Location, Result};

/// A remote folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    /// The start of the path, which always exists: `user@host:/`, `user@host:./` or
    /// `rsync://host/module/`.
    origin: String,
    /// The names below the origin, up to the first one that is not plain.
    plain: Vec<String>,
    /// The remaining names.
    pub(crate) rest: Key,
    /// The port in an `ssh://` URI.
    pub(crate) ssh_port: Option<u16>,
}

impl Address {
    /// `user` is the login name to use if `location` has none.
    pub(crate) fn new(location: &Location, user: Option<&str>) -> Result<Self> {
        let invalid = |reason: &str| {
            Error::new(
                ErrorKind::Invalid,
                format!("cannot open {location}: {reason}"),
            )
        };
        let (login, port) = split_port(location.authority());
        let login = match user.filter(|_| !login.contains('@')) {
            Some(user) => format!("{user}@{login}"),
            None => login.to_owned(),
        };
        if !is_login(&login) {
            return Err(invalid("it does not name a host as [user@]host[:port]"));
        }
        let path = location.path();
        let mut names = path
            .split('/')
            .filter(|name| !matches!(*name, "" | "."))
            .peekable();
        let (origin, ssh_port) = match location.scheme() {
            "ssh" if path.starts_with('/') => (format!("{login}:/"), port),
            "ssh" => {
                if names
                    .next_if(|name| name.starts_with('~'))
                    .is_some_and(|home| home != "~")
                {
                    return Err(invalid("`~user` is not expanded").with_hint("give the full path"));
                }
                (format!("{login}:./"), port)
            }
            "rsync" => {
                let module = names.next().filter(|name| is_plain(name));
                let module = module.ok_or_else(|| {
                    invalid("it does not name a module")
                        .with_hint("write rsync://host/module/folder")
                })?;
                let port = port.map(|port| format!(":{port}")).unwrap_or_default();
                (format!("rsync://{login}{port}/{module}/"), None)
            }
            _ => {
                return Err(invalid("rsync needs user@host:dir, ssh:// or rsync://")
                    .with_hint("set `root` to one of those in the backend's config"));
            }
        };
        let mut address = Self {
            origin,
            plain: Vec::new(),
            rest: Key::root(),
            ssh_port,
        };
        while let Some(name) = names.next_if(|name| is_plain(name)) {
            address.plain.push(name.to_owned());
        }
        names.try_fold(address, |address, name| Ok(address.join(&Key::new(name)?)))
    }

    pub(crate) fn is_daemon(&self) -> bool {
        self.origin.starts_with("rsync://")
    }

    pub(crate) fn join(&self, folder: &Key) -> Self {
        let mut joined = self.clone();
        let mut names = folder.as_str().split_terminator('/').peekable();
        while let Some(name) = names.next_if(|name| self.rest.is_root() && is_plain(name)) {
            joined.plain.push(name.to_owned());
        }
        let rest = Key::new(names.collect::<Vec<_>>().join("/")).unwrap_or_default();
        joined.rest = self.rest.join(&rest);
        joined
    }

    /// Returns the parent folder and this folder's name.
    pub(crate) fn split_last(&self) -> Option<(Self, String)> {
        let mut parent = self.clone();
        let name = match self.rest.parent() {
            Some(above) => {
                parent.rest = above;
                self.rest.name().to_owned()
            }
            None => parent.plain.pop().filter(|name| name != "..")?,
        };
        Some((parent, name))
    }

    /// The folder that [`Self::argument`] names.
    pub(crate) fn plain_part(&self) -> Self {
        Self {
            rest: Key::root(),
            ..self.clone()
        }
    }

    /// The same folder, split in the way that a fetch with `--files-from` needs. A daemon of
    /// version 3.5 reports the files as vanished unless the paths in the list start at its module.
    pub(crate) fn for_file_list(&self) -> Self {
        match Key::new(self.plain.join("/")) {
            Ok(plain) if self.is_daemon() && !self.rest.is_root() => Self {
                plain: Vec::new(),
                rest: plain.join(&self.rest),
                ..self.clone()
            },
            _ => self.clone(),
        }
    }

    /// The rsync argument for the path without [`Self::rest`].
    pub(crate) fn argument(&self) -> String {
        self.plain
            .iter()
            .fold(self.origin.clone(), |path, name| path + name + "/")
    }
}

fn is_plain(name: &str) -> bool {
    !name.starts_with('-')
        && name
            .chars()
            .all(|next| next.is_ascii_alphanumeric() || "._-+,=@".contains(next))
}

fn split_port(authority: &str) -> (&str, Option<u16>) {
    let split = authority
        .rsplit_once(':')
        .and_then(|(login, port)| Some((login, Some(port.parse().ok()?))));
    split.unwrap_or((authority, None))
}

/// User and host names are restricted, because ssh may pass them to a shell for a `ProxyCommand`.
fn is_login(login: &str) -> bool {
    let (user, host) = login.rsplit_once('@').unwrap_or(("user", login));
    let is_name = |name: &str| !name.is_empty() && is_plain(name);
    let address = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'));
    is_name(user)
        && (is_name(host)
            || address.is_some_and(|address| address.parse::<std::net::Ipv6Addr>().is_ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(uri: &str) -> Result<Address> {
        Address::new(&Location::parse(uri).unwrap(), Some("other"))
    }

    #[test]
    fn only_plain_names_go_into_the_argument() {
        for (uri, argument, rest, port) in [
            ("me@host:runs/7", "me@host:./runs/7/data/", "", None),
            ("me@host:~/runs", "me@host:./runs/data/", "", None),
            ("me@host:../a/./b", "me@host:./../a/b/data/", "", None),
            ("me@host:-rf", "me@host:./", "-rf/data", None),
            (
                "me@[::1]:/a/h=[64]/b",
                "me@[::1]:/a/",
                "h=[64]/b/data",
                None,
            ),
            (
                "ssh://host:2222/a b",
                "other@host:/",
                "a b/data",
                Some(2222),
            ),
            (
                "rsync://me@host:8873/m/*",
                "rsync://me@host:8873/m/",
                "*/data",
                None,
            ),
        ] {
            let folder = address(uri).unwrap().join(&Key::new("data").unwrap());
            let found = (folder.argument(), folder.rest.as_str(), folder.ssh_port);
            assert_eq!(found, (argument.to_owned(), rest, port), "{uri}");
        }
    }

    #[test]
    fn a_location_that_rsync_would_misread_is_rejected() {
        for uri in [
            "rsync://host",
            "rsync://-e/m",
            "rsync://host:99999/m",
            "me@ho$t:a",
            "me@host:~you/a",
            "me@host:a b/../c",
            "s3://b/a",
        ] {
            assert_eq!(
                address(uri).unwrap_err().kind(),
                ErrorKind::Invalid,
                "{uri}"
            );
        }
    }

    #[test]
    fn a_home_folder_or_a_module_has_no_parent() {
        for uri in ["me@host:~", "me@host:/", "me@host:..", "rsync://host/m"] {
            assert_eq!(address(uri).unwrap().split_last(), None, "{uri}");
        }
    }
}
