//! Ports that stay a test's own while their server is down.

use std::fmt;
use std::net::{Ipv4Addr, UdpSocket};

use tokio::net::TcpSocket;

/// A loopback TCP port, below the range from which the system picks for outgoing connections. Holding the UDP port of
/// the same number keeps other tests off it, in this process and in others. It displays as `127.0.0.1:N`.
pub struct Port(UdpSocket);

impl Port {
    pub fn reserve() -> Self {
        let claim = |_| {
            let address = (Ipv4Addr::LOCALHOST, fastrand::u16(15_000..32_000));
            let claim = UdpSocket::bind(address).ok()?;
            // It does not listen: a child that is being forked just now would keep a listener open for a moment.
            let probe = TcpSocket::new_v4().unwrap();
            probe
                .set_reuseaddr(true)
                .and_then(|()| probe.bind(address.into()))
                .ok()
                .map(|()| Self(claim))
        };
        (0..1000).find_map(claim).expect("no free port")
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.local_addr().unwrap().fmt(f)
    }
}
