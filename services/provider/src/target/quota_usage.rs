//! Tracks the ResourceQuotas in one target: when their use last rose, and which objects they have refused.
//!
//! The refusals tell the tenancy service which space needs more quota. Kubernetes records them only as the text of a
//! controller's `FailedCreate` Events.

use std::collections::{BTreeMap, HashMap};

use berth_model::{Amounts, Key, Time, parse_amounts};
use chrono::TimeDelta;
use k8s_openapi::{
    api::core::v1::{Event, ObjectReference, ResourceQuota},
    apimachinery::pkg::api::resource::Quantity,
};
use tokio::time::Instant;

/// How long a refusal is remembered. A controller retries after at most 1000 s, so one that still needs more quota has
/// been refused again by then.
const REFUSAL_LIFE: TimeDelta = TimeDelta::minutes(20);
const MAX_REFUSALS: usize = 16;

/// The usage of each ResourceQuota, keyed by its namespace and name.
#[derive(Default)]
pub(crate) struct QuotaUsages(HashMap<(String, String), QuotaUsage>);

#[derive(Default)]
pub(crate) struct QuotaUsage {
    /// The Delivery that the ResourceQuota belongs to.
    pub delivery: Option<Key>,
    used: Amounts,
    pub last_rise: Option<Instant>,
    /// The latest refusal of each controller, keyed by the uid of its object, such as a ReplicaSet.
    refusals: BTreeMap<String, Refusal>,
}

/// What a `FailedCreate` event says.
#[derive(Clone)]
pub(crate) struct Refusal {
    /// The object, such as a ReplicaSet, whose controller was refused.
    pub controller_ref: ObjectReference,
    pub requested: Amounts,
    used: Amounts,
    until: Time,
}

/// A ResourceQuota's amounts as exact numbers; empty if one does not parse.
pub(crate) fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    serde_json::to_value(quantities).and_then(serde_json::from_value).unwrap_or_default()
}

fn text(field: &Option<String>) -> String {
    field.clone().unwrap_or_default()
}

/// Parses the ResourceQuota admission plugin's message: the quota's name, what was requested, and what was in use.
fn parse(message: &str) -> Option<(&str, Amounts, Amounts)> {
    let (name, rest) = message.split_once("exceeded quota: ")?.1.split_once(", requested: ")?;
    let (requested, rest) = rest.split_once(", used: ")?;
    Some((name, parse_amounts(requested).ok()?, parse_amounts(rest.split_once(", limited: ")?.0).ok()?))
}

impl QuotaUsages {
    /// Records a ResourceQuota's present use.
    pub fn observe_quota(&mut self, quota: &ResourceQuota) -> &mut QuotaUsage {
        let usage = self.0.entry((text(&quota.metadata.namespace), text(&quota.metadata.name))).or_default();
        let used = amounts(quota.status.as_ref().and_then(|status| status.used.as_ref()));
        if used.iter().any(|(resource, used)| *used > usage.used.get(resource).copied().unwrap_or_default()) {
            usage.last_rise = Some(Instant::now());
        }
        usage.used = used;
        usage
    }

    /// Records a refusal, if the Event is one. Returns the Delivery of the ResourceQuota that has refused.
    pub fn observe_event(&mut self, event: &Event, now: Time) -> Option<Key> {
        let (name, requested, used) = parse(event.message.as_ref()?)?;
        let precise =
            event.series.as_ref().and_then(|series| series.last_observed_time.as_ref()).or(event.event_time.as_ref());
        let time = event.last_timestamp.as_ref().map(|time| time.0).or(precise.map(|time| time.0));
        let time =
            time.and_then(|time| Time::from_timestamp_micros(time.as_microsecond())).map_or(now, |time| time.min(now));
        self.0
            .retain(|_, usage| usage.delivery.is_some() || usage.refusals.values().any(|refusal| refusal.until > now));
        let usage = self.0.entry((text(&event.metadata.namespace), name.into())).or_default();
        let controller_ref = event.involved_object.clone();
        usage
            .refusals
            .insert(text(&controller_ref.uid), Refusal { controller_ref, requested, used, until: time + REFUSAL_LIFE });
        if usage.refusals.len() > MAX_REFUSALS {
            let oldest = usage.refusals.iter().min_by_key(|(_, refusal)| refusal.until).map(|(uid, _)| uid.clone());
            usage.refusals.remove(&oldest?);
        }
        usage.delivery.clone()
    }

    pub fn forget(&mut self, delivery: &Key) {
        self.0.retain(|_, usage| usage.delivery.as_ref() != Some(delivery));
    }
}

impl QuotaUsage {
    /// Drops the outdated refusals, and returns the rest. A refusal is outdated once it has expired, or the quota's use
    /// has risen since. In the second case, its controller has either created its object or will be refused again, with
    /// a new Event.
    pub fn refusals(&mut self, now: Time) -> Vec<Refusal> {
        let has_risen =
            |refusal: &Refusal| refusal.used.iter().any(|(resource, then)| self.used.get(resource) > Some(then));
        self.refusals.retain(|_, refusal| refusal.until > now && !has_risen(refusal));
        self.refusals.values().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_stands_until_use_rises_or_it_is_old() {
        let quota = |cpu: &str| -> ResourceQuota {
            let metadata = json!({"namespace": "a", "name": "berth-q"});
            serde_json::from_value(json!({"metadata": metadata, "status": {"used": {"limits.cpu": cpu}}})).unwrap()
        };
        let message = r#"Error creating: pods "x" is forbidden: exceeded quota: berth-q, requested: limits.cpu=30,pods=1, used: limits.cpu=500m,pods=1, limited: limits.cpu=20,pods=1"#;
        let event = json!({"metadata": {"namespace": "a"}, "message": message, "involvedObject": {"uid": "u"}});
        let event: Event = serde_json::from_value(event).unwrap();
        let (mut quotas, now) = (QuotaUsages::default(), Time::UNIX_EPOCH);
        quotas.observe_event(&event, now);
        assert_eq!(
            quotas.observe_quota(&quota("500m")).refusals(now)[0].requested,
            parse_amounts("limits.cpu=30,pods=1").unwrap()
        );
        assert!(quotas.observe_quota(&quota("500m")).refusals(now + REFUSAL_LIFE).is_empty());
        quotas.observe_event(&event, now);
        assert!(quotas.observe_quota(&quota("30500m")).refusals(now).is_empty());
    }
}
