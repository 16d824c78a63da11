//! One purpose: bind its waiting requests, first come first served, with one write for each cluster.

use std::collections::HashSet;

use berth_model::{Known, Plan, Write, kinds::*, names};

use crate::{
    Term, View,
    bindings::lost_bindings,
    build::{self, Draft},
    config,
    desired::{self, DesiredCluster},
    ledger::OpenLedger,
    pool::Pool,
};

/// How many requests one plan binds.
const BATCH: usize = 512;
/// How many clusters one plan makes under a limit. They are made one after another, behind their reservation.
pub(crate) const RESERVED_BATCH: usize = 16;
/// Up to this tenancyCount, one index look-up for each number of tenants is cheaper than a look at every cluster.
const INDEXED_CAPACITY: usize = 256;

/// A cluster that requests may be bound to.
struct Offer<'a> {
    draft: Draft<'a>,
    tenants: usize,
}

pub(crate) fn plan(view: &View, name: &str) -> Known<Plan> {
    let settings = config::settings(view)?;
    let purpose = settings.purpose_mappings.get(name);
    let (mut ledger, mut pool) = (OpenLedger::open(view, name, purpose)?, Pool::read(view, name, purpose));
    let (mut offers, mut blocked) = (Vec::new(), 0);

    if let Some(purpose) = purpose.filter(|_| view.count(Term::Waiting(name.into())) > 0) {
        offers = open_clusters(view, name, purpose, &settings);
        let unbound = |refused: bool| {
            let settings = &settings;
            view.find::<ClusterRequestSpec>(Term::Waiting(name.into())).filter(move |request| {
                view.refusal(&request.key).is_some() == refused
                    && desired::is_handled(request, settings, view.now)
                    && desired::lifetime(request, settings).is_none_or(|lifetime| lifetime.ends > view.now)
                    && view.count(Term::Binding(request.tenant())) == 0
            })
        };
        let (mut tried, mut made) = (0, HashSet::new());
        // Requests whose cluster the plane has refused come last, so that they hold up no other.
        let waiting =
            unbound(false).chain(unbound(true)).filter_map(|request| DesiredCluster::of(request, &settings).ok());
        for desired in waiting.filter(|desired| desired.is_allowed(view)) {
            if ledger.is_limited()
                && view.refusal(&desired.request.key).is_some()
                && (made.len() + blocked > 0 || pool.is_short() && ledger.has_room())
            {
                break;
            }
            if let Some(offer) = pick(&mut offers, &desired, settings.strategy) {
                offer.draft.bind(desired.request);
                offer.tenants += 1;
            } else if let Some(warm) = pool.claim(&desired) {
                let mut draft = Draft::of(warm);
                draft.bind(desired.request);
                offers.push(Offer { draft, tenants: 1 });
            } else if desired.check_template(view).is_err() {
                continue;
            } else {
                let is_free =
                    |key: &_| view.get::<ClusterSpec>(key).is_ok_and(|taken| taken.is_none()) && !made.contains(key);
                let Some(key) = build::names(&desired).into_iter().find(is_free) else { continue };
                if ledger.is_limited() && made.len() == RESERVED_BATCH {
                    break;
                } else if ledger.reserve(&key) {
                    made.insert(key.clone());
                    offers.push(Offer { draft: Draft::for_request(key, &desired), tenants: 1 });
                } else {
                    blocked += 1;
                }
            }
            tried += 1;
            if tried == BATCH {
                break;
            }
        }
    }

    let (mut plan, mut creations) = (Plan::idle(), Vec::<Write>::new());
    for Offer { draft, .. } in &offers {
        if draft.is_new() {
            creations.extend(draft.write());
        } else {
            plan = plan.and(draft.write());
        }
    }
    let upkeep = pool.upkeep(&mut ledger, blocked);
    creations.extend(upkeep.creations);
    plan = upkeep
        .deletions
        .into_iter()
        .fold(plan, |plan, deletion| plan.and([deletion]))
        .recheck_at(upkeep.recheck)
        .recheck_at(ledger.recheck);
    Ok(if ledger.is_limited() {
        plan.and(ledger.close(upkeep.replacements.into_iter().chain(creations)))
    } else {
        creations.into_iter().fold(plan, |plan, creation| plan.and([creation])).and(ledger.close(upkeep.replacements))
    })
}

/// The Shared clusters with room. A granted request whose binding is lost still takes its place.
fn open_clusters<'a>(view: &View<'a>, name: &str, purpose: &Purpose, settings: &SchedulerConfigSpec) -> Vec<Offer<'a>> {
    let terms = match purpose.capacity() {
        _ if !purpose.is_shared() => vec![],
        capacity @ ..=INDEXED_CAPACITY => (0..capacity).map(|tenants| Term::OpenWith(name.into(), tenants)).collect(),
        _ => vec![Term::Open(name.into())],
    };
    let offer = |cluster: &'a Cluster| Offer {
        draft: Draft::of(cluster),
        tenants: cluster.tenants().count() + lost_bindings(view, cluster, settings).len(),
    };
    terms.into_iter().flat_map(|term| view.find::<ClusterSpec>(term)).map(|cluster| offer(cluster)).collect()
}

fn pick<'o, 'a>(
    offers: &'o mut [Offer<'a>],
    desired: &DesiredCluster,
    strategy: Strategy,
) -> Option<&'o mut Offer<'a>> {
    let (capacity, finalizer) = (desired.purpose.capacity(), desired.request.tenant().finalizer());
    // Two planes could report one uid, and a cluster can hold its finalizer only once.
    let fitting = offers.iter_mut().filter(|offer| {
        offer.tenants < capacity
            && desired.accepts(&offer.draft.cluster)
            && !offer.draft.cluster.meta.has_finalizer(&finalizer)
    });
    match strategy {
        Strategy::Balanced => fitting.min_by_key(|offer| (offer.tenants, offer.draft.cluster.key.clone())),
        Strategy::Simple => fitting.min_by_key(|offer| offer.draft.cluster.key.clone()),
        // The uid is the chance, so that planning twice gives one answer.
        Strategy::Random => fitting.min_by_key(|offer| {
            names::hash(&[
                &desired.request.meta.uid,
                offer.draft.cluster.key.namespace(),
                offer.draft.cluster.key.name(),
            ])
        }),
    }
}
