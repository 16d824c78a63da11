//! The index in which a worker's plans look objects up, so that they need not scan the fleet.

use berth_model::{
    Any, Kind, Reason, brake,
    kinds::{Cluster, Delivery},
    well_known,
};

use super::provider::Provider;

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
    /// The WorkerLoads of the group's workers, dead ones included.
    Loads,
    /// The WorkerLoad that describes the whole group, if any of the group's workers has claimed a Cluster of this
    /// profile.
    Using(String),
    /// The planning worker's own Clusters.
    Owned,
    /// The planning worker's own Clusters whose first driver operation has a slot (see `slots.rs`), or is waiting for
    /// one.
    Starting,
    /// The protected or long-lived Clusters, which are those that the deletion brake applies to: all of the planning
    /// worker's own, and other workers' only if they are deleted.
    LongLived,
    /// The planning worker's own Clusters of this profile whose first driver operation has run for so long that it has
    /// released its slot.
    Slow(String),
    /// The planning worker's own Clusters that do not answer, or whose driver fails.
    Broken,
    /// The planning worker's own Clusters whose deletion the brake is holding back.
    Braked,
    /// The Accesses to the Cluster with this uid.
    AccessesTo(String),
    /// For a Cluster's uid and a tenant's namespace in it: the Access that creates that namespace.
    TenantNamespace(String, String),
    /// The Deliveries to the Cluster with this uid.
    DeliveriesTo(String),
    /// For a Cluster's uid and a space in it: the Deliveries of that space's shares of AccountQuotas, unless they are
    /// deleted.
    SharesIn(String, String),
    /// The ClusterSnapshots of the Cluster with this uid that are not saved yet.
    Saving(String),
    /// Every Bundle.
    Bundles,
    /// The Deliveries of Bundles to the Cluster with this uid.
    BundlesOn(String),
    /// For a Cluster's uid and a `spec.owner`: the Deliveries that have both. See [`Term::siblings_of`].
    Owner(String, String),
}

impl Term {
    /// The key for the Deliveries that may list the same objects as this one. Normally those are the ones with the same
    /// cluster and owner. For the shares of an AccountQuota, the key includes the space too: they all have one owner
    /// and can be numerous, but shares in different spaces never list the same object.
    pub(super) fn siblings_of(Delivery { spec, .. }: &Delivery) -> Self {
        let space = spec.space.as_ref().filter(|_| spec.source.kind == Kind::AccountQuota.name());
        Self::Owner(spec.cluster_uid.clone(), spec.owner.clone() + space.map_or("", |space| &space.name))
    }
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
            Any::WorkerLoad(load) => load.spec.profiles.iter().cloned().map(Term::Using).chain([Term::Loads]).collect(),
            Any::ClusterSnapshot(snapshot) if snapshot.is_being_saved() => Vec::from_iter(
                snapshot.status.detail.source.as_ref().map(|source| Term::Saving(source.cluster_uid.clone())),
            ),
            Any::Delivery(delivery) => {
                let (spec, cluster) = (&delivery.spec, delivery.spec.cluster_uid.clone());
                let bundle = (spec.source.kind == Kind::Bundle.name()).then(|| Term::BundlesOn(cluster.clone()));
                let is_share = spec.source.kind == Kind::AccountQuota.name() && !delivery.meta.is_deleting();
                let share = spec
                    .space
                    .as_ref()
                    .filter(|_| is_share)
                    .map(|space| Term::SharesIn(cluster.clone(), space.name.clone()));
                bundle
                    .into_iter()
                    .chain(share)
                    .chain([Term::DeliveriesTo(cluster), Term::siblings_of(delivery)])
                    .collect()
            }
            Any::Access(access) => {
                let (spec, cluster) = (&access.spec, access.spec.cluster_uid.clone());
                let created = spec.home_namespace.clone().filter(|_| spec.is_namespace_only());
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
        let is_slow = cluster.is_first_operation() && !meta.is_ignored() && reason == Reason::DriverSlow;
        let own = [
            Some(Term::Owned),
            cluster.needs_first_slot().then_some(Term::Starting),
            is_slow.then(|| Term::Slow(cluster.spec.profile.clone())),
            cluster.is_broken().then_some(Term::Broken),
            (reason == Reason::Braked).then_some(Term::Braked),
        ];
        let long_lived = (brake::counts(meta) && (is_own || meta.is_deleting())).then_some(Term::LongLived);
        own.into_iter().flatten().filter(|_| is_own).chain(long_lived).collect()
    }
}
