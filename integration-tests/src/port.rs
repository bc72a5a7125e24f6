//! Loopback ports that stay ours while a server is down.

use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};

/// A TCP port that no other test takes.
///
/// It lies below the range that the kernel hands to clients, and tests claim a number by binding
/// its UDP twin, which the server does not need.
pub(crate) struct Port {
    pub(crate) number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        let claim = |number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self {
                number,
                _claim: claim,
            })
        };
        let port = (0..1000)
            .find_map(|_| claim(fastrand::u16(20_000..32_000)))
            .expect("a free loopback port");
        // A child that another thread forked meanwhile holds our listener until it execs.
        crate::wait_until("the probing listener is closed", || !port.accepts());
        port
    }

    pub(crate) fn accepts(&self) -> bool {
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.number)).is_ok()
    }
}
