//! Ports that stay free across restarts.

use std::net::{IpAddr, TcpListener};

use anyhow::Context as _;

/// A port below Linux's ephemeral range, where no outgoing connection can take it while its server is down.
pub fn random_port() -> u16 {
    fastrand::u16(15_000..30_000)
}

/// Such a port that nothing listens on now.
pub fn free_port(address: IpAddr) -> anyhow::Result<u16> {
    TcpListener::bind((address, 0)).with_context(|| format!("cannot listen on {address}"))?;
    (0..1000).map(|_| random_port()).find(|port| check_free(address, *port).is_ok()).context("there is no free port")
}

/// Fails if something listens on the port.
pub fn check_free(address: IpAddr, port: u16) -> anyhow::Result<()> {
    TcpListener::bind((address, port))
        .map(drop)
        .with_context(|| format!("cannot listen on port {port} of {address}. Stop the program that does"))
}
