//! The work that a plan hands to the worker, because it needs a driver or a target.

use std::sync::Arc;

use berth_model::{DnsLabel, Key, kinds::*, well_known};

use super::{sleep::Demand, versions};

/// One piece of work on a real cluster.
pub enum Job {
    /// Probe the cluster, run its driver if necessary, and report its status.
    Reconcile(Arc<Cluster>, Offer),
    /// Drop what is remembered about a cluster that is gone, or is another worker's.
    Forget(Key),
    /// Read this dead worker's clusters from its inbox, and claim those for which this worker is the preferred one.
    TakeOver(DnsLabel),
    /// Issue or renew a grant.
    Grant(Arc<Access>, Arc<Cluster>),
    /// Revoke a grant that is deleted or has expired.
    Revoke(Arc<Access>, Arc<Cluster>),
    /// Apply a Delivery's objects, or remove them if it is deleted.
    Deliver(DeliveryJob),
    /// Copy a cluster's data into a ClusterSnapshot.
    Save(Arc<ClusterSnapshot>, Arc<Cluster>),
    /// Remove the data of a snapshot that is deleted.
    Discard(Arc<ClusterSnapshot>),
}

/// What a reconcile needs besides the Cluster: the profile and the ProviderConfig from which it is created, and the
/// work that is pending in it.
pub struct Offer {
    /// Its profile.
    pub profile: Arc<ClusterProfile>,
    /// The profile's ProviderConfig; `None` if that was deleted by force.
    pub config: Option<Arc<ProviderConfig>>,
    /// For a warm cluster whose Bundles are not all applied yet: a status message that names the Bundle it waits for.
    pub awaited: Option<String>,
    /// For a cluster that can sleep: the most urgent work that Berth has to do in it.
    pub(crate) demand: Demand,
}

impl Offer {
    /// Why the cluster cannot have the Kubernetes version in its spec, if it cannot.
    pub fn version_refusal(&self, cluster: &Cluster) -> Option<String> {
        let running = cluster.meta.label(well_known::RUNNING_VERSION).filter(|_| cluster.has_been_ready());
        versions::refusal(cluster.spec.version(), running, &self.profile.spec.supported_versions)
    }
}

/// A Delivery to carry out.
pub struct DeliveryJob {
    /// The Delivery.
    pub delivery: Arc<Delivery>,
    /// Its cluster.
    pub cluster: Arc<Cluster>,
    /// The cluster's other Deliveries that have the same owner and are not deleted. They may list the same objects.
    pub siblings: Vec<Arc<Delivery>>,
}

impl DeliveryJob {
    /// Whether it may change or remove the RoleBindings that a space's members have.
    pub(crate) fn may_revoke_access(&self) -> bool {
        self.delivery.has_bound_members() && !self.delivery.is_observed()
    }
}
