//! A purpose's warm pool: clusters that are started in advance, so that a request need not wait for a new one.

use berth_model::{Key, Kind, Time, Write, json::to_text, kinds::*, names, node_access, well_known};
use chrono::TimeDelta;

use crate::{
    desired::DesiredCluster,
    draft::{self, Draft},
    fork::{self, Start},
    index::{Term, View, takes_tenants},
    reservations::{RESERVED_BATCH, Reservations},
};

/// The namespace for warm Clusters if the template names none. A warm Cluster has no request whose namespace it could
/// use.
const NAMESPACE: &str = "berth-pool";
/// How long a broken warm cluster may take to recover before it is replaced. The time doubles with each replacement,
/// until the whole pool is ready again.
const GRACE: TimeDelta = TimeDelta::seconds(5);
const MAX_DOUBLINGS: u32 = 6;

pub(crate) struct Pool<'v, 'a> {
    view: &'v View<'a>,
    name: &'v str,
    purpose: Option<&'v Purpose>,
    /// A digest of the purpose's template and of the other settings that shape a warm cluster. A warm cluster with
    /// another digest is outdated.
    template_digest: String,
    /// Whether new warm clusters start empty or from a snapshot; `None` if that is unknown, or the purpose is gone.
    start: Option<Start<'a>>,
    /// The pool's clusters, oldest first.
    members: Vec<&'a Cluster>,
}

/// The writes that keep a pool at its size.
#[derive(Default)]
pub(crate) struct PoolChanges {
    pub creations: Vec<Write>,
    pub deletions: Vec<Write>,
    /// Deletions of broken clusters. They are made only after the count of replacements, which sets the back-off, has
    /// been raised in the SchedulerConfig's status.
    pub replacements: Vec<Write>,
    pub recheck: Option<Time>,
}

/// Whether a restore has marked the cluster as possibly used since the backup. It is not handed out until its worker
/// has checked, but it counts as a member, so that a restore does not create new clusters.
fn may_have_been_used(cluster: &Cluster) -> bool {
    cluster.meta.annotations.contains_key(well_known::USED)
}

fn is_disposable(cluster: &Cluster) -> bool {
    !cluster.meta.flag(well_known::PROTECTED) && !may_have_been_used(cluster)
}

impl<'v, 'a> Pool<'v, 'a> {
    pub fn read(view: &'v View<'a>, name: &'v str, purpose: Option<&'v Purpose>) -> Self {
        let start = purpose.and_then(|purpose| fork::for_purpose(view, purpose, None).ok());
        let fork = start.iter().flatten().flatten().next();
        let digest = |purpose: &Purpose| {
            let template = to_text(&purpose.template);
            // Leave unset fields out of the digest. If adding a field changed the digests that an earlier release has
            // stored, an upgrade would replace every warm cluster.
            let parts = [
                Some(&*template),
                purpose.sleep_after.as_deref(),
                purpose.await_healthy_bundles.then_some("healthy"),
                fork.map(|fork| &*fork.snapshot.meta.uid),
            ];
            names::long_hash(&parts.into_iter().flatten().collect::<Vec<_>>())
        };
        let template_digest = purpose.map(digest).unwrap_or_default();
        // Leave out the clusters that an admin has set aside, and those that hold someone's data. They are neither
        // handed out, counted nor deleted.
        let is_set_aside = |cluster: &Cluster| {
            cluster.meta.is_ignored()
                || cluster.meta.flag(well_known::CORDONED)
                || cluster.is_already_used()
                || view.keys(Term::Committed(cluster.key.clone())).any(|request| request.plane().is_platform())
        };
        let members = view
            .find::<ClusterSpec>(Term::Pool(name.into()))
            .map(|cluster| &**cluster)
            .filter(|cluster| !is_set_aside(cluster))
            .collect();
        Self { view, name, purpose, template_digest, start, members }
    }

    fn is_current(&self, cluster: &Cluster) -> bool {
        cluster.meta.annotation(well_known::TEMPLATE) == Some(&self.template_digest)
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// How many clusters could be handed out now.
    pub fn ready(&self) -> usize {
        self.members
            .iter()
            .filter(|cluster| self.is_current(cluster) && !may_have_been_used(cluster) && cluster.is_ready())
            .count()
    }

    pub fn is_below_size(&self) -> bool {
        self.purpose.is_some_and(|purpose| self.members.len() < purpose.warm as usize)
    }

    /// Takes a ready cluster out of the pool or, failing that, one that is still starting.
    pub fn claim(&mut self, desired: &DesiredCluster) -> Option<&'a Cluster> {
        // Check the cluster itself and not only its profile. A warm cluster keeps its nodes even if they have since
        // been removed from the profile.
        let is_allowed =
            |cluster| matches!(node_access::cluster_refusal(self.view, desired.request, cluster), Ok(None));
        let fitting = self.members.iter().enumerate().filter(|(_, cluster)| {
            self.is_current(cluster)
                && !may_have_been_used(cluster)
                && takes_tenants(cluster)
                && desired.accepts(cluster)
                && is_allowed(cluster)
        });
        let (index, _) = fitting.min_by_key(|(_, cluster)| !cluster.is_ready())?;
        Some(self.members.remove(index))
    }

    /// What to create and delete. `blocked` is the number of requests that wait for room under `maxClusters` and can
    /// use no warm cluster. The pool shrinks to make room for them.
    pub fn changes(&self, reservations: &mut Reservations, blocked: usize) -> PoolChanges {
        let mut changes = PoolChanges::default();
        let (mut current, outdated): (Vec<&Cluster>, Vec<&Cluster>) =
            self.members.iter().partition(|cluster| self.is_current(cluster));
        let mut size = self.purpose.map_or(0, |purpose| purpose.warm as usize);
        if blocked > 0 {
            let terminating = self
                .view
                .find::<ClusterSpec>(Term::Serving(self.name.into()))
                .filter(|cluster| cluster.meta.is_deleting())
                .count();
            size = size.min(current.len().saturating_sub(blocked.saturating_sub(terminating + outdated.len())));
        }
        current.sort_by_key(|cluster| (cluster.is_broken(), !cluster.is_ready()));
        let surplus = current.split_off(size.min(current.len()));
        for (clusters, cause) in
            [(outdated, "its pool's template has changed"), (surplus, "its pool has no place for it")]
        {
            let disposable = clusters.into_iter().filter(|cluster| is_disposable(cluster));
            changes.deletions.extend(disposable.map(|cluster| cluster.delete().audited("retired", cause)));
        }

        let grace = GRACE * (1 << reservations.entry.replacements.min(MAX_DOUBLINGS));
        for cluster in current.iter().filter(|cluster| cluster.is_broken() && is_disposable(cluster)) {
            let due =
                cluster.status.readiness().map_or(cluster.meta.creation_timestamp, |ready| ready.last_transition_time)
                    + grace;
            if due <= self.view.now {
                changes.replacements.push(
                    cluster.delete().audited("retired", format!("it is warm and broken: {}", cluster.status.message())),
                );
            } else {
                changes.recheck = changes.recheck.into_iter().chain([due]).min();
            }
        }
        if !changes.replacements.is_empty() {
            reservations.entry.replacements += 1;
        } else if current.len() == size && current.iter().all(|cluster| cluster.is_ready()) {
            reservations.entry.replacements = 0;
        }

        let missing = (current.len()..size).take(RESERVED_BATCH).map_while(|slot| self.draft(slot));
        changes.creations = missing
            .take_while(|draft| reservations.reserve(&draft.cluster.key))
            .filter_map(|draft| Some(draft.write()?.on_behalf_of([SchedulerConfigSpec::key()])))
            .collect();
        changes
    }

    /// A new warm cluster. Its name is a hash that includes the current second, so that the name of a deleted cluster
    /// is not used again, and names that are taken are skipped.
    fn draft(&self, slot: usize) -> Option<Draft<'a>> {
        let (purpose, fork) = (self.purpose?, self.start.as_ref()?.as_ref().ok()?);
        let namespace =
            Some(&*purpose.template.metadata.namespace).filter(|namespace| !namespace.is_empty()).unwrap_or(NAMESPACE);
        // While the plane refuses warm Clusters, leave the time out of the name. Back-off is tracked by name, so a new
        // name every second would bypass it.
        let time = if self.view.refusal(&SchedulerConfigSpec::key()).is_some() { 0 } else { self.view.now.timestamp() };
        let key = |attempt: u32| {
            let suffix = names::hash(&[self.name, &format!("{} {time} {slot} {attempt}", self.template_digest)]);
            Key::platform(Kind::Cluster, namespace, &format!("{}{suffix}", draft::prefix(self.name, purpose))).ok()
        };
        let key = (0..1000)
            .map_while(key)
            .find(|key| self.view.get::<ClusterSpec>(key).is_ok_and(|taken| taken.is_none()))?;
        let mut draft = Draft::from_template(key, self.name, purpose);
        fork.iter().for_each(|fork| fork.apply_to(&mut draft.cluster));
        let meta = &mut draft.cluster.meta;
        meta.labels.insert(well_known::WARM.into(), "true".into());
        meta.annotations
            .extend(purpose.await_healthy_bundles.then(|| (well_known::AWAITS_HEALTH.into(), "true".into())));
        meta.annotations.extend([
            (well_known::POOL.into(), self.name.into()),
            (well_known::TEMPLATE.into(), self.template_digest.clone()),
        ]);
        Some(draft)
    }
}
