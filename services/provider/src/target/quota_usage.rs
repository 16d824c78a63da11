//! What a worker has seen of the ResourceQuotas in one target: when their use last rose, and what they have refused.

use std::collections::{BTreeMap, HashMap};

use berth_model::{Amounts, Key, Time, parse_amounts};
use chrono::TimeDelta;
use serde_json::Value;
use tokio::time::Instant;

/// A controller that is refused tries again after at most 1000 s.
const REFUSAL_LIFE: TimeDelta = TimeDelta::minutes(20);
const MOST_REFUSALS: usize = 16;

/// By the ResourceQuota's namespace and name.
#[derive(Default)]
pub(super) struct Meters(HashMap<(String, String), Meter>);

#[derive(Default)]
pub(super) struct Meter {
    pub delivery: Option<Key>,
    used: Amounts,
    pub risen: Option<Instant>,
    /// By the uid of the object that wanted to make another.
    refusals: BTreeMap<String, Refusal>,
}

/// What a `FailedCreate` event says.
#[derive(Clone)]
pub(super) struct Refusal {
    /// The event's `involvedObject`.
    pub maker: Value,
    pub requested: Amounts,
    used: Amounts,
    until: Time,
}

pub(super) fn amounts(value: &Value) -> Amounts {
    serde_json::from_value(value.clone()).unwrap_or_default()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// The quota's name, what was requested and what was used, from the admission plugin's words.
fn parse(message: &str) -> Option<(&str, Amounts, Amounts)> {
    let (name, rest) = message.split_once("exceeded quota: ")?.1.split_once(", requested: ")?;
    let (requested, rest) = rest.split_once(", used: ")?;
    Some((name, parse_amounts(requested).ok()?, parse_amounts(rest.split_once(", limited: ")?.0).ok()?))
}

impl Meters {
    /// Takes in a ResourceQuota as it is now.
    pub fn read(&mut self, quota: &Value) -> &mut Meter {
        let meter =
            self.0.entry((text(&quota["metadata"]["namespace"]), text(&quota["metadata"]["name"]))).or_default();
        let used = amounts(&quota["status"]["used"]);
        if used.iter().any(|(resource, used)| *used > meter.used.get(resource).copied().unwrap_or_default()) {
            meter.risen = Some(Instant::now());
        }
        meter.used = used;
        meter
    }

    /// Takes in an event, and returns the Delivery whose quota it names.
    pub fn hear_refusal(&mut self, event: &Value, now: Time) -> Option<Key> {
        let (name, requested, used) = parse(event["message"].as_str()?)?;
        let times = [&event["lastTimestamp"], &event["series"]["lastObservedTime"], &event["eventTime"]];
        let time = times.into_iter().find_map(|time| time.as_str()?.parse::<Time>().ok()).unwrap_or(now).min(now);
        self.0
            .retain(|_, meter| meter.delivery.is_some() || meter.refusals.values().any(|refusal| refusal.until > now));
        let meter = self.0.entry((text(&event["metadata"]["namespace"]), name.into())).or_default();
        let maker = event["involvedObject"].clone();
        meter.refusals.insert(text(&maker["uid"]), Refusal { maker, requested, used, until: time + REFUSAL_LIFE });
        if meter.refusals.len() > MOST_REFUSALS {
            let oldest = meter.refusals.iter().min_by_key(|(_, refusal)| refusal.until).map(|(uid, _)| uid.clone());
            meter.refusals.remove(&oldest?);
        }
        meter.delivery.clone()
    }

    pub fn forget(&mut self, delivery: &Key) {
        self.0.retain(|_, meter| meter.delivery.as_ref() != Some(delivery));
    }
}

impl Meter {
    /// The refusals that still stand. Once use has risen past one, its maker has got through or will be refused anew.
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
        let quota = |cpu: &str| json!({"metadata": {"namespace": "a", "name": "berth-q"}, "status": {"used": {"limits.cpu": cpu}}});
        let message = r#"Error creating: pods "x" is forbidden: exceeded quota: berth-q, requested: limits.cpu=30,pods=1, used: limits.cpu=500m,pods=1, limited: limits.cpu=20,pods=1"#;
        let event = json!({"metadata": {"namespace": "a"}, "message": message, "involvedObject": {"uid": "u"}});
        let (mut meters, now) = (Meters::default(), Time::UNIX_EPOCH);
        meters.hear_refusal(&event, now);
        assert_eq!(
            meters.read(&quota("500m")).refusals(now)[0].requested,
            parse_amounts("limits.cpu=30,pods=1").unwrap()
        );
        assert!(meters.read(&quota("500m")).refusals(now + REFUSAL_LIFE).is_empty());
        meters.hear_refusal(&event, now);
        assert!(meters.read(&quota("30500m")).refusals(now).is_empty());
    }
}
