//! The index in which a worker's plans look objects up, so that they need not scan the fleet.

use berth_model::{Any, Kind, Reason, kinds::Cluster, well_known};

use super::{progress::is_first_operation, provider::Provider};

/// The cached state, as a worker's plans read it.
pub type View<'a> = berth_model::View<'a, Term>;

/// A key in the index.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Term {
    /// The group's live workers.
    Workers,
    /// The group's ClusterProfiles.
    Profiles,
    /// The ClusterProfiles made from this ProviderConfig.
    ProfilesOf(String),
    /// The Clusters of this profile that no worker has claimed.
    Unclaimed(String),
    /// The Clusters of this profile that a worker of the group has claimed.
    Using(String),
    /// The Clusters that the worker with this id has claimed.
    Owned(String),
    /// Those among them whose first driver operation has a slot, or is waiting for one.
    Starting(String),
    /// The planning worker's own Clusters of this profile whose first driver operation has given up its slot.
    Slow(String),
    /// The planning worker's own Clusters that do not answer, or whose driver fails.
    Broken,
    /// The planning worker's own Clusters that the brake holds.
    Braked,
    /// The Accesses to the Cluster with this uid.
    AccessesTo(String),
    /// For a Cluster's uid and a tenant's namespace in it: the Access that creates that namespace.
    TenantNamespace(String, String),
    /// The Deliveries to the Cluster with this uid.
    DeliveriesTo(String),
    /// The ClusterSnapshots that have yet to be saved of the Cluster with this uid.
    Saving(String),
    /// Every Bundle.
    Bundles,
    /// The Deliveries of Bundles to the Cluster with this uid.
    BundlesOn(String),
    /// For a Cluster's uid and a `spec.owner`: the Deliveries that have both.
    Owner(String, String),
}

impl Provider {
    /// The keys under which an object is found.
    pub(super) fn index_terms(&self, object: &Any) -> Vec<Term> {
        match object {
            Any::Worker(worker) if !worker.spec.gone => vec![Term::Workers],
            Any::ClusterProfile(profile) if self.serves(profile) => {
                vec![Term::Profiles, Term::ProfilesOf(profile.spec.provider_config_ref.name.clone())]
            }
            Any::Cluster(cluster) => self.cluster_terms(cluster),
            Any::Bundle(_) => vec![Term::Bundles],
            Any::ClusterSnapshot(snapshot) if snapshot.is_being_saved() => Vec::from_iter(
                snapshot.status.detail.source.as_ref().map(|source| Term::Saving(source.cluster_uid.clone())),
            ),
            Any::Delivery(delivery) => {
                let (spec, cluster) = (&delivery.spec, delivery.spec.cluster_uid.clone());
                let bundle = (spec.source.kind == Kind::Bundle.name()).then(|| Term::BundlesOn(cluster.clone()));
                bundle
                    .into_iter()
                    .chain([Term::DeliveriesTo(cluster.clone()), Term::Owner(cluster, spec.owner.clone())])
                    .collect()
            }
            Any::Access(access) => {
                let (spec, cluster) = (&access.spec, access.spec.cluster_uid.clone());
                let created = spec.home_namespace.clone().filter(|_| spec.is_home());
                let created = created.map(|namespace| Term::TenantNamespace(cluster.clone(), namespace));
                created.into_iter().chain([Term::AccessesTo(cluster)]).collect()
            }
            _ => vec![],
        }
    }

    fn cluster_terms(&self, cluster: &Cluster) -> Vec<Term> {
        let (meta, reason) = (&cluster.meta, cluster.status.reason());
        let Some(owner) = self.owner(cluster) else {
            // No driver has run for a deleted cluster that lacks the finalizer, so there is nothing to tear down.
            let needs_no_worker =
                meta.is_ignored() || meta.is_deleting() && !meta.has_finalizer(well_known::PROVIDER_FINALIZER);
            return if needs_no_worker { vec![] } else { vec![Term::Unclaimed(cluster.spec.profile.clone())] };
        };
        let is_own = owner == &*self.id;
        let (is_new, is_slow) = (is_first_operation(cluster) && !meta.is_ignored(), reason == Reason::DriverSlow);
        [Term::Owned(owner.into()), Term::Using(cluster.spec.profile.clone())]
            .into_iter()
            .chain((is_new && !is_slow).then(|| Term::Starting(owner.into())))
            .chain((is_new && is_slow && is_own).then(|| Term::Slow(cluster.spec.profile.clone())))
            .chain((is_own && cluster.is_broken()).then_some(Term::Broken))
            .chain((is_own && reason == Reason::Braked).then_some(Term::Braked))
            .collect()
    }
}
