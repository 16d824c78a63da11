//! What a cloud's load balancer controller would report.

use k8s_openapi::api::core::v1::{LoadBalancerIngress, LoadBalancerStatus, Service, ServiceStatus};

use crate::address;

/// The status for a LoadBalancer Service that has no address yet. A Service with a `loadBalancerClass` belongs to
/// another controller, and gets none.
pub(crate) fn status(service: &Service) -> Option<ServiceStatus> {
    let (spec, status) = (service.spec.as_ref()?, service.status.clone().unwrap_or_default());
    let has_address = status.load_balancer.iter().flat_map(|balancer| &balancer.ingress).any(|all| !all.is_empty());
    if spec.type_.as_deref() != Some("LoadBalancer") || spec.load_balancer_class.is_some() || has_address {
        return None;
    }
    let ip = address::of_load_balancer(spec.cluster_ip.as_ref()?.parse().ok()?);
    let ingress = LoadBalancerIngress { ip: Some(ip.to_string()), ..LoadBalancerIngress::default() };
    Some(ServiceStatus { load_balancer: Some(LoadBalancerStatus { ingress: Some(vec![ingress]) }), ..status })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_unserved_load_balancer_without_a_class_gets_an_address() {
        let spec = json!({"type": "LoadBalancer", "clusterIP": "10.96.3.4", "loadBalancerIP": "10.0.0.1"});
        let served = json!(status(&crate::parse(json!({"spec": spec, "status": {"loadBalancer": {}}}))));
        assert_eq!(served, json!({"loadBalancer": {"ingress": [{"ip": "240.1.3.4"}]}}));
        for other in [
            json!({"spec": spec, "status": served}),
            json!({"spec": {"type": "NodePort", "clusterIP": "10.96.3.4"}}),
            json!({"spec": {"type": "LoadBalancer", "clusterIP": "10.96.3.4", "loadBalancerClass": "example.com/own"}}),
        ] {
            assert_eq!(status(&crate::parse(other)), None);
        }
    }
}
