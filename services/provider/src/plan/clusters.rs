//! Decides whether this worker reconciles a Cluster, takes it over, or forgets it.

use berth_model::{Key, Known, Plan, kinds::*};

use super::{
    deliveries,
    index::View,
    job::{Job, Offer},
    provider::Provider,
    sleep,
};

impl Provider {
    pub(super) fn plan_cluster(&self, view: &View, key: &Key) -> Known<Plan<Job>> {
        let forget = || Plan::job(Job::Forget(key.clone()));
        let Some(cluster) = view.get::<ClusterSpec>(key)? else { return Ok(forget()) };
        let Some(profile) =
            view.follow::<ClusterProfileSpec>(cluster.spec.profile_key())?.filter(|profile| self.serves(profile))
        else {
            return Ok(forget());
        };
        if !self.owns(cluster) {
            return Ok(forget().and(self.inherit(view, cluster)));
        }
        if cluster.meta.is_ignored() {
            return Ok(Plan::idle());
        }
        let config = view.follow(profile.config_key())?;
        Ok(match cluster.acknowledge_reconcile() {
            // Someone has set the annotation that asks for a reconcile. Remove it, and drop the worker's cached state
            // of the cluster, so that the next reconcile starts from what the plane holds, such as an imported
            // cluster's new kubeconfig.
            Some(answer) => forget().and([answer]),
            None => {
                let awaited = deliveries::awaited_bundle(view, cluster)?;
                Plan::job(Job::Reconcile(
                    cluster.clone(),
                    Offer {
                        profile: profile.clone(),
                        config: config.cloned(),
                        awaited,
                        demand: sleep::demand(view, cluster),
                    },
                ))
            }
        })
    }
}
