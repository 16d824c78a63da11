//! Reconciles one space.
//!
//! A new space gets its namespace, then its quotas, then its mandatory templates, and only then its members'
//! RoleBindings. In any other order, a member could create pods before the limits and policies are in force.

pub(crate) mod mandatory;
mod scaffold;

use berth_model::{
    Explanation, Key, Kind, Known, Plan, Readiness, Reason, Unknown, Write,
    kinds::{space_phase::*, *},
    well_known::{self, TENANCY_FINALIZER},
};
use chrono::TimeDelta;
pub(crate) use scaffold::reconcile_member_binding;
use serde_json::json;

use crate::{
    blocker::Blocker,
    delivery,
    index::{Term, View},
    placement, quota,
};

/// The views service deletes a space that it has created and that fails to open. If such a space is still stalled this
/// long after its creation, the views service must have crashed, and this service deletes the space.
const CREATION_TIMEOUT: TimeDelta = TimeDelta::seconds(60);

/// A space's Account: `Ok(None)` if it names none, and `Err` if the one that it names is not there.
pub(crate) fn account_of<'a>(view: &View<'a>, space: &Space) -> Known<Result<Option<&'a Account>, Blocker>> {
    if space.account().is_empty() {
        return Ok(Ok(None));
    }
    // Read the Account without its status. The status lists every space, so depending on it would trigger a new plan
    // for all of them whenever one is added.
    let account =
        AccountSpec::key(space.account()).map(|key| view.without_status::<AccountSpec>(&key)).transpose()?.flatten();
    Ok(account.filter(|account| space.belongs_to(account)).map(|account| Some(&**account)).ok_or_else(|| {
        let cause = format!(
            "it does not belong to the present Account {}, or there is none. It is kept, and nobody has access",
            space.account()
        );
        let remedy = format!(
            "Delete it, or give it to an account: set the label {} and remove the annotation {}",
            well_known::ACCOUNT,
            well_known::ACCOUNT_UID
        );
        Blocker::stalled(Reason::AccountNotFound, Explanation::new(cause, remedy))
    }))
}

/// A space's Cluster, or why it has none.
pub(crate) fn cluster_of<'a>(view: &View<'a>, space: &Space) -> Known<Result<&'a Cluster, Blocker>> {
    Ok(view.follow::<ClusterSpec>(space.cluster_key())?.map(|cluster| &**cluster).ok_or_else(|| {
        match space.cluster() {
            Some(cluster) => Blocker::stalled(
                Reason::ClusterNotFound,
                Explanation::new(format!("its Cluster {cluster} does not exist"), "Restore that, or delete the space"),
            ),
            None => Blocker::reconciling(Reason::Placing, "the space has no cluster yet"),
        }
    }))
}

/// Why the account's current members and settings are not applied in an open space's cluster; `None` if they are.
pub(crate) fn blocker(view: &View, space: &Space, account: &Account) -> Known<Option<Blocker>> {
    match cluster_of(view, space)? {
        Ok(cluster) => {
            Ok(reconcile_scaffold(view, space, cluster, &scaffold::desired(space, Some(account), cluster))?.1)
        }
        Err(blocker) => Ok(Some(blocker)),
    }
}

fn reconcile_scaffold(
    view: &View,
    space: &Space,
    cluster: &Cluster,
    spec: &DeliverySpec,
) -> Known<(Option<Write>, Option<Blocker>)> {
    delivery::reconcile(view, cluster, &scaffold::delivery_key(space, &cluster.key).ok_or(Unknown)?, spec)
}

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(space) = view.get::<SpaceSpec>(key)?.filter(|space| space.is_space()) else { return Ok(Plan::idle()) };
    if space.meta.is_deleting() {
        // Leave the Deliveries of quota shares alone, so that the limits hold until the namespace is gone. Each
        // AccountQuota's own plan deletes them afterwards.
        let is_share = |key: &&Key| {
            view.last_seen::<DeliverySpec>(key)
                .is_some_and(|delivered| delivered.spec.source.kind == Kind::AccountQuota.name())
        };
        return delivery::finalize(
            view,
            space,
            view.keys(Term::InSpace(space.reference().id)).filter(|key| !is_share(key)),
        );
    }
    let account = match account_of(view, space)? {
        Ok(account) => account,
        Err(blocker) => return orphan(view, space, &blocker),
    };
    let (writes, blocker) = match record_placement(view, space, account)
        .map(|write| write.or_else(|| scaffold::inherit_metadata(space, account)))
    {
        Ok(Some(write)) => return Ok(Plan::of([write])),
        Ok(None) => provision(view, space, account)?,
        Err(blocker) => (vec![], Some(blocker)),
    };
    let plan = writes.into_iter().fold(Plan::idle(), |plan, write| plan.and([write]));
    Ok(report(view, space, blocker, plan))
}

/// Adds the space's next status write to a plan. If nothing blocks the space, it is first marked as open, which makes
/// the next plan add the RoleBindings. It becomes Ready once those are applied.
fn report(view: &View, space: &Space, blocker: Option<Blocker>, plan: Plan) -> Plan {
    let (is_open, deadline) = (space.status.detail.is_open, space.meta.creation_timestamp + CREATION_TIMEOUT);
    let is_initializing = space.meta.annotations.contains_key(well_known::INITIALIZING);
    let write = match blocker {
        None if !is_open => {
            let status = Readiness::reconciling(OPENING, Reason::Binding, "its members are being let in");
            let cause = format!("for the account {:?}", space.account());
            let write = space.update_status(&status, SpaceStatus { is_open: true }, view.now);
            write.map(|write| write.audited("opened", cause).concerning(space.cluster()))
        }
        None if is_initializing => {
            Some(space.patch(json!({"metadata": {"annotations": {well_known::INITIALIZING: null}}})))
        }
        None => {
            let cluster = cluster_of(view, space).ok().and_then(Result::ok);
            let notice = cluster.and_then(Cluster::simulation_notice);
            let notice = notice.map(|notice| format!(". It is {notice}")).unwrap_or_default();
            let status = match cluster.and_then(|cluster| cluster.data_notice(space.meta.creation_timestamp)) {
                Some((reason, event)) => Readiness::ready(READY, reason, event.about("its cluster")),
                None => Readiness::ready(READY, Reason::Ready, format!("its cluster holds all that it should{notice}")),
            };
            space.set_conditions(&status, view.now)
        }
        Some(blocker) if blocker.is_stalled && is_initializing && !is_open => {
            if view.now >= deadline {
                return Plan::of([space.delete().audited("undone", blocker.message.to_string())]);
            }
            return plan.and(space.set_conditions(&blocker.in_phase(OPENING), view.now)).recheck_at(deadline);
        }
        Some(blocker) => space
            .set_conditions(&blocker.in_phase(if is_open && !is_initializing { PENDING } else { OPENING }), view.now),
    };
    plan.and(write)
}

/// The patch that records a space's cluster, id and account on it, and adds the finalizer; `None` if the space has all
/// of those already.
fn record_placement(view: &View, space: &Space, account: Option<&Account>) -> Result<Option<Write>, Blocker> {
    let not_placed = |refusal: berth_model::placement::Refusal| Blocker::stalled(Reason::NoSeat, refusal.to_string());
    let cluster = match (account, space.cluster()) {
        (_, Some(cluster)) if account.is_none() || space.request().is_some() => cluster,
        (None, _) => placement::choose_cluster(view, &AccountSpec::default(), &[], space).map_err(not_placed)?,
        (Some(account), cluster) => match account.reservation(space.key.name()) {
            Some(placed) => cluster.unwrap_or(placed.cluster.clone()),
            None => {
                // The result is unused. The read only registers a dependency, so that the space is planned again when
                // the Account's status changes.
                view.last_seen::<AccountSpec>(&account.key);
                placement::choose_cluster(view, &account.spec, &account.status.detail.namespaces, space)
                    .map_err(not_placed)?;
                return Err(Blocker::reconciling(Reason::Placing, "its account is choosing a cluster for it"));
            }
        },
    };
    let annotations = [
        (well_known::SPACE_CLUSTER, Some(cluster.to_string())),
        (well_known::SPACE_ID, Some(space.reference().id)),
        (well_known::ACCOUNT_UID, account.map(|account| account.meta.uid.clone())),
    ];
    let is_recorded = annotations.iter().all(|(key, value)| space.meta.annotation(key) == value.as_deref());
    let metadata = json!({"finalizers": space.finalizers_with(TENANCY_FINALIZER), "annotations": std::collections::BTreeMap::from(annotations)});
    Ok((!is_recorded || !space.meta.has_finalizer(TENANCY_FINALIZER))
        .then(|| space.patch(json!({"metadata": metadata}))))
}

/// The writes for everything that a placed space should have, and the worst reason why it is not Ready.
fn provision(view: &View, space: &Space, account: Option<&Account>) -> Known<(Vec<Write>, Option<Blocker>)> {
    let mut writes: Vec<Write> = reconcile_member_binding(view, space, account)?.into_iter().collect();
    let binding = Blocker::reconciling(Reason::Binding, "its members' rights in the platform plane are being changed");
    let binding = (!writes.is_empty()).then(|| Blocker::write_refused(view, &space.key).unwrap_or(binding));
    let is_open = space.status.detail.is_open;
    let cluster = match cluster_of(view, space)? {
        // Wait for the Cluster's finalizer, or the cluster could be destroyed just after the space is created in it.
        Ok(cluster)
            if is_open || space.request().is_some() || cluster.meta.has_finalizer(well_known::SPACES_FINALIZER) =>
        {
            cluster
        }
        Ok(cluster) if cluster.meta.is_deleting() => {
            return Ok((
                writes,
                Some(Blocker::stalled(Reason::ClusterNotFound, format!("{} is being deleted", cluster.key))),
            ));
        }
        Ok(cluster) => return Ok((writes, Some(Blocker::in_progress(cluster)))),
        Err(blocker) => return Ok((writes, Some(blocker))),
    };
    let (write, mut blocker) = reconcile_scaffold(view, space, cluster, &scaffold::desired(space, account, cluster))?;
    writes.extend(write);
    if blocker.is_none() && !is_open {
        blocker = quota::blocker(view, space.account(), cluster, space.key.name())?;
    }
    let mut blockers = Vec::new();
    if let Some(account) = account.filter(|_| blocker.is_none() || is_open) {
        let instances;
        (instances, blockers) = mandatory::reconcile(view, space, account)?;
        writes.extend(instances);
    }
    let unreachable = (!cluster.takes_deliveries()).then(|| Blocker::unreachable(cluster));
    Ok((writes, Blocker::worst(blocker.into_iter().chain(blockers).chain(binding).chain(unreachable))))
}

/// Handles a space whose Account is missing. The plane may have been restored from a backup, so the space and its data
/// are kept, and only the members' rights are removed.
fn orphan(view: &View, space: &Space, blocker: &Blocker) -> Known<Plan> {
    let mut plan = Plan::of(reconcile_member_binding(view, space, None)?);
    if let Ok(cluster) = cluster_of(view, space)?
        && let Some(delivered) = view.follow::<DeliverySpec>(scaffold::delivery_key(space, &cluster.key))?
    {
        plan = plan
            .and(reconcile_scaffold(view, space, cluster, &scaffold::without_bindings(space, cluster, delivered))?.0);
    }
    Ok(plan.and(space.set_conditions(&blocker.in_phase(ORPHANED), view.now)))
}
