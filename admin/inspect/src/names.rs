//! How an object is named in messages, on command lines and in JSON.

use berth_model::{DnsLabel, Key, Kind};
use serde::Serialize;

/// A kind's name as users know it. The only Namespaces that they see are spaces.
pub fn kind_name(kind: Kind) -> &'static str {
    if kind == Kind::Namespace { "Space" } else { kind.name() }
}

/// An object in a sentence, such as `ClusterRequest default/mine in plane team`.
pub fn title(key: &Key) -> String {
    let slash = if key.namespace().is_empty() { "" } else { "/" };
    let is_in_tenant_plane = !key.plane().is_platform() && key.kind() != Kind::Plane;
    let plane = if is_in_tenant_plane { format!(" in plane {}", key.plane()) } else { String::new() };
    format!("{} {}{slash}{}{plane}", kind_name(key.kind()), key.namespace(), key.name())
}

/// An object as `kind/name`.
pub fn kind_and_name(key: &Key) -> String {
    format!("{}/{}", kind_name(key.kind()).to_ascii_lowercase(), key.name())
}

/// The `-n` and `--plane` flags that an object needs, each after a space.
pub(crate) fn scope_flags(key: &Key) -> String {
    let mut flags = String::new();
    if !key.namespace().is_empty() {
        flags += &format!(" -n {}", key.namespace());
    }
    if !key.plane().is_platform() {
        flags += &format!(" --plane {}", key.plane());
    }
    flags
}

/// An object on a command line, such as `clusterrequest/mine -n default --plane team`.
pub(crate) fn arguments(key: &Key) -> String {
    kind_and_name(key) + &scope_flags(key)
}

/// Identifies an object in JSON output.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ObjectRef {
    /// The plane that holds it.
    pub plane: DnsLabel,
    /// Its kind, as [`kind_name`] gives it.
    pub kind: &'static str,
    /// Its namespace; empty for a cluster-scoped kind.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl From<&Key> for ObjectRef {
    fn from(key: &Key) -> Self {
        let (namespace, name) = (key.namespace().into(), key.name().into());
        Self { plane: key.plane().clone(), kind: kind_name(key.kind()), namespace, name }
    }
}
