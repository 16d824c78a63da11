//! One consequence of publishing, in an operator's words.

use std::fmt;

use berth_model::DnsLabel;
use serde::{Serialize, Serializer};

/// Something that would happen to one object.
#[derive(Serialize)]
pub struct Effect {
    /// The cluster that it concerns, as `NAMESPACE/NAME`. A name that cannot be known yet ends in `*`.
    pub cluster: Option<String>,
    /// What would happen.
    pub verb: Verb,
    /// The object, for programs.
    pub object: ObjectRef,
    /// The object, for people.
    pub title: String,
    /// The cause or the contents, if there is anything to add.
    pub detail: String,
}

/// The object that an effect is on.
#[derive(Serialize)]
pub struct ObjectRef {
    /// Its plane; `None` for an object inside a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plane: Option<DnsLabel>,
    /// Its kind, as users know it.
    pub kind: &'static str,
    /// Its namespace; empty if it has none.
    pub namespace: String,
    /// Its name, which ends in `*` if it cannot be known yet.
    pub name: String,
}

/// What would happen to an object. A cluster's effects are listed in this order. It is shown in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    /// It would be created.
    Created,
    /// A ClusterRequest would get a cluster.
    Placed,
    /// An AccessRequest would be granted.
    Granted,
    /// A granted AccessRequest's rights or expiry would change.
    Changed,
    /// Its objects would be applied in the cluster.
    Delivered,
    /// An AccessRequest would be denied.
    Denied,
    /// An AccessRequest would lose its grant.
    Revoked,
    /// Its objects would be removed from the cluster.
    Withdrawn,
    /// A ClusterRequest would give its cluster back.
    Released,
    /// It would be deleted from its plane, and no data would be lost.
    Deleted,
    /// A cluster or a namespace would be deleted, with all that is in it.
    Destroyed,
    /// An imported cluster would leave the fleet, and keep running.
    Detached,
    /// It would wait for something.
    Waiting,
    /// It would not reach its desired state until someone intervenes.
    Stuck,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_ascii_lowercase())
    }
}

impl Serialize for Verb {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
