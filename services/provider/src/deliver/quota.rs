//! A share of a quota in its cluster: changing it without losing count, and saying what is enforced.

use std::time::Duration;

use berth_kube::Resource;
use berth_model::{Amounts, kinds::*};
use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use super::{Hold, Pass, item::Item, meter::amounts};

/// How long an admitted object may take to reach the quota controller's cache.
const SETTLE: Duration = Duration::from_millis(500);
/// How often the makers of refused objects are looked for again.
pub(super) const RECHECK: Duration = Duration::from_secs(5);

/// Whether the cluster has a later share than this one, as it has for a worker that was paused, or a restored plane.
pub(super) fn is_overtaken(item: &Item, live: &Value) -> bool {
    // Serials follow the clock, so one from far ahead is not Berth's.
    let latest = (Utc::now() + TimeDelta::hours(1)).timestamp_millis();
    share_in(&item.body).zip(share_in(live)).is_some_and(|((wanted, _), (has, _))| wanted < has && has < latest)
}

impl Pass<'_> {
    /// Prepares a ResourceQuota for new limits, and returns it as it then is.
    ///
    /// New limits make the quota controller count again from its cache, which misses objects that were admitted a
    /// moment ago. They would then stay uncounted. So admission is closed first, until those have arrived.
    pub(super) async fn drain(&self, item: &Item, mut live: Value) -> Result<Value, Hold> {
        let [wanted, set, enforced, used] =
            [&item.body["spec"]["hard"], &live["spec"]["hard"], &live["status"]["hard"], &live["status"]["used"]]
                .map(amounts);
        let closed = enforced.iter().map(|(name, hard)| (name.clone(), *hard.min(used.get(name).unwrap_or(hard))));
        // A change that was called off leaves it closed.
        let next: Amounts =
            if wanted == set && enforced.keys().eq(set.keys()) { set.clone() } else { closed.collect() };
        if next != enforced {
            let version = &live["metadata"]["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": version}, "status": {"hard": next}});
            live = self.api.merge(&item.path().join("status"), &patch).await?;
        }
        let risen = self.depot().stock().meters.read(&live).risen.filter(|_| wanted != set);
        match risen.and_then(|risen| SETTLE.checked_sub(risen.elapsed())) {
            Some(left) => Err(Hold::Soon(left)),
            None => Ok(live),
        }
    }

    /// What the cluster enforces, once that is what the object says.
    pub(super) async fn measure(&self, item: &Item, live: &Value) -> Result<Option<QuotaReport>, Hold> {
        let is_share = self.delivery.spec.source.kind == berth_model::Kind::AccountQuota.name();
        let Some((serial, hard)) = share_in(live).filter(|_| is_share) else { return Ok(None) };
        let (status, generation) = (&live["status"], &live["metadata"]["generation"]);
        // A child plane's AccountQuota has its sums under `total`. kiosk's has no observedGeneration.
        let mut usage: Usage =
            serde_json::from_value(status.get("total").unwrap_or(status).clone()).unwrap_or_default();
        if usage.hard != hard || status.get("observedGeneration").is_some_and(|observed| observed != generation) {
            return Err(Hold::Waiting("the cluster has not taken its share in. Does its quota controller run?".into()));
        }
        if item.resource == Resource::QUOTAS {
            usage.wanted = self.wanted(live).await?;
        }
        Ok(Some(QuotaReport { serial, status: usage }))
    }

    /// The largest room that a controller still needs.
    async fn wanted(&self, quota: &Value) -> Result<Amounts, Hold> {
        let refusals = {
            let mut stock = self.depot().stock();
            let meter = stock.meters.read(quota);
            meter.delivery = Some(self.delivery.key.clone());
            meter.refusals(Utc::now())
        };
        let mut wanted = Amounts::new();
        for refusal in refusals {
            let text = |field| refusal.maker[field].as_str().unwrap_or_default();
            let Ok(resource) = self.depot().discovery.resource(&self.api, text("apiVersion"), text("kind")).await
            else {
                continue;
            };
            let path = resource.object(quota["metadata"]["namespace"].as_str().unwrap_or_default(), text("name"));
            // Events are the tenant's to write, so one that names nothing readable is no fault of the quota's.
            let maker = self.api.get(&path).await.ok().flatten().unwrap_or_default();
            let has_all = maker["spec"]["replicas"]
                .as_u64()
                .is_some_and(|all| maker["status"]["replicas"].as_u64().unwrap_or(0) >= all);
            if maker["metadata"]["uid"] == text("uid") && !has_all {
                for (resource, room) in refusal.requested {
                    wanted.entry(resource).and_modify(|most| *most = room.max(*most)).or_insert(room);
                }
            }
        }
        Ok(wanted)
    }
}
