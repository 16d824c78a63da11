//! Who a worker is, and which objects are its own.

use berth_model::{DnsLabel, kinds::*, routing::Inbox};

/// The planner of one provider worker.
#[derive(Clone)]
pub struct Provider {
    /// The name under which it claims clusters.
    pub id: DnsLabel,
    /// Its provider group. It serves the ProviderConfigs that name this group.
    pub group: DnsLabel,
    /// Its host. A `local` cluster can move only between workers on the same host.
    pub host: String,
    /// How many driver operations of each kind it runs at once: its *slots*.
    pub concurrency: usize,
    /// The Kubernetes releases that are installed on its host.
    pub versions: Vec<String>,
}

impl Provider {
    /// Its *inbox*: the place on the bus from which it reads its own Clusters, Accesses and Deliveries.
    pub fn inbox(&self) -> Inbox {
        Inbox { group: self.group.clone(), worker: Some(self.id.clone()) }
    }

    /// Whether a profile belongs to this worker's group.
    pub(super) fn serves(&self, profile: &ClusterProfile) -> bool {
        profile.is_ours() && profile.spec.provider_ref.name == *self.group
    }

    /// The worker of this group that has claimed a cluster.
    pub(super) fn owner<'a>(&self, cluster: &'a Cluster) -> Option<&'a str> {
        cluster.claim().filter(|(group, _)| *group == &*self.group).map(|(_, worker)| worker)
    }

    /// Whether this worker has claimed a cluster.
    pub(crate) fn owns(&self, cluster: &Cluster) -> bool {
        self.owner(cluster) == Some(&self.id)
    }
}
