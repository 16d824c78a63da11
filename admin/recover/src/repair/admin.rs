//! What all repairs share: finding an object, changing it safely, and writing the audit log.

use std::path::PathBuf;

use anyhow::{Context as _, bail, ensure};
use berth_bus::{Bus, audit::with_new_id, subjects};
use berth_install::{StateFolder, compose::bus::read_context};
use berth_kube::{Api, ObjectExt, Path, Resource};
use berth_model::{
    Audit, DnsLabel, Key, Kind, Object, Spec,
    audit::{Entry, Record},
    kinds::{ClusterSpec, Ref, StrayNamespace, Tenant},
    well_known,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::object_name::ObjectName;
use crate::objects;

/// How often a patch is retried when another writer has changed the object first.
const RETRIES: u32 = 20;

/// The options that all repair commands share.
#[derive(Default)]
pub struct AdminOptions {
    /// Where objects are looked for; all namespaces if absent.
    pub namespace: Option<DnsLabel>,
    /// The admin's reason for the repair, which is written to the audit log.
    pub reason: Option<String>,
    /// The platform plane's admin kubeconfig; the state folder's if absent.
    pub kubeconfig: Option<PathBuf>,
    /// The admin's bus context; the state folder's if absent.
    pub bus: Option<PathBuf>,
}

/// An admin's connection to an installation.
pub struct Admin<'a> {
    pub(super) state: &'a StateFolder,
    pub(super) platform: Api,
    options: AdminOptions,
    /// The changes that have been logged as attempted, and not yet as done.
    attempts: Mutex<Vec<Record>>,
}

impl<'a> Admin<'a> {
    /// Connects to the platform plane.
    pub async fn connect(state: &'a StateFolder, options: AdminOptions) -> anyhow::Result<Self> {
        let platform = state.admin(&DnsLabel::platform(), options.kubeconfig.as_deref()).await?;
        Ok(Self { platform, state, options, attempts: Mutex::default() })
    }

    /// The namespace that was asked for; empty for all.
    pub(super) fn namespace(&self) -> &str {
        self.options.namespace.as_deref().unwrap_or_default()
    }

    /// A connection to any plane.
    pub(super) async fn plane(&self, plane: &DnsLabel) -> anyhow::Result<Api> {
        if plane.is_platform() { Ok(self.platform.clone()) } else { self.state.admin(plane, None).await }
    }

    pub(super) async fn list<S: Spec>(&self, namespace: &str) -> anyhow::Result<Vec<Object<S>>> {
        objects::list(&self.platform, namespace).await
    }

    pub(super) async fn get<S: Spec>(&self, key: &Key) -> anyhow::Result<Option<Object<S>>> {
        objects::get(&self.platform, key).await
    }

    /// Fails unless exactly one object has this name.
    pub(super) async fn find<S: Spec>(&self, wanted: &ObjectName) -> anyhow::Result<Object<S>> {
        let (kind, name) = (S::KIND.name(), &wanted.name);
        ensure!(wanted.kind == Some(S::KIND), "this command takes {}/NAME", kind.to_ascii_lowercase());
        let mut all = self.list::<S>(wanted.namespace.as_deref().unwrap_or(self.namespace())).await?;
        all.retain(|object| object.key.name() == name);
        if all.len() > 1 {
            let namespaces: Vec<&str> = all.iter().map(|object| object.key.namespace()).collect();
            bail!("a {kind} named {name} is in each of {}. Choose one with --namespace", namespaces.join(", "));
        }
        all.pop().with_context(|| format!("there is no {kind} named {name}"))
    }

    /// Records the decision to keep or destroy a namespace as an annotation on its Cluster. The worker carries it out.
    pub(super) async fn decide(&self, cluster: Option<Key>, namespace: &str, decision: &str) -> anyhow::Result<()> {
        let Some(key) = cluster else { return Ok(()) };
        let Some(cluster) = self.get::<ClusterSpec>(&key).await? else { return Ok(()) };
        let annotation = format!("{}{namespace}", StrayNamespace::DECISION);
        self.patch(&cluster, |_| json!({"metadata": {"annotations": {&annotation: decision}}})).await
    }

    /// A tenant's ClusterRequest; `None` if it does not exist. Fails if its plane cannot be reached, so that an outage
    /// does not make its cluster look like an orphan.
    pub(super) async fn request_of(&self, tenant: &Tenant) -> anyhow::Result<Option<Key>> {
        let requests = self.plane(&tenant.plane).await?.list(&Resource::from(Kind::ClusterRequest).within("")).await?;
        let request = requests.iter().find(|request| request.uid() == Some(tenant.uid.as_str()));
        let key =
            request.map(|request| Key::new(&tenant.plane, Kind::ClusterRequest, request.namespace(), request.name()));
        Ok(key.transpose()?)
    }

    /// Logs a change as attempted. Call it before the change, so that none goes unrecorded, and [`Self::audit_done`]
    /// after it.
    pub(super) async fn audit(&self, action: &'static str, key: &Key, cause: &str) -> anyhow::Result<()> {
        let reason = self.options.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let cluster = (key.kind() == Kind::Cluster).then(|| Ref::from(key));
        let audit = Audit { action, cause: format!("{cause}{reason}"), cluster };
        let entry = Entry::new(chrono::Utc::now(), self.platform.user().await?, key, &audit, None);
        let record = with_new_id(&entry);
        let stored = self.store(&record.as_attempt()).await;
        stored.context("nothing was changed, because the audit log cannot be written. `berth doctor` says why")?;
        self.attempts.lock().await.push(record);
        Ok(())
    }

    /// Logs the attempted changes as done. When the log is read, each of these entries is shown instead of the one for
    /// its attempt.
    pub(super) async fn audit_done(&self) -> anyhow::Result<()> {
        for record in self.attempts.lock().await.drain(..) {
            let stored = self.store(&record).await;
            stored
                .context("the change is made, but the audit log has it only as attempted. `berth doctor` says why")?;
        }
        Ok(())
    }

    async fn store(&self, record: &Record) -> anyhow::Result<()> {
        let context = self.options.bus.clone().unwrap_or_else(|| self.state.bus_context());
        let bus = Bus::connect(&read_context(&context)?).await?;
        bus.store_record(subjects::admin_audit(&record.entry.action), record).await
    }

    /// Applies a merge patch that is computed from the object's latest version, and retries on a conflict. Does nothing
    /// if the object is gone, or has been replaced by another of the same name.
    pub(super) async fn patch<S: Spec>(
        &self,
        object: &Object<S>,
        make_patch: impl Fn(&Object<S>) -> Value,
    ) -> anyhow::Result<()> {
        let mut retries = 0;
        loop {
            let latest = self.get::<S>(&object.key).await?.filter(|latest| latest.meta.uid == object.meta.uid);
            let Some(latest) = latest else { return Ok(()) };
            let mut patch = make_patch(&latest);
            patch["metadata"]["resourceVersion"] = json!(latest.meta.resource_version);
            match self.platform.merge(&Path::from(&object.key), &patch).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) && retries < RETRIES => retries += 1,
                result => return result.map(drop).with_context(|| format!("cannot change {}", object.key)),
            }
        }
    }

    /// Deletes an object, unless it is gone or has been replaced by another of the same name.
    pub(super) async fn delete<S: Spec>(&self, object: &Object<S>) -> anyhow::Result<()> {
        match self.platform.delete_if(&Path::from(&object.key), has_uid(&object.meta.uid)).await {
            Err(error) if error.code() != Some(409) => Err(error).context(format!("cannot delete {}", object.key)),
            _ => Ok(()),
        }
    }

    /// Removes Berth's finalizers from an object, so that its deletion waits for no service and no cluster.
    pub(super) async fn remove_finalizers<S: Spec>(&self, object: &Object<S>) -> anyhow::Result<()> {
        self.patch(object, |latest| {
            let others = latest.meta.finalizers.iter().filter(|name| !well_known::is_own_finalizer(name));
            json!({"metadata": {"finalizers": others.collect::<Vec<_>>()}})
        })
        .await
    }
}

/// The precondition that keeps a deletion from hitting a newer object of the same name.
pub(super) fn has_uid(uid: &str) -> Preconditions {
    Preconditions { uid: Some(uid.into()), resource_version: None }
}
