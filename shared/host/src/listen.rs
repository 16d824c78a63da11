//! The servers' addresses.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

/// Where servers listen, and the name under which clients reach them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listen {
    /// The address to bind.
    pub address: IpAddr,
    /// The host name or address by which other hosts reach the servers; `None` if none is advertised.
    pub advertise: Option<String>,
}

impl Default for Listen {
    fn default() -> Self {
        Self { address: Ipv4Addr::LOCALHOST.into(), advertise: None }
    }
}

impl Listen {
    /// The host and port for clients on this host.
    pub fn local(&self, port: u16) -> String {
        SocketAddr::new(if self.address.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { self.address }, port)
            .to_string()
    }

    /// The host and port for clients on other hosts.
    pub fn public(&self, port: u16) -> String {
        match &self.advertise {
            Some(host) if host.contains(':') => format!("[{host}]:{port}"),
            Some(host) => format!("{host}:{port}"),
            None => self.local(port),
        }
    }

    /// The names that a server's certificate needs besides loopback's.
    pub fn names(&self) -> Vec<String> {
        self.advertise.iter().cloned().chain([self.address.to_string()]).collect()
    }
}
