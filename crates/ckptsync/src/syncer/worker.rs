//! A worker's address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use ckptsync_core::{Error, ErrorKind, Location, Result};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Worker {
    user: Option<String>,
    /// A name or an IP address, without brackets.
    host: String,
}

impl Worker {
    /// Parses `[user@]host`. `user` is the default for an address that has none.
    pub(super) fn new(address: &str, user: Option<&str>) -> Result<Self> {
        let (user, host) = match address.split_once('@') {
            Some((user, host)) => (Some(user), host),
            None => (user, address),
        };
        let bare = host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        let host = match bare.unwrap_or(host).parse::<IpAddr>() {
            Ok(ip) => Some(ip.to_canonical().to_string()),
            Err(_) => is_name(host).then(|| host.to_owned()),
        };
        let Some(host) = host.filter(|_| user.is_none_or(is_name)) else {
            // Show only the host, because the part before an `@` may contain a password.
            let shown: String = address
                .rsplit('@')
                .take(1)
                .flat_map(str::chars)
                .take(80)
                .collect();
            let message = format!("cannot use the worker {shown:?}: it is not [user@]host");
            return Err(Error::new(ErrorKind::Invalid, message)
                .with_hint("a port or a key belongs in the settings of `sync_to_driver`"));
        };
        let user = user.map(str::to_owned);
        Ok(Self { user, host })
    }

    /// The location of `dir` on this worker. With `needs_user`, it must have the form
    /// `user@host:dir`.
    pub(super) fn folder(&self, dir: &str, needs_user: bool) -> Result<Location> {
        let host = match self.host.contains(':') {
            true => format!("[{}]", self.host),
            false => self.host.clone(),
        };
        // Collapse leading slashes, because `user@host://dir` would be parsed as a URI.
        let dir = match dir.starts_with('/') {
            true => format!("/{}", dir.trim_start_matches('/')),
            false => dir.to_owned(),
        };
        match &self.user {
            Some(user) => Location::parse(&format!("{user}@{host}:{dir}")),
            None if dir.starts_with('/') && !needs_user => {
                Location::parse(&format!("ssh://{host}{dir}"))
            }
            None => {
                let message =
                    format!("cannot reach {host}: a template or a relative folder needs a user");
                Err(Error::new(ErrorKind::Invalid, message)
                    .with_hint("set `ssh_user`, or give the worker as user@host"))
            }
        }
    }

    /// Host names are not resolved, because ssh's config may map a name to a different address than
    /// DNS does.
    pub(super) fn is_this_machine(&self) -> bool {
        if let Ok(ip) = self.host.parse::<IpAddr>() {
            return ip.is_loopback() || source_for(ip) == Some(ip);
        }
        ["localhost", &ckptsync_process::host_name()]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(&self.host))
    }
}

/// The local address that we would use to reach `ip`. Connecting a UDP socket sends no packet.
fn source_for(ip: IpAddr) -> Option<IpAddr> {
    let any: IpAddr = match ip {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((ip, 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// Whether `name` is a plain user or host name. ssh would read a leading dash as an option.
pub(super) fn is_name(name: &str) -> bool {
    let is_plain = |next: char| next.is_ascii_alphanumeric() || "._-".contains(next);
    !name.is_empty() && !name.starts_with('-') && name.chars().all(is_plain)
}
