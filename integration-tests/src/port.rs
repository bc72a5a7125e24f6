//! Loopback ports that stay reserved while a server is down.

use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};

/// A TCP port that no other test takes.
///
/// The number is below the range that the kernel assigns to clients. A test reserves it by binding
/// the UDP port with the same number, which the server does not need.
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
        // If another thread forked meanwhile, its child keeps our listener open until it execs.
        crate::wait_until("the probing listener is closed", || !port.accepts());
        port
    }

    pub(crate) fn accepts(&self) -> bool {
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.number)).is_ok()
    }
}
