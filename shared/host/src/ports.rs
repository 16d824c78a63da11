//! Ports that stay free across restarts.

use std::{
    collections::VecDeque,
    fmt,
    net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket},
    ops::RangeInclusive,
    str::FromStr,
    sync::{Mutex, PoisonError},
};

use anyhow::Context as _;
use serde::{Deserialize, Serialize};

/// An inclusive range of ports, written as `FIRST-LAST`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortRange {
    first: u16,
    last: u16,
}

impl PortRange {
    /// The ports in the range.
    pub fn ports(self) -> RangeInclusive<u16> {
        self.first..=self.last
    }
}

impl FromStr for PortRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |(first, last): (&str, &str)| Some(Self { first: first.parse().ok()?, last: last.parse().ok()? });
        let range = text.split_once('-').and_then(read).filter(|range| (1..=range.last).contains(&range.first));
        range.ok_or_else(|| "expected FIRST-LAST, two ports from 1 to 65535 with the lower one first".into())
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}-{}", self.first, self.last)
    }
}

/// A random port below Linux's ephemeral range, so that no outgoing connection can take it while its server is down.
pub fn random_port() -> u16 {
    fastrand::u16(15_000..30_000)
}

/// A port below the ephemeral range that nothing listens on now, and that no Berth process has just chosen.
pub fn free_port(address: IpAddr) -> anyhow::Result<u16> {
    TcpListener::bind((address, 0)).with_context(|| format!("cannot listen on {address}"))?;
    let try_reserve = |port: &u16| check_free(address, *port).is_ok() && reserve(*port);
    (0..1000).map(|_| random_port()).find(try_reserve).context("there is no free port")
}

/// Reserves a TCP port against other Berth processes, and returns false if one has reserved it already.
///
/// A chosen port looks free until its server starts. So this binds the UDP port of the same number as a marker, and
/// holds it until this process exits or has reserved 64 more.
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
    fn a_range_has_two_ports_in_order() {
        assert_eq!("7000-7000".parse::<PortRange>().map(PortRange::ports), Ok(7000..=7000));
        for wrong in ["", "7000", "0-10", "7001-7000", "1-65536", "1-2-3", "-5"] {
            assert!(wrong.parse::<PortRange>().is_err(), "{wrong}");
        }
    }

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
