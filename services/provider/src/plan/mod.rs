//! A worker's decisions.

mod claims;
mod deliveries;
mod profiles;
#[cfg(test)]
mod tests;
pub(crate) mod versions;

use std::sync::Arc;

use berth_model::{Any, DnsLabel, Key, Kind, Known, Plan, Planner, Readiness, Reason, Time, kinds::*, well_known};
pub(crate) use claims::identity;
pub(crate) use deliveries::Shipment;

pub(crate) type View<'a> = berth_model::View<'a, Term>;

/// One worker, as far as its decisions depend on it.
#[derive(Clone)]
pub(crate) struct Provider {
    pub id: DnsLabel,
    pub group: DnsLabel,
    pub host: String,
    pub concurrency: usize,
    /// The Kubernetes releases installed here.
    pub versions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Task {
    /// One ProviderConfig's profiles.
    Config(Key),
    /// Claiming new clusters.
    Intake,
    /// Handing clusters to a worker that has fewer.
    Balance,
    Cluster(Key),
    Access(Key),
    Delivery(Key),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Term {
    /// The group's live workers.
    Workers,
    /// The group's profiles.
    Profiles,
    /// The profiles made from this ProviderConfig.
    ProfilesOf(String),
    /// Clusters of this profile that nobody has claimed.
    Unclaimed(String),
    /// Claimed clusters of this profile.
    Using(String),
    /// The group's clusters that this worker has claimed.
    Owned(String),
    /// Those of them that take a driver slot for the first time, or wait for it.
    Starting(String),
    /// Those of this worker's own that are broken.
    Broken,
    /// Those of this worker's own that the brake holds.
    Braked,
    /// The Accesses on the Cluster with this uid.
    On(String),
    /// The Access that makes this namespace on the Cluster with this uid.
    Home(String, String),
    /// Every Bundle.
    Bundles,
    /// The Deliveries of Bundles to the Cluster with this uid.
    BundlesOn(String),
    /// The Deliveries to the Cluster with this uid that have this owner.
    Owner(String, String),
}

/// What a cluster is made from.
pub(crate) struct Offer {
    pub profile: Arc<ClusterProfile>,
    /// `None` if it was removed by force.
    pub config: Option<Arc<ProviderConfig>>,
    /// Why a warm cluster does not hold its Bundles yet.
    pub awaited: Option<String>,
}

pub(crate) enum Job {
    Reconcile(Arc<Cluster>, Offer),
    /// The cluster is gone, or is another worker's.
    Forget(Key),
    Grant(Arc<Access>, Arc<Cluster>),
    Revoke(Arc<Access>, Arc<Cluster>),
    Ship(Shipment),
}

impl Planner for Provider {
    type Task = Task;
    type Term = Term;
    type Job = Job;

    const READS: &[Kind] =
        &[Kind::ProviderConfig, Kind::ClusterProfile, Kind::Cluster, Kind::Access, Kind::Bundle, Kind::Delivery];

    fn tasks(&self, object: &Any) -> Vec<Task> {
        let key = object.key().clone();
        match object {
            Any::Worker(_) => vec![Task::Intake, Task::Balance],
            Any::ProviderConfig(config) if config.spec.provider == *self.group => vec![Task::Config(key)],
            Any::Cluster(cluster) if self.owner(cluster).is_some() => vec![Task::Cluster(key)],
            Any::Access(_) => vec![Task::Access(key)],
            Any::Delivery(_) => vec![Task::Delivery(key)],
            _ => vec![],
        }
    }

    fn terms(&self, object: &Any) -> Vec<Term> {
        match object {
            Any::Worker(worker) if !worker.spec.gone => vec![Term::Workers],
            Any::ClusterProfile(profile) if self.serves(profile) => {
                vec![Term::Profiles, Term::ProfilesOf(profile.spec.provider_config_ref.name.clone())]
            }
            Any::Cluster(cluster) => match self.owner(cluster) {
                Some(owner) => {
                    let is_own = owner == &*self.id;
                    let is_starting = (cluster.status.reason().is_empty()
                        || cluster.status.reason() == Reason::Provisioning)
                        && !cluster.meta.is_ignored();
                    [Term::Owned(owner.into()), Term::Using(cluster.spec.profile.clone())]
                        .into_iter()
                        .chain(is_starting.then(|| Term::Starting(owner.into())))
                        .chain((is_own && cluster.is_broken()).then_some(Term::Broken))
                        .chain((is_own && cluster.status.reason() == Reason::Braked).then_some(Term::Braked))
                        .collect()
                }
                None if cluster.meta.is_ignored()
                    || cluster.meta.is_deleting() && !cluster.meta.has_finalizer(well_known::PROVIDER_FINALIZER) =>
                {
                    vec![]
                }
                None => vec![Term::Unclaimed(cluster.spec.profile.clone())],
            },
            Any::Bundle(_) => vec![Term::Bundles],
            Any::Delivery(delivery) => {
                let (spec, cluster) = (&delivery.spec, delivery.spec.cluster_uid.clone());
                let bundle = (spec.source.kind == Kind::Bundle.name()).then(|| Term::BundlesOn(cluster.clone()));
                bundle.into_iter().chain([Term::Owner(cluster, spec.owner.clone())]).collect()
            }
            Any::Access(access) => {
                let (spec, cluster) = (&access.spec, access.spec.cluster_uid.clone());
                let home = spec
                    .home_namespace
                    .clone()
                    .filter(|_| spec.is_home())
                    .map(|home| Term::Home(cluster.clone(), home));
                home.into_iter().chain([Term::On(cluster)]).collect()
            }
            _ => vec![],
        }
    }

    fn plan(&self, view: &View, task: &Task) -> Known<Plan<Job>> {
        match task {
            Task::Config(key) => self.plan_profiles(view, key),
            Task::Intake => self.plan_intake(view),
            Task::Balance => self.plan_balance(view),
            Task::Cluster(key) => self.plan_cluster(view, key),
            Task::Access(key) => self.plan_access(view, key),
            Task::Delivery(key) => self.plan_delivery(view, key),
        }
    }
}

impl Provider {
    fn serves(&self, profile: &ClusterProfile) -> bool {
        profile.is_ours() && profile.spec.provider_ref.name == *self.group
    }

    /// The worker of this group that has claimed a cluster.
    fn owner<'a>(&self, cluster: &'a Cluster) -> Option<&'a str> {
        let meta = &cluster.meta;
        meta.annotation(well_known::WORKER).filter(|_| {
            meta.has_finalizer(well_known::PROVIDER_FINALIZER) && meta.label(well_known::PROVIDER) == Some(&self.group)
        })
    }

    pub fn owns(&self, cluster: &Cluster) -> bool {
        self.owner(cluster) == Some(&self.id)
    }

    /// How many of the group's clusters wait for a slot, and how many this worker has.
    pub fn load(&self, view: &View) -> (usize, usize) {
        (self.backlog(view), view.count(Term::Owned(self.id.to_string())))
    }

    fn waiting(&self, view: &View) -> usize {
        view.keys(Term::Profiles).map(|profile| view.count(Term::Unclaimed(profile.name().into()))).sum()
    }

    fn plan_cluster(&self, view: &View, key: &Key) -> Known<Plan<Job>> {
        let forget = || Plan::job(Job::Forget(key.clone()));
        let Some(cluster) = view.get::<ClusterSpec>(key)? else { return Ok(forget()) };
        let Some(profile) =
            view.follow::<ClusterProfileSpec>(cluster.spec.profile_key())?.filter(|profile| self.serves(profile))
        else {
            return Ok(forget());
        };
        if !self.owns(cluster) {
            return Ok(forget().and(self.inherit(view, cluster)));
        }
        if cluster.meta.is_ignored() {
            return Ok(Plan::idle());
        }
        let config = view.follow(profile.config_key())?;
        Ok(match cluster.answer_reconcile() {
            // The next reconcile then starts from what the plane holds, such as an imported cluster's new kubeconfig.
            Some(answer) => forget().and([answer]),
            None => {
                let awaited = deliveries::awaited_bundle(view, cluster)?;
                Plan::job(Job::Reconcile(
                    cluster.clone(),
                    Offer { profile: profile.clone(), config: config.cloned(), awaited },
                ))
            }
        })
    }

    /// Reads what was last seen, so that a grant ends on time even while the plane or the bus is away.
    fn plan_access(&self, view: &View, key: &Key) -> Known<Plan<Job>> {
        let Some(access) = view.last_seen::<AccessSpec>(key) else { return Ok(Plan::idle()) };
        let cluster = access.cluster_key().and_then(|key| view.last_seen::<ClusterSpec>(&key));
        let Some(cluster) = cluster.filter(|cluster| cluster.meta.uid == access.spec.cluster_uid && self.owns(cluster))
        else {
            return Ok(Plan::idle());
        };
        // A grant ends even in a cluster that is to be left alone. A namespace with someone's data does not.
        if access.spec.is_home() && cluster.meta.is_ignored() && cluster.meta.is_deleting() {
            return Ok(Plan::idle());
        }
        // A cluster that is not ready may answer all the same, so it is tried once the status has said so.
        let is_worth_trying = cluster.status.is_ready() || access.status.reason() == Reason::RevocationPending;
        let has_expired = access.spec.expires_at.is_some_and(|expiry| expiry <= view.now);
        if access.meta.is_deleting() || has_expired {
            let is_done = if access.meta.is_deleting() {
                !access.meta.has_finalizer(well_known::ACCESS_FINALIZER)
            } else {
                access.status.reason() == Reason::Expired
            };
            return Ok(match (is_done, is_worth_trying) {
                (true, _) => Plan::idle(),
                (false, true) => Plan::job(Job::Revoke(access.clone(), cluster.clone())),
                // Nothing was ever granted in a cluster that has never answered.
                (false, false) if cluster.status.detail.endpoints.is_empty() => Plan::of(
                    access.remove_finalizer(well_known::ACCESS_FINALIZER).filter(|_| access.meta.is_deleting()),
                ),
                (false, false) => Plan::of(
                    access.set_conditions(&revocation_pending(&format!("{} is not ready", cluster.key)), view.now),
                ),
            });
        }
        let renewal = renewal_time(access);
        let is_due =
            !(access.is_observed() && access.status.is_ready()) || renewal.is_some_and(|renewal| renewal <= view.now);
        let home = access.spec.home_namespace.clone().filter(|_| access.spec.token.is_some());
        let has_home = || {
            home.is_none_or(|home| {
                view.find::<AccessSpec>(Term::Home(cluster.meta.uid.clone(), home)).any(|home| home.status.is_ready())
            })
        };
        let can_grant = is_due
            && cluster.status.is_ready()
            && !is_doomed(cluster)
            && view.synced(key.plane()).is_ok()
            && has_home();
        let plan = if can_grant { Plan::job(Job::Grant(access.clone(), cluster.clone())) } else { Plan::idle() };
        Ok(plan.recheck_at(access.spec.expires_at).recheck_at(renewal.filter(|renewal| *renewal > view.now)))
    }
}

/// Whether nothing holds up a deleted cluster's teardown any more.
pub(crate) fn is_doomed(cluster: &Cluster) -> bool {
    cluster.meta.is_deleting()
        && cluster.meta.finalizers == [well_known::PROVIDER_FINALIZER]
        && !cluster.meta.flag(well_known::PROTECTED)
}

pub(crate) fn revocation_pending(cause: &str) -> Readiness {
    Readiness::stalled(
        "Revoking",
        Reason::RevocationPending,
        format!("not revoked yet, so the token may still work: {cause}"),
    )
}

/// At four fifths of the lifetime that the cluster really gave, unless the token outlasts the grant.
fn renewal_time(access: &Access) -> Option<Time> {
    let (issued, ends) = (access.status.detail.issued_at?, access.status.detail.token_expires_at?);
    access.spec.expires_at.is_none_or(|expiry| expiry > ends).then(|| issued + (ends - issued) * 4 / 5)
}
