//! Places one purpose's waiting requests on clusters, first come first served. A request goes to a Shared cluster with
//! room, or else to a warm cluster, or else to a new one. All new bindings on one cluster are added in a single write.

use std::collections::HashSet;

use berth_model::{Known, Plan, Write, kinds::*, names};

use crate::{
    bindings::lost_bindings,
    config,
    desired::{self, DesiredCluster},
    draft::{self, Draft},
    index::{Term, View},
    pool::Pool,
    reservations::{RESERVED_BATCH, Reservations},
};

/// The most requests that one plan tries to place.
const BATCH: usize = 512;
/// Up to this `tenancyCount`, clusters with room are found by one index look-up for each possible number of tenants.
/// Above it, scanning the purpose's clusters is cheaper.
const INDEXED_CAPACITY: usize = 256;

/// A cluster that requests may be bound to.
struct Candidate<'a> {
    draft: Draft<'a>,
    tenants: usize,
}

pub(crate) fn plan(view: &View, name: &str) -> Known<Plan> {
    let settings = config::settings(view)?;
    let purpose = settings.purpose_mappings.get(name);
    let (mut reservations, mut pool) = (Reservations::read(view, name, purpose)?, Pool::read(view, name, purpose));
    let (mut candidates, mut blocked) = (Vec::new(), 0);

    if let Some(purpose) = purpose.filter(|_| view.count(Term::Waiting(name.into())) > 0) {
        candidates = open_clusters(view, name, purpose, &settings);
        let unbound = |refused: bool| {
            let settings = &settings;
            view.find::<ClusterRequestSpec>(Term::Waiting(name.into())).filter(move |request| {
                view.refusal(&request.key).is_some() == refused
                    && desired::is_handled(request, settings, view.now)
                    && desired::lifetime(request, settings).is_none_or(|lifetime| lifetime.ends > view.now)
                    && view.count(Term::Binding(request.tenant())) == 0
            })
        };
        let (mut tried, mut new_keys) = (0, HashSet::new());
        // Requests whose Cluster the plane has refused to store come last, so that they do not block the others.
        let waiting =
            unbound(false).chain(unbound(true)).filter_map(|request| DesiredCluster::of(request, &settings).ok());
        for desired in waiting.filter(|desired| desired.is_allowed(view)) {
            // Under `maxClusters`, all creations are in one chain, which stops at the first failure. So retry a refused
            // request only if no other request, and not the pool either, needs a new cluster.
            if reservations.is_limited()
                && view.refusal(&desired.request.key).is_some()
                && (new_keys.len() + blocked > 0 || pool.is_below_size() && reservations.has_room())
            {
                break;
            }
            if let Some(candidate) = pick(&mut candidates, &desired, settings.strategy) {
                candidate.draft.bind(desired.request);
                candidate.tenants += 1;
            } else if let Some(warm) = pool.claim(&desired) {
                let mut draft = Draft::of(warm);
                draft.bind(desired.request);
                candidates.push(Candidate { draft, tenants: 1 });
            } else if desired.check_template(view).is_err() {
                continue;
            } else {
                let is_free = |key: &_| {
                    view.get::<ClusterSpec>(key).is_ok_and(|taken| taken.is_none()) && !new_keys.contains(key)
                };
                let Some(key) = draft::names(&desired).into_iter().find(is_free) else { continue };
                if reservations.is_limited() && new_keys.len() == RESERVED_BATCH {
                    break;
                } else if reservations.reserve(&key) {
                    new_keys.insert(key.clone());
                    candidates.push(Candidate { draft: Draft::for_request(view, key, &desired), tenants: 1 });
                } else {
                    blocked += 1;
                    // No later request can be placed either, so the rest of the queue need not be read.
                    if pool.is_empty() && candidates.iter().all(|candidate| candidate.tenants >= purpose.capacity()) {
                        break;
                    }
                }
            }
            tried += 1;
            if tried == BATCH {
                break;
            }
        }
    }

    let (mut plan, mut creations) = (Plan::idle(), Vec::<Write>::new());
    for Candidate { draft, .. } in &candidates {
        if draft.is_new() {
            creations.extend(draft.write());
        } else {
            plan = plan.and(draft.write());
        }
    }
    let changes = pool.changes(&mut reservations, blocked);
    creations.extend(changes.creations);
    plan = changes
        .deletions
        .into_iter()
        .fold(plan, |plan, deletion| plan.and([deletion]))
        .recheck_at(changes.recheck)
        .recheck_at(reservations.recheck);
    Ok(if reservations.is_limited() {
        plan.and(reservations.into_writes(changes.replacements.into_iter().chain(creations)))
    } else {
        creations
            .into_iter()
            .fold(plan, |plan, creation| plan.and([creation]))
            .and(reservations.into_writes(changes.replacements))
    })
}

/// The Shared clusters with room for another tenant. A granted request whose binding was lost still counts as a tenant.
fn open_clusters<'a>(
    view: &View<'a>,
    name: &str,
    purpose: &Purpose,
    settings: &SchedulerConfigSpec,
) -> Vec<Candidate<'a>> {
    let terms = match purpose.capacity() {
        _ if !purpose.is_shared() => vec![],
        capacity @ ..=INDEXED_CAPACITY => (0..capacity).map(|tenants| Term::OpenWith(name.into(), tenants)).collect(),
        _ => vec![Term::Open(name.into())],
    };
    let candidate = |cluster: &'a Cluster| Candidate {
        draft: Draft::of(cluster),
        tenants: cluster.tenants().count() + lost_bindings(view, cluster, settings).len(),
    };
    terms.into_iter().flat_map(|term| view.find::<ClusterSpec>(term)).map(|cluster| candidate(cluster)).collect()
}

fn pick<'o, 'a>(
    candidates: &'o mut [Candidate<'a>],
    desired: &DesiredCluster,
    strategy: Strategy,
) -> Option<&'o mut Candidate<'a>> {
    let (capacity, finalizer) = (desired.purpose.capacity(), desired.request.tenant().finalizer());
    // Skip a cluster that already has this request's finalizer. Two planes could report the same uid, and one finalizer
    // cannot bind both requests.
    let fitting = candidates.iter_mut().filter(|candidate| {
        candidate.tenants < capacity
            && desired.accepts(&candidate.draft.cluster)
            && !candidate.draft.cluster.meta.has_finalizer(&finalizer)
    });
    // A cluster without a worker comes last, since nobody can be given access to it until a worker returns.
    let has_no_worker = |candidate: &Candidate| candidate.draft.cluster.has_no_live_worker();
    match strategy {
        Strategy::Balanced => fitting
            .min_by_key(|candidate| (has_no_worker(candidate), candidate.tenants, candidate.draft.cluster.key.clone())),
        Strategy::Simple => {
            fitting.min_by_key(|candidate| (has_no_worker(candidate), candidate.draft.cluster.key.clone()))
        }
        // Hashing the uid stands in for randomness, so that planning twice gives the same answer.
        Strategy::Random => fitting.min_by_key(|candidate| {
            let key = &candidate.draft.cluster.key;
            (has_no_worker(candidate), names::hash(&[&desired.request.meta.uid, key.namespace(), key.name()]))
        }),
    }
}
