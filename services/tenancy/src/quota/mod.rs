//! One AccountQuota: a share for each space and child plane, which that cluster's own admission enforces.
//!
//! The status is the ledger. A Delivery is made only from a share that is stored there, so two leaders cannot both hand
//! out the same quota.

mod divide;
#[cfg(test)]
mod simulation;
mod split;

use std::collections::BTreeMap;

use berth_model::{Amounts, Key, Known, Plan, Unknown, Verdict, Write, kinds::*, marks, names, parse_amounts};
use serde_json::json;
use split::{Holder, split};

use crate::{
    FINALIZER, Steps, Term, View, child,
    delivery::{self, Lag},
};

/// The start of the names of the ResourceQuotas.
pub(crate) const PREFIX: &str = "berth-";

/// Where a share belongs: a space, or else the child plane itself.
struct Place<'a> {
    cluster: &'a Cluster,
    space: Option<&'a Space>,
}

/// A place that should have a share, a Delivery that exists, or both.
#[derive(Default)]
struct Slot<'a> {
    place: Option<Place<'a>>,
    sent: Option<&'a Delivery>,
}

/// Why an account's quotas are not all in force for a space or, for `""`, a child plane.
pub(crate) fn lag(view: &View, account: &str, cluster: &Cluster, space: &str) -> Known<Option<Lag>> {
    let (mut lags, place) = (Vec::new(), Ref::from(&cluster.key));
    for key in view.keys(Term::QuotasOf(account.into())) {
        let Some(quota) = view.get::<AccountQuotaSpec>(key)?.filter(|quota| !quota.meta.is_deleting()) else {
            continue;
        };
        let share =
            quota.status.detail.namespaces.iter().find(|share| share.namespace == space && share.cluster == place);
        let lag = match (check(&quota.spec), share.map(|share| share.state).filter(|_| quota.is_observed())) {
            (Err(fault), _) => Lag::stalled("QuotaFailed", fault),
            _ if !quota.spec.clusters.matches(&cluster.meta.labels) => continue,
            (_, Some(ShareState::Confirmed)) => continue,
            (_, Some(ShareState::Unreachable)) if quota.status.is_stalled() => {
                Lag::stalled("QuotaFailed", quota.status.message())
            }
            _ => Lag::working("WaitingForQuota", "its share is not in force yet"),
        };
        lags.push(lag.about(key));
    }
    Ok(Lag::worst(lags))
}

fn check(spec: &AccountQuotaSpec) -> Result<Amounts, String> {
    spec.clusters.check().map_err(|fault| format!("spec.clusters: {fault}"))?;
    spec.quota.amounts()
}

/// The slots by the key of their Delivery.
fn slots<'a>(view: &View<'a>, quota: &AccountQuota) -> Known<BTreeMap<Key, Slot<'a>>> {
    let (name, mut places) = (&quota.spec.account, Vec::new());
    for key in view.keys(Term::SpacesOf(name.clone())) {
        let Some(space) = view.get::<SpaceSpec>(key)?.filter(|space| space.meta.has_finalizer(FINALIZER)) else {
            continue;
        };
        let is_gone = space.meta.is_deleting() && view.count(Term::MadeFor(key.clone())) == 0;
        let cluster = view.follow::<ClusterSpec>(space.cluster_key())?.filter(|_| !is_gone);
        places.extend(cluster.map(|cluster| Place { cluster, space: Some(space) }));
    }
    if let Some(account) = AccountSpec::key(name) {
        places.extend(child::planes(view, &account)?.into_iter().map(|cluster| Place { cluster, space: None }));
    }
    let mut slots: BTreeMap<Key, Slot> = BTreeMap::new();
    for place in places.into_iter().filter(|place| quota.spec.clusters.matches(&place.cluster.meta.labels)) {
        let space = place.space.map_or("", |space| space.key.name());
        let key = DeliverySpec::key(&place.cluster.key, "quota", &[quota.key.name(), space]).ok_or(Unknown)?;
        slots.entry(key).or_default().place = Some(place);
    }
    for key in view.keys(Term::MadeFor(quota.key.clone())) {
        slots.entry(key.clone()).or_default().sent = view.get::<DeliverySpec>(key)?.map(|sent| &**sent);
    }
    Ok(slots)
}

impl Slot<'_> {
    fn holder(&self, released: &[&str]) -> Option<Holder> {
        let (cluster, namespace) = match (&self.place, self.sent) {
            (Some(Place { cluster, space }), _) => ((&cluster.key).into(), space.map(|space| space.key.name())),
            (None, sent) => (Ref::from(&sent?.cluster_key()?), sent?.spec.space.as_ref().map(|space| &*space.name)),
        };
        let space = self.place.as_ref().and_then(|place| place.space);
        let asked = space.and_then(|space| parse_amounts(space.meta.annotation(marks::QUOTA_WANTED)?).ok());
        Some(Holder {
            namespace: namespace.unwrap_or_default().into(),
            sent: self.sent.and_then(|sent| sent.spec.objects.first()).and_then(|object| share_in(&json!(object))),
            report: self.sent.and_then(|sent| sent.status.detail.quota.clone()),
            asked: asked.unwrap_or_default(),
            is_reachable: self.place.as_ref().is_some_and(|place| place.cluster.takes_deliveries())
                && space.is_none_or(|space| !space.meta.is_deleting())
                && self.sent.is_none_or(|sent| !sent.status.is_stalled() && !sent.meta.is_deleting()),
            is_released: released.iter().any(|typed| cluster.is_called(typed)),
            cluster,
        })
    }

    /// The write that makes the Delivery follow the stored ledger, or ends it.
    fn write(&self, view: &View, key: &Key, quota: &AccountQuota, holder: &Holder) -> Known<Option<Write>> {
        let Some(place) = &self.place else {
            let space = self.sent.and_then(|sent| sent.spec.space.as_ref());
            // A space that is merely missing still has its namespace, and keeps its share.
            let is_kept = space.is_some_and(|space| {
                SpaceSpec::key(&space.name).is_some_and(|key| {
                    view.count(Term::MadeFor(key.clone())) > 0 && view.last_seen::<SpaceSpec>(&key).is_none()
                })
            });
            return Ok(self.sent.filter(|_| !is_kept).and_then(delivery::withdraw));
        };
        let stored = quota.status.detail.namespaces.iter().find(|share| holder.has(share));
        let is_newest = |share: &&Share| holder.sent.as_ref().is_none_or(|(serial, _)| *serial <= share.serial);
        let Some(share) = stored.filter(|_| quota.is_observed()).filter(is_newest) else { return Ok(None) };
        Ok(delivery::send(view, place.cluster, key, &place.draft(quota, share))?.0)
    }

    /// What keeps its cluster from enforcing a share.
    fn lag(&self) -> Option<Lag> {
        let Place { cluster, space } = self.place.as_ref()?;
        if !cluster.takes_deliveries() {
            let lag = Lag::unreachable(cluster);
            let remedy = format!(
                "Its shares stay counted; the annotation {}={} gives them up",
                marks::RELEASE_SHARES,
                Ref::from(&cluster.key)
            );
            return Some(Lag { message: format!("{}. {remedy}", lag.message), ..lag });
        }
        if let Some(space) = space
            && let Some(Err(fault)) = space.meta.annotation(marks::QUOTA_WANTED).map(parse_amounts)
        {
            return Some(Lag::working("InvalidAnnotation", fault).about(format!(
                "space {}: {}",
                space.key.name(),
                marks::QUOTA_WANTED
            )));
        }
        match self.sent {
            Some(sent) if sent.is_refused() => Lag::of(cluster, sent),
            Some(sent) if sent.status.detail.quota.is_some() => None,
            _ => Some(Lag::underway(cluster)),
        }
    }
}

impl Place<'_> {
    fn draft(&self, quota: &AccountQuota, share: &Share) -> DeliverySpec {
        let Limits { scopes, scope_selector, .. } = &quota.spec.quota;
        let mut limits = json!(quota.spec.quota);
        limits["hard"] = json!(share.status.hard);
        let mut object = child::copy_of(&quota.key);
        object["spec"] = json!({"account": quota.spec.account, "quota": limits});
        if let Some(space) = self.space {
            // A ResourceQuota's scopes cannot change, so other scopes make another one.
            let scoped = !scopes.is_empty() || scope_selector.is_some();
            let suffix = scoped.then(|| format!("-{}", names::hash(&[&json!([scopes, scope_selector]).to_string()])));
            let name = format!("{PREFIX}{}{}", names::shorten(quota.key.name(), 200), suffix.unwrap_or_default());
            let metadata = json!({"name": name, "namespace": space.key.name()});
            object = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": limits});
        }
        object["metadata"]["annotations"] = json!({marks::SHARE_SERIAL: share.serial.to_string()});
        let reach = if self.space.is_some() { Reach::Frame } else { Reach::Cluster };
        DeliverySpec {
            space: self.space.map(Space::reference),
            reach,
            ..delivery::draft(self.cluster, &quota.key, [object])
        }
    }
}

pub(crate) fn plan(view: &View, key: &Key) -> Known<Steps> {
    let Some(quota) = view.get::<AccountQuotaSpec>(key)? else { return Ok(Plan::idle()) };
    if quota.meta.is_deleting() {
        return delivery::close_all(view, quota);
    }
    if let Some(hold) = quota.add_finalizer(FINALIZER) {
        return Ok(Plan::of([hold]));
    }
    let hard = match check(&quota.spec) {
        Ok(hard) => hard,
        Err(fault) => {
            let message = format!("{fault}. The shares stay as they are, and the account gets no new space");
            return Ok(Plan::of(quota.say(&Verdict::stalled(INVALID, "InvalidQuota", message), view.now)));
        }
    };
    let release = quota.meta.annotation(marks::RELEASE_SHARES);
    let released: Vec<&str> = release.into_iter().flat_map(|names| names.split(',')).map(str::trim).collect();
    let is_edited = !quota.is_observed() || quota.status.phase == INVALID;
    let (mut plan, mut holders, mut lags) = (Plan::idle(), Vec::new(), Vec::new());
    for (key, slot) in slots(view, quota)? {
        let Some(holder) = slot.holder(&released) else { continue };
        plan = plan.and(slot.write(view, &key, quota, &holder)?);
        let is_released = |share: &Share| holder.has(share) && share.state == ShareState::Released;
        lags.extend(slot.lag().filter(|_| !quota.status.detail.namespaces.iter().any(is_released)));
        holders.push(holder);
    }
    let next = split(&hard, &quota.status.detail, &holders, is_edited, view.now);
    let over = hard.iter().find_map(|(resource, most)| {
        Some((resource, next.total.used.get(resource).filter(|used| *used > most)?, most))
    });
    let account = view.follow::<AccountSpec>(AccountSpec::key(&quota.spec.account))?;
    let verdict = match (Lag::worst(lags.into_iter().chain(delivery::refused(view, key))), over) {
        (Some(lag), _) => lag.verdict("Pending"),
        (_, Some((resource, used, most))) => {
            let message = format!(
                "{used} of {resource} is used, and the limit is {most}. Nothing is evicted, and nothing can grow"
            );
            Verdict::ready("Exceeded", "Exceeded", message)
        }
        _ if account.is_none() && holders.is_empty() => {
            Verdict::working("Pending", "NoAccount", format!("there is no Account {}", quota.spec.account))
        }
        _ if is_edited && !holders.is_empty() || quota.status.phase == "Pending" && is_moving(&next) => {
            Verdict::working("Pending", "Splitting", "the clusters are confirming their shares")
        }
        _ => Verdict::ready("Enforced", "Enforced", "each cluster enforces its shares"),
    };
    let turn = next.turn_ends_at;
    // The annotation is answered once the ledger has taken it in, so that it cannot apply to a later outage.
    let answer = release.map(|clusters| {
        let answer = quota.patch(json!({"metadata": {"annotations": {marks::RELEASE_SHARES: null}}}));
        let is_given_up = |typed: &str| {
            next.namespaces.iter().any(|share| share.state == ShareState::Released && share.cluster.is_called(typed))
        };
        match released.iter().copied().filter(|typed| is_given_up(typed)).collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => answer.audited("kept", format!("it has no unreachable share on {clusters}")),
            some => answer.audited("released", format!("an admin gave up the unreachable shares on {some}")),
        }
    });
    Ok(plan.and(quota.report(&verdict, next, view.now).or(answer)).recheck_at(turn))
}

const INVALID: &str = "Invalid";

fn is_moving(split: &Split) -> bool {
    split.namespaces.iter().any(|share| share.state == ShareState::Moving)
}
