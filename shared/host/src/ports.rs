//! Ports that stay free across restarts.

use std::{
    collections::VecDeque,
    net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket},
    sync::{Mutex, PoisonError},
};

use anyhow::Context as _;

/// A random port below Linux's ephemeral range, so that no outgoing connection can take it while its server is down.
pub fn random_port() -> u16 {
    fastrand::u16(15_000..30_000)
}

/// A port below the ephemeral range that nothing listens on now, and that no Berth process has just chosen.
pub fn free_port(address: IpAddr) -> anyhow::Result<u16> {
    TcpListener::bind((address, 0)).with_context(|| format!("cannot listen on {address}"))?;
    let is_ours = |port: &u16| check_free(address, *port).is_ok() && reserve(*port);
    (0..1000).map(|_| random_port()).find(is_ours).context("there is no free port")
}

/// A chosen port looks free until its server starts. Holding the UDP port of the same number marks it as taken, until
/// this process ends or has chosen many others.
fn reserve(port: u16) -> bool {
    const MOST: usize = 64;
    static HELD: Mutex<VecDeque<UdpSocket>> = Mutex::new(VecDeque::new());
    let Ok(socket) = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)) else { return false };
    let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
    held.push_front(socket);
    held.truncate(MOST);
    true
}

/// Fails if something listens on the port.
pub fn check_free(address: IpAddr, port: u16) -> anyhow::Result<()> {
    TcpListener::bind((address, port))
        .map(drop)
        .with_context(|| format!("cannot listen on port {port} of {address}. Stop the program that does"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chosen_port_is_left_for_its_server_and_is_not_chosen_again() {
        let choose = || {
            fastrand::seed(1);
            free_port(Ipv4Addr::LOCALHOST.into()).unwrap()
        };
        let (first, second) = (choose(), choose());
        assert_ne!(first, second);
        check_free(Ipv4Addr::LOCALHOST.into(), first).unwrap();
    }
}
