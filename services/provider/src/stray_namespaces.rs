//! Finds the namespaces in a target that Berth made and the platform plane has forgotten, and lists them on the Cluster.
//! One is deleted or let go only when an admin's decision on the Cluster says so.

use anyhow::Context as _;
use berth_kube::{Api, ObjectExt, Resource};
use berth_model::{DnsLabel, kinds::*, well_known};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use serde_json::{Map, Value, json};

use crate::{
    access::objects::{ACCESS_UID_LABEL, CLUSTER_LABEL},
    deliver::{DELIVERED_TO_LABEL, OWNER_LABEL},
    plan::{Term, View},
    target::Target,
    worker::Worker,
};

/// How many are listed, since a Cluster's annotations have a limit. The rest follow as these are dealt with.
const MOST_LISTED: usize = 400;

/// The spaces' and tenants' namespaces that were made for this cluster, and are not being deleted.
async fn marked(api: &Api, identity: &str) -> anyhow::Result<Vec<StrayNamespace>> {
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

/// Whether the platform plane has anything that stands for a namespace, or cannot say.
fn is_owned(view: &View, cluster: &Cluster, namespace: &StrayNamespace) -> bool {
    let uid = cluster.meta.uid.clone();
    view.synced(&DnsLabel::platform()).is_err()
        || match &namespace.space {
            Some(space) => view.count(Term::Owner(uid, space.owner.clone())) > 0,
            // A request that has lost only its Access gets the namespace back with its next one.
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
        let mut strays = marked(api, &target.identity).await?;
        let mut annotations = Map::new();
        for (name, _) in cluster.namespace_decisions().filter(|(_, decision)| *decision == StrayNamespace::KEEP) {
            // This needs no check for an owner, which may still be in the cache. If it lives, it puts its labels back.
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
            // A namespace that was deleted normally since the first read has lost its owner too. The owner goes only
            // after the namespace, so reading again rules that out.
            let later = marked(api, &target.identity).await?;
            strays.retain(|stray| later.contains(stray));
        }
        for (name, decision) in cluster.namespace_decisions() {
            let is_meant = |stray: &mut StrayNamespace| stray.name == name && stray.destruction() == decision;
            let doomed = strays.extract_if(.., is_meant).next();
            if let Some(stray) = doomed {
                let same = Preconditions { uid: Some(stray.uid), resource_version: None };
                let deleted = api.delete_if(&Resource::NAMESPACES.object("", name), same).await;
                deleted.with_context(|| format!("cannot delete the namespace {name}"))?;
            }
            annotations.insert(format!("{}{name}", StrayNamespace::DECISION), Value::Null);
        }
        strays.truncate(MOST_LISTED);

        let latest = self.controller.read(|view| view.last_seen::<ClusterSpec>(&cluster.key).cloned());
        let Some(latest) = latest.filter(|latest| latest.meta.uid == cluster.meta.uid) else { return Ok(()) };
        if annotations.is_empty() && latest.stray_namespaces() == strays {
            return Ok(());
        }
        annotations.insert(StrayNamespace::LIST.into(), json!((!strays.is_empty()).then(|| json!(strays).to_string())));
        let written = self.controller.write([latest.patch(json!({"metadata": {"annotations": annotations}}))]).await;
        Ok(written.map(drop).inspect_err(|_| target.memory().swept = None)?)
    }
}
