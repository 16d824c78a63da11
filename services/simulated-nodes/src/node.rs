//! What a kubelet would report of its node.

use std::{collections::BTreeMap, net::Ipv4Addr};

use k8s_openapi::{
    Resource as _,
    api::{
        coordination::v1::{Lease, LeaseSpec},
        core::v1::{Node, NodeAddress, NodeCondition, NodeStatus, NodeSystemInfo},
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{MicroTime, ObjectMeta, OwnerReference, Time},
    },
};

use crate::address;

/// The text in simulated nodes' and pods' statuses that tells users that they are not real.
pub(crate) const NOTICE: &str = "simulated: nothing really runs";

/// Each node's capacity. It is large, so that ordinary charts' resource requests fit on one node.
const CAPACITY: [(&str, &str); 4] = [("cpu", "64"), ("memory", "256Gi"), ("ephemeral-storage", "1Ti"), ("pods", "110")];
const HEALTHY: [(&str, &str); 4] =
    [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")];
/// The zones in the nodes' labels. Without them, pods with a topology spread constraint on zones would stay Pending.
const ZONES: [&str; 3] = ["simulated-a", "simulated-b", "simulated-c"];
const OS: &str = "linux";
/// The same on every host, so that a chart's node selectors give the same result everywhere.
const ARCHITECTURE: &str = "amd64";

pub(crate) struct SimulatedNode {
    pub name: String,
    pub address: Ipv4Addr,
    zone: &'static str,
}

impl SimulatedNode {
    /// Numbers start at 1.
    pub fn new(number: u8) -> Self {
        let zone = ZONES[usize::from(number - 1) % ZONES.len()];
        Self { name: format!("simulated-{number}"), address: address::of_node(number), zone }
    }

    /// The Node object to create. Labels are set only at creation, so that users' later changes to the labels and
    /// taints are kept.
    pub fn registration(&self, version: &str, now: &Time) -> Node {
        let labels = [
            ("kubernetes.io/hostname", &*self.name),
            ("kubernetes.io/os", OS),
            ("kubernetes.io/arch", ARCHITECTURE),
            ("topology.kubernetes.io/region", "simulated"),
            ("topology.kubernetes.io/zone", self.zone),
            ("node-role.kubernetes.io/simulated", ""),
        ];
        let labels = Some(labels.map(|(key, value)| (key.into(), value.into())).into());
        let metadata = ObjectMeta { name: Some(self.name.clone()), labels, ..ObjectMeta::default() };
        Node { metadata, spec: None, status: Some(self.status(None, version, now)) }
    }

    /// The status of a healthy node. Resources and conditions that users have added are kept.
    pub fn status(&self, old: Option<&NodeStatus>, version: &str, now: &Time) -> NodeStatus {
        let old = old.cloned().unwrap_or_default();
        let mut conditions = old.conditions.unwrap_or_default();
        for (type_, status) in HEALTHY {
            if !conditions.iter().any(|condition| condition.type_ == type_ && condition.status == status) {
                conditions.retain(|condition| condition.type_ != type_);
                conditions.push(NodeCondition {
                    type_: type_.into(),
                    status: status.into(),
                    reason: Some("Simulated".into()),
                    message: Some(NOTICE.into()),
                    last_heartbeat_time: Some(now.clone()),
                    last_transition_time: Some(now.clone()),
                });
            }
        }
        let mut capacity: BTreeMap<_, _> = CAPACITY.map(|(name, amount)| (name.into(), Quantity(amount.into()))).into();
        capacity.extend(old.capacity.unwrap_or_default());
        let addresses = [("InternalIP", self.address.to_string()), ("Hostname", self.name.clone())];
        NodeStatus {
            conditions: Some(conditions),
            allocatable: Some(capacity.clone()),
            capacity: Some(capacity),
            addresses: Some(addresses.map(|(type_, address)| NodeAddress { type_: type_.into(), address }).into()),
            node_info: Some(NodeSystemInfo {
                kubelet_version: format!("v{version}"),
                operating_system: OS.into(),
                architecture: ARCHITECTURE.into(),
                os_image: NOTICE.into(),
                container_runtime_version: "simulated://none".into(),
                ..NodeSystemInfo::default()
            }),
            ..old
        }
    }
}

/// The Lease that serves as the node's heartbeat. Without it the controller manager would mark the node as unreachable,
/// and evict its pods.
pub(crate) fn lease(node: &Node, now: &Time) -> Lease {
    let owner = OwnerReference {
        api_version: Node::API_VERSION.into(),
        kind: Node::KIND.into(),
        name: node.metadata.name.clone().unwrap_or_default(),
        uid: node.metadata.uid.clone().unwrap_or_default(),
        ..OwnerReference::default()
    };
    Lease {
        metadata: ObjectMeta {
            name: node.metadata.name.clone(),
            namespace: Some("kube-node-lease".into()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        },
        spec: Some(LeaseSpec {
            holder_identity: node.metadata.name.clone(),
            lease_duration_seconds: Some(40),
            renew_time: Some(MicroTime(now.0)),
            ..LeaseSpec::default()
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::at;

    #[test]
    fn a_healthy_node_is_not_rewritten_and_a_lost_one_recovers_with_its_users_resources() {
        let node = SimulatedNode::new(1);
        let mut status = node.registration("1.33.1", &at(1)).status.unwrap();
        assert_eq!(node.status(Some(&status), "1.33.1", &at(2)), status);

        status.conditions.iter_mut().flatten().for_each(|condition| condition.status = "Unknown".into());
        status.capacity.as_mut().unwrap().insert("example.com/gpu".into(), Quantity("2".into()));
        let status = node.status(Some(&status), "1.34.0", &at(3));
        let conditions: Vec<_> = status.conditions.iter().flatten().map(|one| (&*one.type_, &*one.status)).collect();
        assert_eq!(conditions, HEALTHY);
        assert_eq!(status.allocatable.unwrap()["example.com/gpu"].0, "2");
        assert_eq!(status.node_info.unwrap().kubelet_version, "v1.34.0");
    }
}
