//! Reconciles one AccountQuota. It is split into *shares*, one for each space and child plane of the account. A share
//! is delivered as a ResourceQuota, which the cluster's own admission enforces, or as a child plane's AccountQuota.
//!
//! A new share is first stored in the AccountQuota's status, by a conditional write, and only a share that is stored
//! there is delivered. So two replicas that both believe that they lead cannot both hand out the same quota.
//!
//! - `split` works out the next shares from the stored ones and the clusters' reports.
//! - `divide` does the arithmetic for one resource.
//! - `manifest` builds the object that enforces a share.

mod divide;
mod manifest;
#[cfg(test)]
mod simulation;
mod split;

use std::collections::BTreeMap;

use berth_model::{
    Amounts, Key, Known, Plan, Readiness, Reason, Unknown, Write,
    json::to_value,
    kinds::*,
    parse_amounts,
    well_known::{self, TENANCY_FINALIZER},
};
use serde_json::json;
use split::{Holder, split};

use crate::{
    blocker::Blocker,
    child_planes, delivery,
    index::{Term, View},
};

/// The phase of a quota whose spec cannot be used.
const INVALID: &str = "Invalid";

/// Where a share is enforced: in a space or, if `space` is `None`, in the child plane `cluster`.
struct Destination<'a> {
    cluster: &'a Cluster,
    space: Option<&'a Space>,
}

/// Where one share should be delivered, and its existing Delivery. At least one of the two is set.
#[derive(Default)]
struct ShareDelivery<'a> {
    /// `None` if the share is no longer needed.
    destination: Option<Destination<'a>>,
    /// `None` if the Delivery has not been created yet.
    delivered: Option<&'a Delivery>,
}

/// Why some quota of an account is not in force in a space or, if `space` is empty, in the child plane `cluster`.
pub(crate) fn blocker(view: &View, account: &str, cluster: &Cluster, space: &str) -> Known<Option<Blocker>> {
    let (mut blockers, cluster_ref) = (Vec::new(), Ref::from(&cluster.key));
    for key in view.keys(Term::QuotasOf(account.into())) {
        let Some(quota) = view.get::<AccountQuotaSpec>(key)?.filter(|quota| !quota.meta.is_deleting()) else {
            continue;
        };
        let share = quota
            .status
            .detail
            .namespaces
            .iter()
            .find(|share| share.namespace == space && share.cluster == cluster_ref);
        let blocker = match (check(&quota.spec), share.map(|share| share.state).filter(|_| quota.is_observed())) {
            (Err(error), _) => Blocker::stalled(Reason::QuotaFailed, error),
            _ if !quota.spec.clusters.matches(&cluster.meta.labels) => continue,
            (_, Some(ShareState::Confirmed)) => continue,
            (_, Some(ShareState::Unreachable)) if quota.status.is_stalled() => {
                Blocker::stalled(Reason::QuotaFailed, quota.status.message())
            }
            _ => Blocker::reconciling(Reason::WaitingForQuota, "its share is not in force yet"),
        };
        blockers.push(blocker.about(key));
    }
    Ok(Blocker::worst(blockers))
}

fn check(spec: &AccountQuotaSpec) -> Result<Amounts, String> {
    spec.clusters.check().map_err(|error| format!("spec.clusters: {error}"))?;
    spec.quota.amounts()
}

/// Pairs the places that should have a share with the Deliveries that exist, by the Delivery's key.
fn share_deliveries<'a>(view: &View<'a>, quota: &AccountQuota) -> Known<BTreeMap<Key, ShareDelivery<'a>>> {
    let (name, mut destinations) = (&quota.spec.account, Vec::new());
    for key in view.keys(Term::SpacesOf(name.clone())) {
        let Some(space) = view.get::<SpaceSpec>(key)?.filter(|space| space.meta.has_finalizer(TENANCY_FINALIZER))
        else {
            continue;
        };
        let is_gone = space.meta.is_deleting() && view.count(Term::DeliveriesFor(key.clone())) == 0;
        let cluster = view.follow::<ClusterSpec>(space.cluster_key())?.filter(|_| !is_gone);
        destinations.extend(cluster.map(|cluster| Destination { cluster, space: Some(space) }));
    }
    if let Some(account) = AccountSpec::key(name) {
        destinations.extend(
            child_planes::of_account(view, &account)?.into_iter().map(|cluster| Destination { cluster, space: None }),
        );
    }
    let mut share_deliveries: BTreeMap<Key, ShareDelivery> = BTreeMap::new();
    for destination in
        destinations.into_iter().filter(|destination| quota.spec.clusters.matches(&destination.cluster.meta.labels))
    {
        let space = destination.space.map_or("", |space| space.key.name());
        let key = DeliverySpec::key(&destination.cluster.key, "quota", &[quota.key.name(), space]).ok_or(Unknown)?;
        share_deliveries.entry(key).or_default().destination = Some(destination);
    }
    for key in view.keys(Term::DeliveriesFor(quota.key.clone())) {
        share_deliveries.entry(key.clone()).or_default().delivered =
            view.get::<DeliverySpec>(key)?.map(|delivered| &**delivered);
    }
    Ok(share_deliveries)
}

impl ShareDelivery<'_> {
    /// The inputs that `split` needs for this share. `released` are the clusters whose shares an admin has released,
    /// with the annotation `berth.dev/release`.
    fn holder(&self, released: &[&str]) -> Option<Holder> {
        let (cluster, namespace) = match (&self.destination, self.delivered) {
            (Some(Destination { cluster, space }), _) => ((&cluster.key).into(), space.map(|space| space.key.name())),
            (None, delivered) => {
                (Ref::from(&delivered?.cluster_key()?), delivered?.spec.space.as_ref().map(|space| &*space.name))
            }
        };
        let space = self.destination.as_ref().and_then(|destination| destination.space);
        let asked = space.and_then(|space| parse_amounts(space.meta.annotation(well_known::QUOTA_WANTED)?).ok());
        Some(Holder {
            namespace: namespace.unwrap_or_default().into(),
            delivered: self
                .delivered
                .and_then(|delivered| delivered.spec.objects.first())
                .and_then(|object| share_in(&to_value(object))),
            report: self.delivered.and_then(|delivered| delivered.status.detail.quota.clone()),
            asked: asked.unwrap_or_default(),
            is_reachable: self.destination.as_ref().is_some_and(|destination| destination.cluster.takes_deliveries())
                && space.is_none_or(|space| !space.meta.is_deleting())
                && self
                    .delivered
                    .is_none_or(|delivered| !delivered.status.is_stalled() && !delivered.meta.is_deleting()),
            is_released: released.iter().any(|name| cluster.is_called(name)),
            cluster,
        })
    }

    /// The write that makes the Delivery carry the share in the quota's status, or deletes it if it is not needed.
    fn write(&self, view: &View, key: &Key, quota: &AccountQuota, holder: &Holder) -> Known<Option<Write>> {
        let Some(destination) = &self.destination else {
            let space = self.delivered.and_then(|delivered| delivered.spec.space.as_ref());
            // A space that is missing without having been deleted, as after a restore, still has its namespace in the
            // cluster. Deleting its ResourceQuota would leave that namespace without a limit.
            let is_space_lost = space.is_some_and(|space| {
                SpaceSpec::key(&space.name).is_some_and(|key| {
                    view.count(Term::DeliveriesFor(key.clone())) > 0 && view.last_seen::<SpaceSpec>(&key).is_none()
                })
            });
            return Ok(self.delivered.filter(|_| !is_space_lost).and_then(delivery::delete));
        };
        let stored = quota.status.detail.namespaces.iter().find(|share| holder.has(share));
        // After a restore the status can be older than the Delivery. An older share must not replace a newer one.
        let is_newest = |share: &&Share| holder.delivered.as_ref().is_none_or(|(serial, _)| *serial <= share.serial);
        let Some(share) = stored.filter(|_| quota.is_observed()).filter(is_newest) else { return Ok(None) };
        Ok(delivery::reconcile(
            view,
            destination.cluster,
            key,
            &manifest::delivery_spec(quota, share, destination.cluster, destination.space),
        )?
        .0)
    }

    /// Why the destination's cluster does not enforce this share, or why the space's quota annotation is invalid.
    fn blocker(&self) -> Option<Blocker> {
        let Destination { cluster, space } = self.destination.as_ref()?;
        if !cluster.takes_deliveries() {
            let blocker = Blocker::unreachable(cluster);
            let remedy = format!(
                "Its shares stay counted; the annotation {}={} gives them up",
                well_known::RELEASE_SHARES,
                Ref::from(&cluster.key)
            );
            return Some(Blocker { message: blocker.message.with_remedy(remedy), ..blocker });
        }
        if let Some(space) = space
            && let Some(Err(error)) = space.meta.annotation(well_known::QUOTA_WANTED).map(parse_amounts)
        {
            return Some(Blocker::reconciling(Reason::InvalidAnnotation, error).about(format!(
                "space {}: {}",
                space.key.name(),
                well_known::QUOTA_WANTED
            )));
        }
        match self.delivered {
            Some(delivered) if delivered.is_refused() => Blocker::of(cluster, delivered),
            Some(delivered) if delivered.status.detail.quota.is_some() => None,
            _ => Some(Blocker::in_progress(cluster)),
        }
    }
}

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(quota) = view.get::<AccountQuotaSpec>(key)? else { return Ok(Plan::idle()) };
    if quota.meta.is_deleting() {
        return delivery::finalize_all(view, quota);
    }
    if let Some(add_finalizer) = quota.add_finalizer(TENANCY_FINALIZER) {
        return Ok(Plan::of([add_finalizer]));
    }
    let hard = match check(&quota.spec) {
        Ok(hard) => hard,
        Err(error) => {
            let message = format!("{error}. The shares stay as they are, and the account gets no new space");
            return Ok(Plan::of(
                quota.set_conditions(&Readiness::stalled(INVALID, Reason::InvalidQuota, message), view.now),
            ));
        }
    };
    let release = quota.meta.annotation(well_known::RELEASE_SHARES);
    let released: Vec<&str> = release.into_iter().flat_map(|names| names.split(',')).map(str::trim).collect();
    let is_edited = !quota.is_observed() || quota.status.phase == INVALID;
    let (mut plan, mut holders, mut blockers) = (Plan::idle(), Vec::new(), Vec::new());
    for (key, share_delivery) in share_deliveries(view, quota)? {
        let Some(holder) = share_delivery.holder(&released) else { continue };
        plan = plan.and(share_delivery.write(view, &key, quota, &holder)?);
        let is_released = |share: &Share| holder.has(share) && share.state == ShareState::Released;
        blockers.extend(share_delivery.blocker().filter(|_| !quota.status.detail.namespaces.iter().any(is_released)));
        holders.push(holder);
    }
    if let Some((key, meant)) = quota.spec.quota.ignored_key() {
        let cause = format!("Kubernetes ignores spec.quota.hard.{key}, so that limit is not enforced");
        blockers.insert(
            0,
            Blocker::stalled(
                Reason::InvalidQuota,
                berth_model::Explanation::new(cause, format!("Write it as {meant}")),
            ),
        );
    }
    let next = split(&hard, &quota.status.detail, &holders, is_edited, view.now);
    let exceeded = hard.iter().find_map(|(resource, limit)| {
        Some((resource, next.total.used.get(resource).filter(|used| *used > limit)?, limit))
    });
    let account = view.follow::<AccountSpec>(AccountSpec::key(&quota.spec.account))?;
    let status = match (Blocker::worst(blockers.into_iter().chain(Blocker::write_refused(view, key))), exceeded) {
        (Some(blocker), _) => blocker.in_phase("Pending"),
        (_, Some((resource, used, limit))) => {
            let message = format!(
                "{used} of {resource} is used, and the limit is {limit}. Nothing is evicted, and nothing can grow"
            );
            Readiness::ready("Exceeded", Reason::Exceeded, message)
        }
        _ if account.is_none() && holders.is_empty() => {
            Readiness::reconciling("Pending", Reason::NoAccount, format!("there is no Account {}", quota.spec.account))
        }
        _ if is_edited && !holders.is_empty() || quota.status.phase == "Pending" && is_moving(&next) => {
            Readiness::reconciling("Pending", Reason::Splitting, "the clusters are confirming their shares")
        }
        _ => Readiness::ready("Enforced", Reason::Enforced, "each cluster enforces its shares"),
    };
    let late = next.namespaces.iter().filter_map(split::overdue_at).filter(|late| *late > view.now);
    let recheck = late.chain(next.turn_ends_at).min();
    // Remove the annotation `berth.dev/release` once the status reflects it. If it stayed, it would also give up the
    // cluster's shares in a later outage, which nobody has asked for.
    let remove_annotation = release.map(|clusters| {
        let remove_annotation = quota.patch(json!({"metadata": {"annotations": {well_known::RELEASE_SHARES: null}}}));
        let is_given_up = |name: &str| {
            next.namespaces.iter().any(|share| share.state == ShareState::Released && share.cluster.is_called(name))
        };
        match released.iter().copied().filter(|name| is_given_up(name)).collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => {
                remove_annotation.audited("kept", format!("it has no unreachable share on {clusters}"))
            }
            some => remove_annotation.audited("released", format!("an admin gave up the unreachable shares on {some}")),
        }
    });
    Ok(plan.and(quota.update_status(&status, next, view.now).or(remove_annotation)).recheck_at(recheck))
}

/// Whether some share is waiting for a cluster's confirmation.
fn is_moving(split: &AccountQuotaStatus) -> bool {
    split.namespaces.iter().any(|share| share.state == ShareState::Moving)
}
