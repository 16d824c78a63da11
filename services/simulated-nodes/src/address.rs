//! The IP addresses of simulated nodes, pods and load balancers.
//!
//! All are in the reserved block 240.0.0.0/4. The usual private ranges could name a real host on the user's network,
//! and Kubernetes refuses loopback addresses in Endpoints.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::Pod;

/// The first byte of every pod's address.
const PODS: u8 = 241;

pub(crate) fn of_node(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(240, 0, 0, number)
}

/// A load balancer's address, derived from its Service's cluster IP. Cluster IPs differ in their last two bytes, so no
/// two Services get the same address.
pub(crate) fn of_load_balancer(cluster_ip: Ipv4Addr) -> Ipv4Addr {
    let [.., third, fourth] = cluster_ip.octets();
    Ipv4Addr::new(240, 1, third, fourth)
}

/// Allocates pod IPs in order. An address is reused only after 16 million others.
pub(crate) struct PodAddresses {
    last: u32,
}

impl PodAddresses {
    /// An allocator that continues after the highest address of these existing pods.
    pub fn after(pods: &[Pod]) -> Self {
        let used = pods.iter().filter_map(|pod| pod.status.as_ref()?.pod_ip.as_ref()?.parse::<Ipv4Addr>().ok());
        Self { last: used.filter(|address| address.octets()[0] == PODS).map(u32::from).max().unwrap_or(0) }
    }

    pub fn take(&mut self) -> Ipv4Addr {
        let [_, second, third, fourth] = (self.last + 1).to_be_bytes();
        let address = Ipv4Addr::new(PODS, second, third, fourth);
        self.last = address.into();
        address
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_restart_reuses_no_address_and_none_leaves_the_reserved_block() {
        let next = |used: &[&str]| {
            let pods: Vec<Pod> = used.iter().map(|ip| crate::parse(json!({"status": {"podIP": ip}}))).collect();
            PodAddresses::after(&pods).take().to_string()
        };
        assert_eq!(next(&[]), "241.0.0.1");
        assert_eq!(next(&["241.0.1.7", "241.0.0.200", "250.0.0.1", "::1"]), "241.0.1.8");
        assert_eq!(next(&["241.255.255.255"]), "241.0.0.0");
    }
}
