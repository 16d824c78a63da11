//! Finds *stray* namespaces and lists them on the Cluster. Those are namespaces that Berth created in a target and that
//! the platform plane no longer knows of, as after a restore. A stray namespace is deleted, or kept and stripped of
//! Berth's labels, only when an admin says so in an annotation on the Cluster.

use anyhow::Context as _;
use berth_kube::{Api, ObjectExt, Resource};
use berth_model::{DnsLabel, json::to_text, kinds::*, well_known};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use serde_json::{Map, Value, json};

use crate::{
    access::objects::{ACCESS_UID_LABEL, CLUSTER_LABEL},
    deliver::{DELIVERED_TO_LABEL, OWNER_LABEL},
    plan::{Term, View},
    target::Target,
    worker::Worker,
};

/// The most namespaces that are listed, because a Cluster's annotations have a size limit. The rest are listed once
/// these have been dealt with.
const MAX_LISTED: usize = 400;

/// The spaces' and tenants' namespaces that were made for this cluster, and are not being deleted.
async fn labelled_namespaces(api: &Api, identity: &str) -> anyhow::Result<Vec<StrayNamespace>> {
    let selectors =
        [format!("{DELIVERED_TO_LABEL}={identity},{}", well_known::ACCOUNT), format!("{CLUSTER_LABEL}={identity}")];
    let [spaces, tenants] = selectors.map(|selector| Resource::NAMESPACES.within("").with("labelSelector", &selector));
    let (spaces, tenants) = futures::try_join!(api.list(&spaces), api.list(&tenants))?;
    let describe = |namespace: &Value| StrayNamespace {
        name: namespace.name().into(),
        uid: namespace.uid().unwrap_or_default().into(),
        created: namespace.created(),
        space: namespace.label(OWNER_LABEL).map(|owner| ForgottenSpace {
            account: namespace.label(well_known::ACCOUNT).unwrap_or_default().into(),
            owner: owner.into(),
            id: namespace.annotation(well_known::SPACE_ID).map(Into::into),
        }),
    };
    Ok(spaces.iter().chain(&tenants).filter(|namespace| !namespace.is_deleting()).map(describe).collect())
}

/// Whether an object in the platform plane accounts for this namespace. It is also true while the plane is not synced,
/// because the owner may then just be missing from the cache.
fn is_owned(view: &View, cluster: &Cluster, namespace: &StrayNamespace) -> bool {
    let uid = cluster.meta.uid.clone();
    view.synced(&DnsLabel::platform()).is_err()
        || match &namespace.space {
            Some(space) => view.count(Term::Owner(uid, space.owner.clone())) > 0,
            // A request that is still a tenant of the cluster counts as the owner even if its Access is lost, because
            // its next Access takes the namespace over again.
            None => {
                view.count(Term::TenantNamespace(uid, namespace.name.clone())) > 0
                    || cluster.tenants().any(|tenant| namespace.name.ends_with(&tenant.namespace_suffix()))
            }
        }
}

impl Worker {
    /// Carries out the admin's decisions, and brings the Cluster's list up to date.
    pub(crate) async fn report_stray_namespaces(
        &self,
        cluster: &Cluster,
        target: &Target,
        api: &Api,
    ) -> anyhow::Result<()> {
        let mut strays = labelled_namespaces(api, &target.identity).await?;
        let mut annotations = Map::new();
        for (name, _) in cluster.namespace_decisions().filter(|(_, decision)| *decision == StrayNamespace::KEEP) {
            // Remove the labels without checking for an owner, since the cache may still show an owner that is already
            // deleted. That is harmless: an owner that does exist puts its labels back.
            let kept = strays.extract_if(.., |stray| stray.name == name).next();
            if let Some(kept) = kept {
                let labels = [DELIVERED_TO_LABEL, OWNER_LABEL, CLUSTER_LABEL, ACCESS_UID_LABEL];
                let labels: Map<_, _> = labels.into_iter().map(|label| (label.to_owned(), Value::Null)).collect();
                let patch = json!({"metadata": {"uid": kept.uid, "labels": labels}});
                api.merge(&Resource::NAMESPACES.object("", name), &patch).await?;
            }
        }
        self.controller.read(|view| strays.retain(|stray| !is_owned(view, cluster, stray)));
        if !strays.is_empty() {
            // List the namespaces again. One that was deleted normally since the first list has no owner either, and
            // would look stray. An owner is removed only after its namespace, so such a namespace is missing from the
            // second list.
            let later = labelled_namespaces(api, &target.identity).await?;
            strays.retain(|stray| later.contains(stray));
        }
        for (name, decision) in cluster.namespace_decisions() {
            let is_to_delete =
                |stray: &mut StrayNamespace| stray.name == name && stray.deletion_annotation() == decision;
            let to_delete = strays.extract_if(.., is_to_delete).next();
            if let Some(stray) = to_delete {
                let same = Preconditions { uid: Some(stray.uid), resource_version: None };
                let deleted = api.delete_if(&Resource::NAMESPACES.object("", name), same).await;
                deleted.with_context(|| format!("cannot delete the namespace {name}"))?;
            }
            annotations.insert(format!("{}{name}", StrayNamespace::DECISION), Value::Null);
        }
        strays.truncate(MAX_LISTED);

        let latest = self.controller.read(|view| view.last_seen::<ClusterSpec>(&cluster.key).cloned());
        let Some(latest) = latest.filter(|latest| latest.meta.uid == cluster.meta.uid) else { return Ok(()) };
        if annotations.is_empty() && latest.stray_namespaces() == strays {
            return Ok(());
        }
        annotations.insert(StrayNamespace::LIST.into(), (!strays.is_empty()).then(|| to_text(&strays)).into());
        let written = self.controller.write([latest.patch(json!({"metadata": {"annotations": annotations}}))]).await;
        Ok(written.map(drop).inspect_err(|_| target.memory().swept = None)?)
    }
}
