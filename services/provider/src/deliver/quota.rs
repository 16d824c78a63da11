//! Changes the limits of a *share*, the part of an AccountQuota that one quota object in a cluster enforces, without
//! losing count of what is in use. Also reports the limits that the cluster enforces.

use std::time::Duration;

use berth_kube::{ObjectExt, Resource};
use berth_model::{Amounts, Kind, kinds::*};
use chrono::{TimeDelta, Utc};
use k8s_openapi::api::core::v1::{ObjectReference, ResourceQuota};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{error::PassError, item::Item, pass::Pass};
use crate::target::quota_usage::amounts;

/// How long an admitted object may take to reach the quota controller's cache.
const SETTLE_TIME: Duration = Duration::from_millis(500);
/// How often to check whether the controllers that were refused still need quota.
pub(super) const RECHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Whether the live quota object holds a share with a higher serial number than `item` does. That happens to a worker
/// that was paused, and after a restore of the plane. Applying the older share could hand out quota that has moved
/// elsewhere.
pub(super) fn has_newer_share(item: &Item, live: &Value) -> bool {
    // A share's serial number is based on the time in milliseconds, so one far in the future was not written by Berth,
    // and is ignored. Otherwise anyone who can edit the annotation could block all later changes.
    let latest = (Utc::now() + TimeDelta::hours(1)).timestamp_millis();
    share_in(&item.body)
        .zip(share_in(live))
        .is_some_and(|((wanted, _), (current, _))| wanted < current && current < latest)
}

/// The status of a ResourceQuota or, in a child plane, of an AccountQuota.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct QuotaStatus {
    /// Berth's AccountQuota has this field, but kiosk's does not.
    observed_generation: Option<i64>,
    /// An AccountQuota's `hard` and `used`, in total for all its namespaces.
    total: Option<Usage>,
    /// A ResourceQuota's `hard` and `used`.
    #[serde(flatten)]
    own: Usage,
}

/// `replicas`, from a workload's spec or status.
#[derive(Deserialize)]
struct Scale {
    replicas: u64,
}

fn resource_quota(live: &Value) -> Result<ResourceQuota, PassError> {
    ResourceQuota::deserialize(live)
        .map_err(|error| PassError::Waiting(format!("the cluster's answer is not a ResourceQuota: {error}")))
}

impl Pass<'_> {
    /// Prepares a ResourceQuota for new limits, and returns the updated object.
    ///
    /// New limits make the quota controller recount from its cache. That misses objects which were admitted a moment
    /// ago, and they would stay uncounted. So this first stops admission, by lowering `status.hard` to what is in use,
    /// and then waits until use has not risen for [`SETTLE_TIME`].
    pub(super) async fn close_admission(&self, item: &Item, mut live: Value) -> Result<Value, PassError> {
        let ResourceQuota { metadata, spec, status } = resource_quota(&live)?;
        let (desired, status) = (share_in(&item.body).unwrap_or_default().1, status.unwrap_or_default());
        let [in_spec, enforced, used] =
            [spec.and_then(|spec| spec.hard), status.hard, status.used].map(|map| amounts(map.as_ref()));
        let closed = enforced.iter().map(|(name, hard)| (name.clone(), *hard.min(used.get(name).unwrap_or(hard))));
        // If the spec already has the desired limits, `status.hard` may still be lowered from a change that was
        // cancelled. Restore it, or the quota would go on refusing objects.
        let next: Amounts =
            if desired == in_spec && enforced.keys().eq(in_spec.keys()) { in_spec.clone() } else { closed.collect() };
        if next != enforced {
            let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "status": {"hard": next}});
            live = self.api.merge(&item.path().join("status"), &patch).await?;
        }
        let last_rise = self.apply_cache().state().quotas.observe_quota(&resource_quota(&live)?).last_rise;
        match last_rise.filter(|_| desired != in_spec).and_then(|rise| SETTLE_TIME.checked_sub(rise.elapsed())) {
            Some(left) => Err(PassError::RetryAfter(left)),
            None => Ok(live),
        }
    }

    /// The limits that the cluster enforces and their usage, for the Delivery's status; `None` if the object is not a
    /// quota share. It waits until the object's status has caught up with its spec, because the tenancy service relies
    /// on this report when it gives quota to other spaces.
    pub(super) async fn quota_report(&self, item: &Item, live: &Value) -> Result<Option<QuotaReport>, PassError> {
        let is_share = self.delivery.spec.source.kind == Kind::AccountQuota.name();
        let Some((serial, hard)) = share_in(live).filter(|_| is_share) else { return Ok(None) };
        let QuotaStatus { observed_generation, total, own } = live.status_as().unwrap_or_default();
        let mut usage = total.unwrap_or(own);
        if usage.hard != hard || observed_generation.is_some_and(|observed| Some(observed) != live.generation()) {
            return Err(PassError::Waiting(
                "the cluster has not taken its share in. Does its quota controller run?".into(),
            ));
        }
        if item.resource == Resource::QUOTAS {
            usage.wanted = self.quota_needed(&resource_quota(live)?).await;
        }
        Ok(Some(QuotaReport { serial, status: usage }))
    }

    /// For each resource, the largest amount that a controller was refused for lack of quota, and still needs.
    async fn quota_needed(&self, quota: &ResourceQuota) -> Amounts {
        let refusals = {
            let mut state = self.apply_cache().state();
            let usage = state.quotas.observe_quota(quota);
            usage.delivery = Some(self.delivery.key.clone());
            usage.refusals(Utc::now())
        };
        let mut needed = Amounts::new();
        for refusal in refusals {
            if self.still_needs_quota(quota, refusal.controller_ref).await == Some(true) {
                for (resource, amount) in refusal.requested {
                    needed.entry(resource).and_modify(|most| *most = amount.max(*most)).or_insert(amount);
                }
            }
        }
        needed
    }

    /// Whether the object whose controller has exceeded the quota, such as a ReplicaSet, still exists and lacks
    /// replicas.
    ///
    /// It is `None` if the object cannot be read. That is not an error: the reference comes from an Event, which a
    /// tenant can forge, and a forged Event must not fail the Delivery.
    async fn still_needs_quota(&self, quota: &ResourceQuota, refused: ObjectReference) -> Option<bool> {
        let resource =
            self.apply_cache().discovery.resource(&self.api, &refused.api_version?, &refused.kind?).await.ok()?;
        let object =
            self.api.get(&resource.object(quota.metadata.namespace.as_ref()?, &refused.name?)).await.ok()??;
        let [desired, present] =
            [object.spec_as(), object.status_as()].map(|part| part.ok().map(|part: Scale| part.replicas));
        Some(object.uid()? == refused.uid? && desired.is_none_or(|desired| present.unwrap_or(0) < desired))
    }
}
