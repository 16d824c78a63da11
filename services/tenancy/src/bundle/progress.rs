//! Whether a Bundle's current revision is applied and healthy on one cluster.

use berth_model::{Known, Reason, kinds::*};

use super::dependencies;
use crate::{blocker::Blocker, index::View};

pub(super) struct ClusterProgress<'a> {
    pub cluster: &'a Cluster,
    /// The Bundle's Delivery to the cluster, which may be of an earlier revision.
    pub delivery: Option<&'a Delivery>,
    /// Why the current revision is not applied; `None` if it is.
    pub unapplied: Option<Blocker>,
    /// Why the current revision is not applied, or its objects are not healthy; `None` if they are healthy.
    pub unhealthy: Option<Blocker>,
}

impl<'a> ClusterProgress<'a> {
    pub fn of(view: &View<'a>, bundle: &Bundle, cluster: &'a Cluster) -> Known<Self> {
        let delivery = view.follow::<DeliverySpec>(bundle.delivery_key(&cluster.key))?.map(|delivery| &**delivery);
        let unapplied = match delivery.filter(|delivery| delivery.spec.revision == bundle.revision()) {
            Some(delivery) => Blocker::of(cluster, delivery),
            None => dependencies::blocker(view, bundle, cluster)?
                .or(Blocker::write_refused(view, &bundle.key))
                .or(Some(Blocker::in_progress(cluster))),
        };
        let asleep =
            || Blocker::reconciling(Reason::Idle, format!("{} sleeps, and gets it when it wakes", cluster.key));
        let unapplied =
            unapplied.map(|blocker| if cluster.is_asleep() && !blocker.is_stalled { asleep() } else { blocker });
        let unhealthy = unapplied.clone().or_else(|| match delivery?.status.condition(Delivery::HEALTHY) {
            _ if !cluster.takes_deliveries() => Some(Blocker::unreachable(cluster)),
            Some(health) if health.status == "True" => None,
            Some(health) if *health.reason == *Reason::Unhealthy.as_str() => {
                Some(Blocker::stalled(Reason::Unhealthy, &health.message).about(&cluster.key))
            }
            health => Some(
                Blocker::reconciling(
                    Reason::Progressing,
                    health.map_or("its worker has not reported on its health", |health| &health.message),
                )
                .about(&cluster.key),
            ),
        });
        Ok(Self { cluster, delivery, unapplied, unhealthy })
    }

    /// Why this cluster blocks the later stages of a roll-out; `None` if it does not. A sleeping cluster blocks them
    /// only if it is stalled.
    pub fn rollout_blocker(&self) -> Option<Blocker> {
        self.unhealthy.clone().filter(|blocker| blocker.is_stalled || !self.cluster.is_asleep())
    }
}
