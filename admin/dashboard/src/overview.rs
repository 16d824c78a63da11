//! The content of each card. `page/cards.js` declares the same row types, and draws them.

use berth_inspect::{Fleet, Health, ObjectStatus, Worker, explain, is_listed, names::ObjectRef};
use berth_model::{Any, DnsLabel, Key, Kind, Object, Quantity, Spec, Time, kinds::*};
use serde::Serialize;

use crate::card::{Card, CardQuery, Entry};

/// How many of a worker's clusters are drawn.
const MAX_TARGETS: usize = 60;

/// The answer to `/overview`.
#[derive(Serialize)]
pub(crate) struct Overview {
    /// The page sends this back, to wait for the next change.
    version: u64,
    /// Lets the page show ages correctly even if the browser's clock is wrong.
    now: Time,
    /// The planes that are not synced, and why.
    outages: Vec<(DnsLabel, String)>,
    cards: Cards,
}

#[derive(Serialize)]
struct Cards {
    planes: Card<PlaneRow>,
    workers: Card<WorkerRow>,
    clusters: Card<ClusterRow>,
    pools: Card<PoolRow>,
    waiting: Card<ProblemRow>,
    grants: Card<GrantRow>,
    quotas: Card<QuotaRow>,
    attention: Card<ProblemRow>,
}

impl Overview {
    pub fn of(fleet: &Fleet, version: u64, query: &CardQuery) -> Self {
        let outage = |plane: DnsLabel| fleet.outage(&plane).map(|cause| (plane.clone(), cause.to_owned()));
        let cards = Cards {
            planes: planes(fleet, query),
            workers: workers(fleet, query),
            clusters: clusters(fleet, query),
            pools: pools(fleet, query),
            waiting: waiting(fleet, query),
            grants: grants(fleet, query),
            quotas: quotas(fleet, query),
            attention: attention(fleet, query),
        };
        Self {
            version,
            now: chrono::Utc::now(),
            outages: fleet.planes().into_iter().filter_map(outage).collect(),
            cards,
        }
    }
}

/// An entry for each object of one kind.
fn entries<S: Spec + 'static>(fleet: &Fleet) -> Vec<Entry<&Object<S>>> {
    fleet.all::<S>().map(|item| Entry { key: item.key.clone(), status: fleet.status(&item.key), item }).collect()
}

fn no_keywords<T>(_: &T) -> String {
    String::new()
}

fn is_request(key: &Key) -> bool {
    matches!(key.kind(), Kind::ClusterRequest | Kind::AccessRequest)
}

#[derive(Serialize)]
struct PlaneRow {
    requests: usize,
}

fn planes(fleet: &Fleet, query: &CardQuery) -> Card<PlaneRow> {
    query.card("planes", entries::<PlaneSpec>(fleet), no_keywords, |plane| {
        let keys = fleet.graph.objects().map(Any::key);
        PlaneRow { requests: keys.filter(|key| is_request(key) && key.plane() == plane.key.plane()).count() }
    })
}

#[derive(Serialize)]
struct WorkerRow {
    group: String,
    /// How many clusters it has claimed.
    count: usize,
    /// Those clusters, least healthy first, up to [`MAX_TARGETS`].
    targets: Vec<Target>,
}

#[derive(Serialize)]
struct Target {
    object: ObjectRef,
    health: Health,
}

fn workers(fleet: &Fleet, query: &CardQuery) -> Card<WorkerRow> {
    let entries = fleet.workers().into_iter().map(|(key, item)| Entry { status: fleet.status(&key), key, item });
    let keywords = |worker: &Worker| worker.group.clone();
    query.card("workers", entries.collect(), keywords, |Worker { group, clusters, .. }| {
        let mut targets: Vec<_> =
            clusters.iter().map(|cluster| (fleet.status(&cluster.key).health, &cluster.key)).collect();
        targets.sort();
        let targets = targets.into_iter().take(MAX_TARGETS).map(|(health, key)| Target { object: key.into(), health });
        WorkerRow { group, count: clusters.len(), targets: targets.collect() }
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ClusterRow {
    purposes: Vec<String>,
    profile: String,
    is_warm: bool,
    tenants: usize,
    /// How many tenants it can take; `None` if there is no limit.
    capacity: Option<usize>,
    spaces: usize,
}

fn clusters(fleet: &Fleet, query: &CardQuery) -> Card<ClusterRow> {
    let config = fleet.config().map(berth_scheduler::in_force).unwrap_or_default();
    let keywords = |cluster: &&Cluster| format!("{} {}", cluster.spec.purposes.join(" "), cluster.spec.profile);
    let mut clusters = entries::<ClusterSpec>(fleet);
    clusters.sort_by_key(|entry| entry.item.is_warm());
    query.card("clusters", clusters, keywords, |cluster| {
        let purposes = cluster.spec.purposes.iter().filter_map(|name| config.purpose_mappings.get(name));
        let referrers = fleet.graph.referrers(&cluster.key);
        ClusterRow {
            purposes: cluster.spec.purposes.clone(),
            profile: cluster.spec.profile.clone(),
            is_warm: cluster.is_warm(),
            tenants: cluster.tenants().count(),
            capacity: match cluster.spec.tenancy {
                Tenancy::Exclusive => Some(1),
                Tenancy::Shared => purposes.map(Purpose::capacity).max().filter(|capacity| *capacity != usize::MAX),
            },
            spaces: referrers.iter().filter(|other| other.key().kind() == Kind::Namespace).count(),
        }
    })
}

#[derive(Serialize)]
struct PoolRow {
    purpose: String,
    /// How many warm clusters the purpose asks for.
    warm: u32,
    /// How many warm clusters are ready.
    ready: usize,
    /// How many warm clusters exist and are not ready yet.
    starting: usize,
    /// How many clusters the purpose has, warm or in use.
    clusters: usize,
    /// The purpose's `maxClusters`.
    most: Option<u32>,
}

/// One row for each purpose. A purpose is not an object, so clicking a row opens the SchedulerConfig's dialog.
fn pools(fleet: &Fleet, query: &CardQuery) -> Card<PoolRow> {
    let mut entries = Vec::new();
    if let Some(config) = fleet.config() {
        for (name, purpose) in &berth_scheduler::in_force(config).purpose_mappings {
            let clusters: Vec<&Cluster> =
                fleet.all::<ClusterSpec>().filter(|cluster| cluster.spec.purposes.contains(name)).collect();
            let warm = || clusters.iter().filter(|cluster| cluster.is_warm() && !cluster.meta.is_deleting());
            let ready = warm().filter(|cluster| cluster.is_ready()).count();
            let health = if ready < purpose.warm as usize { Health::Waiting } else { Health::Fine };
            let item = PoolRow {
                purpose: name.clone(),
                warm: purpose.warm,
                ready,
                starting: warm().count() - ready,
                clusters: clusters.len(),
                most: purpose.max_clusters,
            };
            entries.push(Entry { key: config.key.clone(), status: ObjectStatus::new(health, "", ""), item });
        }
    }
    query.card("pools", entries, |row| row.purpose.clone(), |row| row)
}

#[derive(Serialize)]
struct ProblemRow {
    /// The object's deletion timestamp if it has one, and otherwise its creation timestamp.
    since: Time,
    cause: Option<String>,
}

fn problem(fleet: &Fleet, object: &Any) -> ProblemRow {
    let meta = object.meta();
    let cause = explain::root_cause(fleet, object.key()).map(|root| root.cause);
    ProblemRow { since: meta.deletion_timestamp.unwrap_or(meta.creation_timestamp), cause }
}

/// The requests whose users are still waiting, oldest first.
fn waiting(fleet: &Fleet, query: &CardQuery) -> Card<ProblemRow> {
    let mut entries = Vec::new();
    for item in fleet.graph.objects().filter(|object| is_request(object.key())) {
        let mut status = ObjectStatus::of(item);
        // A ClusterRequest is Granted as soon as it is assigned, but its user waits until the cluster is ready.
        if let (Any::ClusterRequest(request), Health::Fine) = (item, status.health)
            && let Some(cluster) = request.assigned_cluster().and_then(|key| fleet.get::<ClusterSpec>(&key))
            && !cluster.is_ready()
            && !cluster.status.is_ready()
        {
            status = fleet.status(&cluster.key);
        }
        if status.health != Health::Fine {
            entries.push(Entry { key: item.key().clone(), status, item });
        }
    }
    entries.sort_by_key(|entry| entry.item.meta().creation_timestamp);
    query.card("waiting", entries, no_keywords, |request| problem(fleet, request))
}

/// Orphans, and the unhealthy objects that no other card shows.
fn attention(fleet: &Fleet, query: &CardQuery) -> Card<ProblemRow> {
    const SHOWN_ELSEWHERE: [Kind; 6] =
        [Kind::ClusterRequest, Kind::AccessRequest, Kind::Cluster, Kind::Access, Kind::Delivery, Kind::Plane];
    let mut entries = Vec::new();
    for item in fleet.graph.objects().filter(|object| is_listed(object)) {
        let status = match fleet.graph.orphan(item) {
            Some(orphan) => ObjectStatus::new(Health::Stuck, "Orphan", orphan.cause),
            None if SHOWN_ELSEWHERE.contains(&item.key().kind()) => continue,
            None => ObjectStatus::of(item),
        };
        if status.health != Health::Fine {
            entries.push(Entry { key: item.key().clone(), status, item });
        }
    }
    query.card("attention", entries, no_keywords, |object| problem(fleet, object))
}

#[derive(Serialize)]
struct GrantRow {
    /// The AccessRequest or, if that is gone, the Access itself.
    request: ObjectRef,
    user: Option<String>,
    cluster: String,
    roles: Vec<String>,
    start: Time,
    end: Option<Time>,
}

/// The grants that are in force or being revoked, sorted by expiry, soonest first.
fn grants(fleet: &Fleet, query: &CardQuery) -> Card<GrantRow> {
    let mut grants = entries::<AccessSpec>(fleet);
    grants.retain(|Entry { item, .. }| {
        !item.spec.is_namespace_only() && (item.status.is_ready() || item.meta.is_deleting())
    });
    grants.sort_by_key(|Entry { item, .. }| (item.spec.expires_at.is_none(), item.spec.expires_at));
    let keywords = |access: &&Access| {
        let Requester { plane, namespace, name, user, .. } = &access.spec.request;
        format!("{plane} {namespace}/{name} {}", user.as_deref().unwrap_or_default())
    };
    query.card("grants", grants, keywords, |access| {
        let spec = &access.spec;
        let request = access.request_key().filter(|key| fleet.graph.get(key).is_some());
        let rights = spec.token.clone().or_else(|| spec.oidc.as_ref().map(Oidc::rights)).unwrap_or_default();
        let own_rules = (!rights.permissions.is_empty()).then_some("own rules");
        GrantRow {
            request: request.as_ref().unwrap_or(&access.key).into(),
            user: spec.request.user.clone(),
            cluster: spec.cluster.clone(),
            roles: rights.role_refs.iter().map(|role| &*role.name).chain(own_rules).map(String::from).collect(),
            start: access.meta.creation_timestamp,
            end: spec.expires_at,
        }
    })
}

#[derive(Serialize)]
struct QuotaRow {
    account: String,
    bars: Vec<QuotaBar>,
}

/// The use of one resource.
#[derive(Serialize)]
struct QuotaBar {
    resource: String,
    hard: Quantity,
    used: Quantity,
    parts: Vec<QuotaPart>,
}

/// How much of a [`QuotaBar`]'s resource is used in one cluster.
#[derive(Serialize)]
struct QuotaPart {
    cluster: String,
    used: Quantity,
    /// As a fraction of the bar's width.
    share: f64,
}

fn quotas(fleet: &Fleet, query: &CardQuery) -> Card<QuotaRow> {
    let keywords = |quota: &&AccountQuota| quota.spec.account.clone();
    query.card("quotas", entries::<AccountQuotaSpec>(fleet), keywords, |quota| {
        let AccountQuotaStatus { total, clusters, .. } = &quota.status.detail;
        let bar = |(resource, hard): (&String, &Quantity)| {
            let used = |usage: &Usage| usage.used.get(resource).copied().unwrap_or_default();
            // Usage can exceed a limit that was lowered. The bar is scaled to the larger of the two, or it would
            // overflow.
            let width = hard.0.max(used(total).0).max(1) as f64;
            let part = |ClusterUsage { cluster, status }: &ClusterUsage| QuotaPart {
                cluster: cluster.name.clone(),
                used: used(status),
                share: used(status).0 as f64 / width,
            };
            QuotaBar {
                resource: resource.clone(),
                hard: *hard,
                used: used(total),
                parts: clusters.iter().map(part).collect(),
            }
        };
        QuotaRow { account: quota.spec.account.clone(), bars: total.hard.iter().map(bar).collect() }
    })
}
