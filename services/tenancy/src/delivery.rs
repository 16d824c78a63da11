//! Making, changing and ending Deliveries, and saying how far one has come.

use berth_model::{Key, Known, Object, Op, Plan, Spec, Verdict, Write, kinds::*, marks, names};
use serde_json::{Map, Value, json};

use crate::{FINALIZER, Steps, Term, View};

/// Why a cluster does not hold what it should.
#[derive(Clone)]
pub(crate) struct Lag {
    /// Whether someone has to act.
    pub is_stalled: bool,
    pub reason: String,
    pub message: String,
}

impl Lag {
    pub fn working(reason: &str, message: impl Into<String>) -> Self {
        Self { is_stalled: false, reason: reason.into(), message: message.into() }
    }

    pub fn stalled(reason: &str, message: impl Into<String>) -> Self {
        Self { is_stalled: true, ..Self::working(reason, message) }
    }

    pub fn unreachable(cluster: &Cluster) -> Self {
        let cause = Some(cluster.status.message()).filter(|cause| !cause.is_empty()).unwrap_or("it has no worker yet");
        Self::working("ClusterNotReady", format!("pending until {} is ready: {cause}", cluster.key))
    }

    /// How a Delivery lags behind its own spec, if it does.
    pub fn of(cluster: &Cluster, delivery: &Delivery) -> Option<Self> {
        let status = &delivery.status;
        match delivery {
            _ if delivery.is_applied() => None,
            _ if !cluster.takes_deliveries() => Some(Self::unreachable(cluster)),
            _ if delivery.is_refused() => {
                Some(Self::stalled(status.reason(), format!("{}: {}", cluster.key, status.message())))
            }
            _ if delivery.meta.is_deleting() => {
                Some(Self::working("Removing", format!("waiting until {} has removed its objects", cluster.key)))
            }
            _ if delivery.is_observed() && status.reason() == DELIVERY_WAITING => {
                Some(Self::working(DELIVERY_WAITING, format!("{}: {}", cluster.key, status.message())))
            }
            _ => Some(Self::underway(cluster)),
        }
    }

    pub fn underway(cluster: &Cluster) -> Self {
        if cluster.takes_deliveries() {
            Self::working("Delivering", format!("on its way to {}", cluster.key))
        } else {
            Self::unreachable(cluster)
        }
    }

    /// The one to report among several: a stalled one, or else the first.
    pub fn worst(lags: impl IntoIterator<Item = Self>) -> Option<Self> {
        lags.into_iter().min_by_key(|lag| !lag.is_stalled)
    }

    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub fn verdict(&self, phase: &'static str) -> Verdict {
        if self.is_stalled {
            Verdict::stalled(phase, &self.reason, &self.message)
        } else {
            Verdict::working(phase, &self.reason, &self.message)
        }
    }
}

/// A Delivery of these objects, whose owner is its source.
pub(crate) fn draft(cluster: &Cluster, source: &Key, objects: impl IntoIterator<Item = Value>) -> DeliverySpec {
    let objects: Vec<Map<String, Value>> =
        objects.into_iter().filter_map(|object| serde_json::from_value(object).ok()).collect();
    DeliverySpec {
        cluster: cluster.key.name().into(),
        cluster_uid: cluster.meta.uid.clone(),
        source: source.into(),
        owner: names::long_hash(&[source.kind().name(), source.namespace(), source.name()]),
        revision: names::digest(&json!(objects).to_string()),
        objects,
        ..DeliverySpec::default()
    }
}

/// The write that makes a Delivery as wanted, if one is due. The revision stands for the objects, which a plane may
/// store in another form.
pub(crate) fn write(key: &Key, old: Option<&Delivery>, spec: &DeliverySpec) -> Option<Write> {
    let head = |spec: &DeliverySpec| DeliverySpec { objects: vec![], ..spec.clone() };
    let write = match old {
        None => Write::create(key, json!({"metadata": {"finalizers": [marks::DELIVERY_FINALIZER]}, "spec": spec})),
        Some(old) if old.meta.is_deleting() || old.spec.cluster_uid != spec.cluster_uid => return None,
        Some(old) if head(&old.spec) == head(spec) => return None,
        Some(old) => old.patch(json!({"spec": spec})),
    };
    Some(write.on_behalf_of(spec.source.key()))
}

/// Like [`write`], and also says why the cluster does not hold the objects yet.
pub(crate) fn send(
    view: &View,
    cluster: &Cluster,
    key: &Key,
    spec: &DeliverySpec,
) -> Known<(Option<Write>, Option<Lag>)> {
    let old = view.get::<DeliverySpec>(key)?;
    let write = write(key, old.map(|old| &**old), spec);
    let lag = match old.filter(|old| write.is_none() && old.spec.cluster_uid == cluster.meta.uid) {
        Some(old) => Lag::of(cluster, old),
        None => Some(spec.source.key().and_then(|source| refused(view, &source)).unwrap_or(Lag::underway(cluster))),
    };
    Ok((write, lag))
}

/// Why the platform plane refuses what is written for an object, if it does.
pub(crate) fn refused(view: &View, source: &Key) -> Option<Lag> {
    Some(Lag::stalled("WriteRefused", format!("the platform plane refuses a write for it: {}", view.refusal(source)?)))
}

/// Deletes a Delivery, unless that is under way.
pub(crate) fn withdraw(delivery: &Delivery) -> Option<Write> {
    (!delivery.meta.is_deleting()).then(|| delivery.delete())
}

/// Ends a deleted object: its Deliveries go first, and its finalizer only when their clusters have confirmed that.
pub(crate) fn close<'a, S: Spec>(
    view: &View<'a>,
    object: &Object<S>,
    deliveries: impl IntoIterator<Item = &'a Key>,
) -> Known<Steps> {
    let (mut plan, mut lags) = (Plan::idle(), Vec::new());
    for key in deliveries {
        let Some(delivery) = view.get::<DeliverySpec>(key)? else { continue };
        plan = plan.and(withdraw(delivery));
        let lag = view.follow::<ClusterSpec>(delivery.cluster_key())?.and_then(|cluster| Lag::of(cluster, delivery));
        lags.push(lag.unwrap_or(Lag::working("Removing", format!("waiting until {key} is gone"))));
    }
    Ok(match Lag::worst(lags) {
        _ if !plan.is_idle() => plan,
        None => Plan::of(object.remove_finalizer(FINALIZER)),
        Some(lag) => Plan::of(object.say(&lag.verdict("Terminating"), view.now)),
    })
}

/// Like [`close`], for all that was made for the object.
pub(crate) fn close_all<S: Spec>(view: &View, object: &Object<S>) -> Known<Steps> {
    close(view, object, view.keys(Term::MadeFor(object.key.clone())))
}

/// Lets a Delivery go once a live read shows its Cluster gone, since no worker will come.
pub(crate) fn plan(view: &View, key: &Key) -> Known<Steps> {
    let Some(delivery) = view.get::<DeliverySpec>(key)? else { return Ok(Plan::idle()) };
    let (cluster, uid) = (delivery.cluster_key(), &delivery.spec.cluster_uid);
    let known = cluster.as_ref().map(|cluster| view.spec_of::<ClusterSpec>(cluster)).transpose()?.flatten();
    if known.is_some_and(|cluster| cluster.meta.uid == *uid) {
        return Ok(Plan::idle());
    }
    let Some(next) = withdraw(delivery).or_else(|| delivery.remove_finalizer(marks::DELIVERY_FINALIZER)) else {
        return Ok(Plan::idle());
    };
    let gone = cluster.map(|cluster| Write::new(&cluster, Op::ConfirmGone(Some(uid.clone()))));
    Ok(Plan::of(gone.into_iter().chain([next])))
}
