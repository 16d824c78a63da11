//! An object as an admin names it on the command line.

use std::str::FromStr;

use berth_model::Kind;

/// `KIND/NAME` or `KIND/NAMESPACE/NAME`. For a stray namespace, the middle part is its Cluster's name.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectName {
    /// `None` for an unmanaged cluster (`stray/NAME`), which has no object in any plane.
    pub(super) kind: Option<Kind>,
    pub(super) namespace: Option<String>,
    pub(super) name: String,
}

impl FromStr for ObjectName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, rest) = text.split_once('/').ok_or("expected KIND/NAME, such as cluster/dev-x1y2")?;
        let kind = match &*kind.to_ascii_lowercase() {
            "stray" | "strays" | "straycluster" | "strayclusters" => None,
            "cluster" | "clusters" => Some(Kind::Cluster),
            "access" | "accesses" => Some(Kind::Access),
            "delivery" | "deliveries" => Some(Kind::Delivery),
            "space" | "spaces" | "namespace" | "namespaces" => Some(Kind::Namespace),
            _ => return Err(format!("the kind must be stray, cluster, access, delivery or space, not {kind}")),
        };
        let (namespace, name) = rest.split_once('/').map_or((None, rest), |(first, name)| (Some(first.into()), name));
        Ok(Self { kind, namespace, name: name.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_needs_a_kind_that_can_be_repaired_and_may_have_a_namespace() {
        let cluster = ObjectName { kind: Some(Kind::Cluster), namespace: Some("eu".into()), name: "a".into() };
        assert_eq!("Clusters/eu/a".parse::<ObjectName>(), Ok(cluster));
        let unmanaged = ObjectName { kind: None, namespace: None, name: "a".into() };
        assert_eq!("StrayCluster/a".parse::<ObjectName>(), Ok(unmanaged));
        assert!("a".parse::<ObjectName>().is_err() && "account/a".parse::<ObjectName>().is_err());
    }
}
