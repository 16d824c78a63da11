//! Compares a target's grants with the plane's.
//!
//! A claim cannot stop a paused worker's last write, and a restored plane forgets grants. So the owner looks for marked
//! objects whose Access is gone, and for grants whose objects are.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use berth_kube::{Api, Resource};
use berth_model::{Key, Kind, Op, Verdict, Write, kinds::*};
use chrono::Utc;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    USE_NAMESPACE, marked,
    objects::{self, ACCESS_MARK, ACCESS_NAME, ACCOUNTS_NAMESPACE, CLUSTER_MARK, Place, REVOCATION_ORDER},
    use_mark,
};
use crate::{Worker, plan::Term, target::Target};

const SWEEP_EVERY: Duration = Duration::from_secs(60);

impl Worker {
    /// Sweeps the target if that is due. Returns whether a warm cluster has been used.
    pub(crate) async fn inspect(&self, cluster: &Cluster, target: &Target, api: &Api) -> anyhow::Result<bool> {
        let is_due = target.memory().swept.is_none_or(|swept| swept.elapsed() > SWEEP_EVERY);
        if is_due {
            target.memory().swept = Some(Instant::now());
            // In advance, so that the first grant has less to do.
            if cluster.is_warm() && !cluster.status.is_ready() {
                marked::make_namespace(api, ACCOUNTS_NAMESPACE).await?;
            }
            self.sweep(cluster, target, api).await.inspect_err(|_| target.memory().swept = None)?;
        }
        Ok(cluster.is_warm()
            && api.get(&Resource::CONFIG_MAPS.object(USE_NAMESPACE, &use_mark(&target.identity))).await?.is_some())
    }

    async fn sweep(&self, cluster: &Cluster, target: &Target, api: &Api) -> anyhow::Result<()> {
        // Read before the target, so that whatever these say was issued must be in the lists.
        let accesses: Vec<Arc<Access>> =
            self.controller.read(|view| view.find(Term::On(cluster.meta.uid.clone())).cloned().collect());
        let found = marked::find(api, &REVOCATION_ORDER.concat(), CLUSTER_MARK, &target.identity).await?;
        for (place, object) in &found {
            let (uid, name) =
                (&object["metadata"]["labels"][ACCESS_MARK], &object["metadata"]["annotations"][ACCESS_NAME]);
            let key = Key::platform(Kind::Access, cluster.key.namespace(), name.as_str().unwrap_or_default());
            let (Ok(key), false) = (key, accesses.iter().any(|access| *uid == access.meta.uid)) else { continue };
            let gone = Write::new(&key, Op::ConfirmGone(uid.as_str().map(Into::into)))
                .audited("swept", format!("{} in {} has no Access", place.name, cluster.key));
            if self.controller.write([gone]).await.is_ok() {
                marked::remove(api, place, object).await?;
            }
        }
        let homes = marked::find(api, &[Resource::NAMESPACES], CLUSTER_MARK, &target.identity).await?;
        let found: BTreeMap<Place, Value> = found.into_iter().chain(homes).collect();
        for access in accesses.iter().filter(|access| access.is_observed() && access.status.is_ready()) {
            let account = found.get(&objects::account(access)).and_then(|account| account["metadata"]["uid"].as_str());
            if account != access.status.detail.account_uid.as_deref()
                || !objects::render(access, &target.identity).keys().all(|place| found.contains_key(place))
            {
                let verdict = Verdict::working(
                    phase::PENDING,
                    "Repairing",
                    "its objects were removed from the cluster, and are being made again",
                );
                if self.controller.write(access.say(&verdict, Utc::now())).await.is_err() {
                    target.memory().swept = None;
                }
            }
        }
        Ok(())
    }
}
