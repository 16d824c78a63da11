//! Compares the grants in a target with the Accesses in the plane, once a minute.
//!
//! Objects whose Access no longer exists are deleted. They can arise in two ways: a worker that was paused creates a
//! binding after another worker has taken over its cluster and revoked the grant, or the plane is restored from a
//! backup that is older than the Access.
//!
//! Conversely, an Access whose objects were deleted from the cluster is issued again.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use berth_kube::{Api, ObjectExt, Resource};
use berth_model::{Key, Kind, Op, Readiness, Reason, Write, kinds::*};
use chrono::Utc;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    objects::{
        self, ACCESS_NAME_ANNOTATION, ACCESS_UID_LABEL, ACCOUNTS_NAMESPACE, CLUSTER_LABEL, ObjectRef, REVOCATION_ORDER,
    },
    owned, used_marker,
};
use crate::{plan::Term, target::Target, worker::Worker};

const SWEEP_EVERY: Duration = Duration::from_secs(60);

impl Worker {
    /// Compares the target's grants with the Accesses (a *sweep*), if that is due. Returns true if the cluster is in a
    /// warm pool although it has already served a request, in which case it must not be handed out.
    pub(crate) async fn sweep_if_due(&self, cluster: &Cluster, target: &Target, api: &Api) -> anyhow::Result<bool> {
        let is_due = target.memory().swept.is_none_or(|swept| swept.elapsed() > SWEEP_EVERY);
        if is_due {
            target.memory().swept = Some(Instant::now());
            // Create the namespace while the cluster waits in its pool, so that its first grant is faster.
            if cluster.is_warm() && !cluster.status.is_ready() {
                owned::ensure_namespace(api, ACCOUNTS_NAMESPACE).await?;
            }
            self.sweep(cluster, target, api).await.inspect_err(|_| target.memory().swept = None)?;
        }
        if is_due && cluster.has_been_ready() || cluster.namespace_decisions().next().is_some() {
            // Only log a failure. The cluster is still usable, and returning the error would mark it as not ready.
            if let Err(error) = self.report_stray_namespaces(cluster, target, api).await {
                tracing::warn!("cannot deal with the stray namespaces of {}: {error:#}", cluster.key);
            }
        }
        Ok(cluster.is_warm() && used_marker::read(api, &target.identity).await?.is_some())
    }

    async fn sweep(&self, cluster: &Cluster, target: &Target, api: &Api) -> anyhow::Result<()> {
        // Read the Accesses before listing the target's objects. In the other order, an Access that was issued in
        // between would seem to have lost its objects.
        let accesses: Vec<Arc<Access>> =
            self.controller.read(|view| view.find(Term::AccessesTo(cluster.meta.uid.clone())).cloned().collect());
        let found = owned::find(api, &REVOCATION_ORDER.concat(), CLUSTER_LABEL, &target.identity).await?;
        for (object_ref, object) in &found {
            let (uid, name) = (object.label(ACCESS_UID_LABEL), object.annotation(ACCESS_NAME_ANNOTATION));
            let key = Key::platform(Kind::Access, cluster.key.namespace(), name.unwrap_or_default());
            let (Ok(key), false) = (key, accesses.iter().any(|access| uid == Some(&access.meta.uid))) else { continue };
            // The cache may lack an Access that was just created. Remove nothing until a live read shows that the
            // Access is gone.
            let confirm_gone = Write::new(&key, Op::ConfirmGone(uid.map(Into::into)))
                .audited("swept", format!("{} in {} has no Access", object_ref.name, cluster.key));
            if self.controller.write([confirm_gone]).await.is_ok() {
                owned::remove(api, object_ref, object).await?;
            }
        }
        let tenant_namespaces = owned::find(api, &[Resource::NAMESPACES], CLUSTER_LABEL, &target.identity).await?;
        let found: BTreeMap<ObjectRef, Value> = found.into_iter().chain(tenant_namespaces).collect();
        for access in accesses.iter().filter(|access| access.is_observed() && access.status.is_ready()) {
            let account = found.get(&objects::service_account(access)).and_then(Value::uid);
            if account != access.status.detail.account_uid.as_deref()
                || !objects::render(access, &target.identity).keys().all(|object_ref| found.contains_key(object_ref))
            {
                let status = Readiness::reconciling(
                    phase::PENDING,
                    Reason::Repairing,
                    "its objects were removed from the cluster, and are being made again",
                );
                if self.controller.write(access.set_conditions(&status, Utc::now())).await.is_err() {
                    target.memory().swept = None;
                }
            }
        }
        Ok(())
    }
}
