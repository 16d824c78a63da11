//! The one definition of an orphan, for listing, explaining, adopting and destroying.

use super::{
    declared::references,
    reference::{Dependency, Target},
};
use crate::{Any, Kind};

/// Why an object is an orphan.
#[derive(Clone, Debug, PartialEq)]
pub struct Orphan {
    /// The owners that no longer exist in their planes. A Shared cluster may have other owners that still do. The list
    /// is empty for a warm cluster that has served a request of which its plane has no record.
    pub missing: Vec<Target>,
    /// A human-readable description of why it is an orphan.
    pub cause: String,
}

impl Orphan {
    /// The owners that an object refers to. An object with none, such as a Cluster with no tenants, cannot lose an
    /// owner.
    pub fn owners(object: &Any) -> impl Iterator<Item = Target> + use<> {
        references(object).into_iter().filter(|to| to.tie == Dependency::Owner).map(|to| to.target)
    }

    /// Whether an object is an orphan, given which of its [`Self::owners`] are known to be missing.
    pub fn of(object: &Any, is_missing: impl Fn(&Target) -> bool) -> Option<Self> {
        // An object that is being deleted is not an orphan, except for a Cluster: the finalizer of a request that no
        // longer exists would block its deletion for ever.
        if object.meta().is_deleting() && object.key().kind() != Kind::Cluster {
            return None;
        }
        let missing: Vec<Target> = Self::owners(object).filter(is_missing).collect();
        let cause = match (object, &missing[..]) {
            (Any::Cluster(cluster), []) if cluster.is_already_used() && !cluster.meta.is_deleting() => {
                "it has served a request that its plane no longer knows of".into()
            }
            (_, []) => return None,
            (_, [owner]) => format!("its owner, the {owner}, is missing"),
            (_, [owner, others @ ..]) => format!("its owner, the {owner}, and {} more are missing", others.len()),
        };
        Some(Self { missing, cause })
    }
}
