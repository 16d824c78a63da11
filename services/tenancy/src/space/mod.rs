//! One space. It opens in this order: its namespace, its quotas, its mandatory templates, and then its members' rights.

mod frame;
pub(crate) mod mandatory;

use berth_model::{
    Key, Kind, Known, Plan, Unknown, Verdict, Write,
    kinds::{space_phase::*, *},
    marks,
};
use chrono::TimeDelta;
pub(crate) use frame::bind;
use serde_json::json;

use crate::{
    FINALIZER, Steps, Term, View, account,
    delivery::{self, Lag},
    quota,
};

/// Views undoes a creation that fails. After this long it must have died, and the space is undone here.
const ABANDONED: TimeDelta = TimeDelta::seconds(60);

/// A space's Account: `Ok(None)` if it names none, and `Err` if the one that it names is not there.
pub(crate) fn owner<'a>(view: &View<'a>, space: &Space) -> Known<Result<Option<&'a Account>, Lag>> {
    if space.account().is_empty() {
        return Ok(Ok(None));
    }
    let account = view.follow::<AccountSpec>(AccountSpec::key(space.account()))?;
    Ok(account.filter(|account| space.belongs_to(account)).map(|account| Some(&**account)).ok_or_else(|| {
        let message = format!(
            "it does not belong to the present Account {}, or there is none. It is kept, and nobody has access. Delete it, or give it to an account: set the label {} and remove the annotation {}",
            space.account(),
            marks::ACCOUNT,
            marks::ACCOUNT_UID
        );
        Lag::stalled("AccountNotFound", message)
    }))
}

/// A space's Cluster, or why it has none.
pub(crate) fn cluster_of<'a>(view: &View<'a>, space: &Space) -> Known<Result<&'a Cluster, Lag>> {
    Ok(view.follow::<ClusterSpec>(space.cluster_key())?.map(|cluster| &**cluster).ok_or_else(|| {
        match space.cluster() {
            Some(cluster) => Lag::stalled(
                "ClusterNotFound",
                format!("its Cluster {cluster} does not exist. Restore that, or delete the space"),
            ),
            None => Lag::working("Placing", "the space has no cluster yet"),
        }
    }))
}

/// How an open space's cluster lags behind its account.
pub(crate) fn lag(view: &View, space: &Space, account: &Account) -> Known<Option<Lag>> {
    match cluster_of(view, space)? {
        Ok(cluster) => Ok(send(view, space, cluster, &frame::wanted(space, Some(account), cluster))?.1),
        Err(lag) => Ok(Some(lag)),
    }
}

fn send(view: &View, space: &Space, cluster: &Cluster, spec: &DeliverySpec) -> Known<(Option<Write>, Option<Lag>)> {
    delivery::send(view, cluster, &frame::key(space, &cluster.key).ok_or(Unknown)?, spec)
}

pub(crate) fn plan(view: &View, key: &Key) -> Known<Steps> {
    let Some(space) = view.get::<SpaceSpec>(key)?.filter(|space| space.is_space()) else { return Ok(Plan::idle()) };
    if space.meta.is_deleting() {
        // The shares stay in force until the namespace is gone. Their quotas take them back.
        let is_share = |key: &&Key| {
            view.last_seen::<DeliverySpec>(key).is_some_and(|sent| sent.spec.source.kind == Kind::AccountQuota.name())
        };
        return delivery::close(
            view,
            space,
            view.keys(Term::Within(space.reference().id)).filter(|key| !is_share(key)),
        );
    }
    let account = match owner(view, space)? {
        Ok(account) => account,
        Err(lag) => return lock(view, space, &lag),
    };
    let (writes, lag) = match seat(view, space, account).map(|write| write.or_else(|| frame::mark(space, account))) {
        Ok(Some(write)) => return Ok(Plan::of([write])),
        Ok(None) => furnish(view, space, account)?,
        Err(lag) => (vec![], Some(lag)),
    };
    let plan = writes.into_iter().fold(Plan::idle(), |plan, write| plan.and([write]));
    Ok(report(view, space, lag, plan))
}

fn report(view: &View, space: &Space, lag: Option<Lag>, plan: Steps) -> Steps {
    let (is_open, deadline) = (space.status.detail.is_open, space.meta.creation_timestamp + ABANDONED);
    let is_new = space.meta.annotations.contains_key(marks::INITIALIZING);
    let write = match lag {
        None if !is_open => {
            let verdict = Verdict::working(OPENING, "Binding", "its members are being let in");
            let cause = format!("for the account {:?}", space.account());
            let write = space.report(&verdict, Opening { is_open: true }, view.now);
            write.map(|write| write.audited("opened", cause).concerning(space.cluster()))
        }
        None if is_new => Some(space.patch(json!({"metadata": {"annotations": {marks::INITIALIZING: null}}}))),
        None => {
            let notice = cluster_of(view, space).ok().and_then(Result::ok).and_then(Cluster::simulation_notice);
            let notice = notice.map(|notice| format!(". It is {notice}")).unwrap_or_default();
            space
                .say(&Verdict::ready(READY, "Ready", format!("its cluster holds all that it should{notice}")), view.now)
        }
        Some(lag) if lag.is_stalled && is_new && !is_open => {
            if view.now >= deadline {
                return Plan::of([space.delete().audited("undone", lag.message)]);
            }
            return plan.and(space.say(&lag.verdict(OPENING), view.now)).recheck_at(deadline);
        }
        Some(lag) => space.say(&lag.verdict(if is_open && !is_new { PENDING } else { OPENING }), view.now),
    };
    plan.and(write)
}

/// The write that records on a space whose it is and where it lives, unless that is recorded.
fn seat(view: &View, space: &Space, account: Option<&Account>) -> Result<Option<Write>, Lag> {
    let no_seat = |refusal: berth_model::seating::Refusal| Lag::stalled("NoSeat", refusal.to_string());
    let cluster = match (account, space.cluster()) {
        (None, Some(cluster)) => cluster,
        (None, None) => account::admit(view, &AccountSpec::default(), &[], space).map_err(no_seat)?,
        (Some(account), cluster) => match account.seat(space.key.name()) {
            Some(seat) => cluster.unwrap_or(seat.cluster.clone()),
            None => {
                account::admit(view, &account.spec, &account.status.detail.namespaces, space).map_err(no_seat)?;
                return Err(Lag::working("Placing", "its account is giving it a seat"));
            }
        },
    };
    let marks = [
        (marks::SPACE_CLUSTER, Some(cluster.to_string())),
        (marks::SPACE_ID, Some(space.reference().id)),
        (marks::ACCOUNT_UID, account.map(|account| account.meta.uid.clone())),
    ];
    let is_marked = marks.iter().all(|(mark, value)| space.meta.annotation(mark) == value.as_deref());
    let metadata =
        json!({"finalizers": space.finalizers_with(FINALIZER), "annotations": std::collections::BTreeMap::from(marks)});
    Ok((!is_marked || !space.meta.has_finalizer(FINALIZER)).then(|| space.patch(json!({"metadata": metadata}))))
}

/// The writes for all that a seated space should have, and the first thing that it lacks.
fn furnish(view: &View, space: &Space, account: Option<&Account>) -> Known<(Vec<Write>, Option<Lag>)> {
    let mut writes: Vec<Write> = bind(view, space, account)?.into_iter().collect();
    let binding = Lag::working("Binding", "its members' rights in the platform plane are being changed");
    let binding = (!writes.is_empty()).then(|| delivery::refused(view, &space.key).unwrap_or(binding));
    let is_open = space.status.detail.is_open;
    let cluster = match cluster_of(view, space)? {
        Ok(cluster) if is_open || cluster.meta.has_finalizer(marks::SPACES_FINALIZER) => cluster,
        Ok(cluster) if cluster.meta.is_deleting() => {
            return Ok((writes, Some(Lag::stalled("ClusterNotFound", format!("{} is being deleted", cluster.key)))));
        }
        Ok(cluster) => return Ok((writes, Some(Lag::underway(cluster)))),
        Err(lag) => return Ok((writes, Some(lag))),
    };
    let (write, mut lag) = send(view, space, cluster, &frame::wanted(space, account, cluster))?;
    writes.extend(write);
    if lag.is_none() && !is_open {
        lag = quota::lag(view, space.account(), cluster, space.key.name())?;
    }
    let mut lags = Vec::new();
    if let Some(account) = account.filter(|_| lag.is_none() || is_open) {
        let instances;
        (instances, lags) = mandatory::keep(view, space, account)?;
        writes.extend(instances);
    }
    let away = (!cluster.takes_deliveries()).then(|| Lag::unreachable(cluster));
    Ok((writes, Lag::worst(lag.into_iter().chain(lags).chain(binding).chain(away))))
}

/// What has lost its owner is kept. Only the rights in it go.
fn lock(view: &View, space: &Space, lag: &Lag) -> Known<Steps> {
    let mut plan = Plan::of(bind(view, space, None)?);
    if let Ok(cluster) = cluster_of(view, space)?
        && let Some(sent) = view.follow::<DeliverySpec>(frame::key(space, &cluster.key))?
    {
        plan = plan.and(send(view, space, cluster, &frame::locked(space, cluster, sent))?.0);
    }
    Ok(plan.and(space.say(&lag.verdict(ORPHANED), view.now)))
}
