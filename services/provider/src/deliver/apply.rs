//! Applies all of one Delivery's objects: checks them, records them in the status, applies them in stages, and prunes.

use std::collections::{BTreeMap, BTreeSet};

use berth_kube::{ObjectExt, Resource};
use berth_model::{Kind, Readiness, Reason, kinds::*, manifest};
use futures::{StreamExt, future::OptionFuture, stream};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    error::PassError,
    health,
    hooks::is_hook,
    item::{self, Item, id_of, stage},
    pass::Pass,
    release::Release,
};
use crate::target::apply_cache::ObjectId;

/// How many objects of one Delivery are applied or removed at once.
pub(super) const IN_FLIGHT: usize = 8;

/// The objects that the Delivery's status lists.
type Inventory = BTreeMap<ObjectId, DeliveredObject>;

impl Pass<'_> {
    /// Applies the Delivery. Even after an error, `detail` lists every object that may be in the cluster.
    pub(super) async fn apply(&self, detail: &mut DeliveryStatus) -> Result<(), PassError> {
        self.check_space().await?;
        let chart = OptionFuture::from(self.delivery.spec.helm.as_ref().map(|chart| self.current_release(chart)));
        let mut release = chart.await.transpose()?;
        let (items, before_hooks) = self.resolve_items(release.as_ref()).await?;
        self.watch(items.iter().map(|item| item.resource.clone()));
        let mut inventory: Inventory =
            detail.objects.iter().map(|reference| (id_of(reference), reference.clone())).collect();
        self.check_confinement(&items).await?;
        let count = inventory.len();
        for item in items.iter().filter(|item| !item.is_if_missing()) {
            inventory.entry(id_of(&item.reference)).or_insert_with(|| item.reference.clone());
        }
        // Record new objects in the status before creating them. If the worker crashed in between, they would otherwise
        // never be pruned.
        if inventory.len() > count {
            detail.objects = inventory.values().cloned().collect();
            self.report(
                &Readiness::reconciling("Applying", Reason::Applying, "its objects are being applied"),
                detail.clone(),
            )
            .await?;
        }
        let result = self.apply_and_prune(&items, before_hooks, release.as_mut(), &mut inventory, detail).await;
        detail.objects = inventory.into_values().collect();
        result?;
        if let Some(release) = release.filter(|_| self.delivery.spec.template.is_some()) {
            let inline = self.delivery.spec.inline_objects().map(|object| object.clone().into());
            detail.manifests = manifest::for_status(
                inline.chain(release.crds).chain(release.objects.into_iter().filter(|object| !is_hook(object))),
            );
        }
        self.check_roles(&items).await
    }

    /// Applies the items, and then prunes the objects that are no longer wanted.
    ///
    /// The first `before_hooks` items are applied in the order of their [`stage`]. The rest come from the Helm chart,
    /// and are applied after its pre-install or pre-upgrade hooks. Its post-install or post-upgrade hooks run last.
    async fn apply_and_prune(
        &self,
        items: &[Item],
        before_hooks: usize,
        mut release: Option<&mut Release>,
        inventory: &mut Inventory,
        detail: &mut DeliveryStatus,
    ) -> Result<(), PassError> {
        let stages =
            (0..4).map(|number| items[..before_hooks].iter().filter(|item| stage(&item.reference) == number).collect());
        self.apply_all(stages, inventory, detail).await?;
        let event = if release.as_ref().is_some_and(|release| release.is_upgrade) { "upgrade" } else { "install" };
        if let Some(release) = &mut release {
            self.run_hooks(release, &format!("pre-{event}")).await?;
            let kinds = items[before_hooks..]
                .chunk_by(|a, b| a.reference.kind == b.reference.kind)
                .map(|kind| kind.iter().collect());
            self.apply_all(kinds, inventory, detail).await?;
            if !std::mem::replace(&mut release.is_installed, true) {
                self.save_release(release).await?;
            }
            // Drop hooks from the inventory. An earlier release of Berth applied them like other objects and listed
            // them there, so pruning could delete a hook that has just run again.
            let hooks: Vec<&Value> = release.objects.iter().filter(|object| is_hook(object)).collect();
            inventory.retain(|id, old| {
                !hooks.iter().any(|hook| (hook.kind(), hook.name()) == (&old.kind, &old.name))
                    || items.iter().any(|item| id_of(&item.reference) == *id)
            });
        }
        // Prune only if everything was applied, so that after a failure the last good objects stay.
        let wanted: BTreeSet<ObjectId> = items.iter().map(|item| id_of(&item.reference)).collect();
        let obsolete: Vec<DeliveredObject> =
            inventory.iter().filter(|(id, _)| !wanted.contains(*id)).map(|(_, old)| old.clone()).collect();
        self.remove_all(&obsolete).await?;
        if let Some(delay) = self.removal_recheck_delay(&obsolete) {
            return Err(PassError::RetryAfter(delay));
        }
        // The pruned objects may be those of a chart that the Delivery no longer has. Delete its release record, so
        // that a chart added later is treated as an install and not as an upgrade.
        if release.is_none() && !obsolete.is_empty() && self.may_have_release() {
            self.delete_release().await?;
        }
        inventory.retain(|id, _| wanted.contains(id));
        match release {
            Some(release) => self.run_hooks(release, &format!("post-{event}")).await,
            None => Ok(()),
        }
    }

    /// Checks that the roles in a space's bindings exist. Kubernetes accepts a binding to a missing role, so the space
    /// would be Ready while its members have no rights.
    async fn check_roles(&self, items: &[Item]) -> Result<(), PassError> {
        let scaffold = items.iter().filter(|_| self.delivery.spec.reach == Reach::Frame);
        let roles: BTreeSet<&str> = scaffold.filter_map(|item| item.body["roleRef"]["name"].as_str()).collect();
        for role in roles {
            if self.api.get(&Resource::CLUSTER_ROLES.object("", role)).await?.is_none() {
                return Err(PassError::Waiting(format!(
                    "the cluster has no ClusterRole {role}. Correct the account's space.clusterRole, or deliver the role in a Bundle"
                )));
            }
        }
        Ok(())
    }

    /// Checks that the space's namespace exists in the cluster and belongs to this space. Someone else's namespace may
    /// have the same name, and must not get the space's objects.
    async fn check_space(&self) -> Result<(), PassError> {
        let spec = &self.delivery.spec;
        let Some(space) = spec.space.as_ref().filter(|_| spec.source.kind != Kind::Namespace.name()) else {
            return Ok(());
        };
        let live = self.api.get(&Resource::NAMESPACES.object("", &space.name)).await?.unwrap_or_default();
        let is_own =
            item::has_owner_labels(&live, &self.target.identity, &space.owner()) || self.is_space_namespace(&live);
        if is_own && !live.is_deleting() {
            return Ok(());
        }
        Err(PassError::Waiting(format!("the cluster does not have the space's namespace {}", space.name)))
    }

    /// Applies the batches in order, and the items within each batch concurrently.
    async fn apply_all<'i>(
        &self,
        batches: impl Iterator<Item = Vec<&'i Item>>,
        inventory: &mut Inventory,
        detail: &mut DeliveryStatus,
    ) -> Result<(), PassError> {
        let mut errors = Vec::new();
        for batch in batches {
            let applies = batch.iter().map(async |item| (item, self.apply_item(item).await));
            // Apply only two CRDs at a time. More would load the API server so much that it fails its health probes.
            let at_once = if batch.iter().any(|item| item.resource == Resource::CRDS) { 2 } else { IN_FLIGHT };
            for (item, result) in stream::iter(applies).buffered(at_once).collect::<Vec<_>>().await {
                let recorded = match result {
                    Ok(Some(live)) => self.record(item, &live, inventory, detail).await,
                    other => other.map(drop),
                };
                errors.extend(recorded.err().map(|error| error.about(&item.reference)));
            }
            // Stop if a Namespace or a CRD has failed. The other objects would go into someone else's namespace, or be
            // of an unknown kind.
            if batch.first().is_some_and(|item| stage(&item.reference) == 0) && !errors.is_empty() {
                break;
            }
        }
        // Prefer an error that a person has to fix to one that may pass by itself.
        errors.into_iter().min_by_key(|error| !matches!(error, PassError::Refused(..))).map_or(Ok(()), Err)
    }

    /// Records an applied object's uid in the inventory, and notes what the Delivery's status needs from the object:
    /// its health, a quota's usage, or whether an Account has spaces.
    async fn record(
        &self,
        item: &Item,
        live: &Value,
        inventory: &mut Inventory,
        detail: &mut DeliveryStatus,
    ) -> Result<(), PassError> {
        let uid = live.uid().map(Into::into);
        inventory
            .insert(id_of(&item.reference), DeliveredObject { uid, ran: item.job_version(), ..item.reference.clone() });
        if self.delivery.is_of_bundle() {
            self.with_state(|state| state.observe_health(id_of(&item.reference), live, health::check(live).err()));
        }
        detail.has_spaces = self.delivery.spec.source.kind == Kind::Account.name() && lists_spaces(live);
        detail.quota = self.quota_report(item, live).await?;
        Ok(())
    }
}

/// Whether the status of an Account in a child plane lists any space. That plane may run kiosk instead of Berth.
fn lists_spaces(account: &Value) -> bool {
    #[derive(Deserialize)]
    struct Spaces {
        namespaces: Vec<IgnoredAny>,
    }
    account.status_as().is_ok_and(|status: Spaces| !status.namespaces.is_empty())
}
