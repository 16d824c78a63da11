//! The address of an object. Its names are validated when it is made, so a key is safe in a NATS subject or a URL.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{DnsLabel, InvalidName, Kind, meta::dns::check_subdomain};

type Parts = (DnsLabel, Kind, Option<DnsLabel>, String);

/// Where one object lives: plane, kind, namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "Parts")]
pub struct Key(Arc<Parts>);

impl Key {
    /// Builds a key, and fails if the namespace or the name is not valid. The namespace is ignored for a cluster-scoped
    /// kind.
    pub fn new(plane: &DnsLabel, kind: Kind, namespace: &str, name: &str) -> Result<Self, InvalidName> {
        check_subdomain(name)?;
        let namespace = kind.is_namespaced().then(|| namespace.parse()).transpose()?;
        Ok(Self(Arc::new((plane.clone(), kind, namespace, name.into()))))
    }

    /// The key of an object in the platform plane.
    pub fn platform(kind: Kind, namespace: &str, name: &str) -> Result<Self, InvalidName> {
        Self::new(&DnsLabel::platform(), kind, namespace, name)
    }

    /// The key of a plane's marker: the `Plane` object in which its watcher reports whether the plane is synced.
    pub fn marker(plane: &DnsLabel) -> Self {
        Self::local(plane, Kind::Plane, plane)
    }

    /// The key of a cluster-scoped object. A DNS label is always a valid name, so this cannot fail.
    pub fn local(plane: &DnsLabel, kind: Kind, name: &DnsLabel) -> Self {
        Self(Arc::new((plane.clone(), kind, None, name.to_string())))
    }

    /// The plane that holds the object.
    pub fn plane(&self) -> &DnsLabel {
        &self.0.0
    }

    /// The object's kind.
    pub fn kind(&self) -> Kind {
        self.0.1
    }

    /// The namespace; empty for a cluster-scoped kind.
    pub fn namespace(&self) -> &str {
        self.0.2.as_deref().unwrap_or_default()
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.0.3
    }
}

impl TryFrom<Parts> for Key {
    type Error = InvalidName;

    fn try_from((plane, kind, namespace, name): Parts) -> Result<Self, InvalidName> {
        Self::new(&plane, kind, namespace.as_deref().unwrap_or_default(), &name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            "" => write!(f, "{} {}", self.kind().name(), self.name()),
            namespace => write!(f, "{} {namespace}/{}", self.kind().name(), self.name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_act_as_wildcards_or_paths_are_refused() {
        for bad in ["", "*", ">", "a.>", "a..b", ".a", "a b", "a/b", "..", "A", "-a", "a\r\nPUB x"] {
            assert!(Key::platform(Kind::Cluster, "default", bad).is_err(), "{bad:?}");
            assert!(bad.parse::<DnsLabel>().is_err(), "{bad:?}");
        }
        assert!("a.b".parse::<DnsLabel>().is_err());
        assert!(Key::platform(Kind::Cluster, "default", &"a".repeat(253)).is_ok());
        assert!(Key::platform(Kind::Cluster, "default", &"a".repeat(254)).is_err());
    }

    #[test]
    fn a_key_from_the_wire_is_checked_too() {
        assert!(serde_json::from_str::<Key>(r#"["platform","Cluster","a","b.c"]"#).is_ok());
        assert!(serde_json::from_str::<Key>(r#"["platform","Cluster","a","../secrets/b"]"#).is_err());
    }
}
