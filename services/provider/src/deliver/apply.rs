//! Applies all of one Delivery's objects: checks them, records them in the status, applies them in stages, and prunes.

use std::collections::{BTreeMap, BTreeSet};

use berth_kube::{ObjectExt, Resource};
use berth_model::{Kind, Readiness, Reason, kinds::*, manifest::Manifest};
use futures::{StreamExt, stream};
use serde_json::Value;

use super::{
    error::PassError,
    item::{self, Item, describe, id_of, stage},
    pass::Pass,
};
use crate::target::apply_cache::ObjectId;

const IN_FLIGHT: usize = 8;

/// The objects that the Delivery's status lists.
type Inventory = BTreeMap<ObjectId, Placed>;

impl Pass<'_> {
    /// Applies the Delivery. Even after an error, `detail` lists every object that may be in the cluster.
    pub(super) async fn apply(&self, detail: &mut DeliveryStatus) -> Result<(), PassError> {
        self.check_space().await?;
        let items = self.resolve_items().await?;
        self.watch(items.iter().map(|item| item.resource.clone()));
        let mut inventory: Inventory = detail.objects.iter().map(|placed| (id_of(placed), placed.clone())).collect();
        self.check_confinement(&items).await?;
        let count = inventory.len();
        for item in items.iter().filter(|item| !item.is_if_missing()) {
            inventory.entry(id_of(&item.placed)).or_insert_with(|| item.placed.clone());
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
        let mut result = self.apply_all(&items, &mut inventory, detail).await;
        // Prune only if everything was applied, so that after a failure the last good objects stay.
        if result.is_ok() {
            let obsolete = inventory.values().filter(|old| items.iter().all(|item| id_of(&item.placed) != id_of(old)));
            let obsolete: Vec<Placed> = obsolete.cloned().collect();
            result = self.remove_all(&obsolete).await.map(|_| inventory.retain(|_, old| !obsolete.contains(old)));
        }
        detail.objects = inventory.into_values().collect();
        result?;
        self.check_roles(&items).await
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

    /// Removes the Delivery's objects, and succeeds only once they are gone from the cluster.
    pub(super) async fn remove_objects(&self) -> Result<(), PassError> {
        let objects = if self.delivery.spec.keep { &[] } else { &self.delivery.status.detail.objects[..] };
        match self.remove_all(objects).await?.first() {
            Some(placed) => Err(PassError::Terminating(format!("waiting until {} is gone", describe(placed)))),
            None => Ok(()),
        }
    }

    /// Removes these objects, and returns those that are still terminating.
    pub(super) async fn remove_all<'p>(&self, objects: &'p [Placed]) -> Result<Vec<&'p Placed>, PassError> {
        let mut terminating = Vec::new();
        for current_stage in (0..4).rev() {
            let removals = objects.iter().filter(|placed| stage(placed) == current_stage).map(async |placed| {
                self.remove(placed)
                    .await
                    .map(|is_there| is_there.then_some(placed))
                    .map_err(|error| error.about(placed))
            });
            let results: Vec<_> = stream::iter(removals).buffered(IN_FLIGHT).collect().await;
            terminating.extend(results.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten());
        }
        Ok(terminating)
    }

    /// Checks that the cluster's namespace is this space's. Someone else's may have the same name, and must not get the
    /// space's objects.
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

    /// Finds each object's API resource. Objects that a sibling Delivery of higher rank also lists are left for that
    /// one to apply.
    async fn resolve_items(&self) -> Result<Vec<Item>, PassError> {
        let manifests: Vec<Manifest> =
            self.delivery.spec.objects.iter().map(|object| Manifest::new(object.clone().into())).collect();
        let mut items = Vec::new();
        for manifest in &manifests {
            manifest.check().map_err(|error| PassError::Refused(Reason::ErrorConvertingManifest, error))?;
            let resource = match item::defined_by(&manifests, manifest) {
                Some(resource) => resource,
                None => self
                    .apply_cache()
                    .discovery
                    .resource(&self.api, manifest.api_version(), manifest.kind())
                    .await
                    .map_err(|error| match error.code() {
                        Some(400 | 404) => {
                            PassError::Refused(Reason::FindObjectMapping, format!("{error}. Nothing was applied"))
                        }
                        _ => error.into(),
                    })?,
            };
            items.push(Item::new(manifest, resource, self.delivery, &self.target.identity));
        }
        let rank = |delivery: &Delivery| (delivery.spec.rank, delivery.key.clone());
        let higher_ranked: Vec<_> =
            self.siblings.iter().filter(|sibling| rank(sibling) > rank(self.delivery)).collect();
        // Ignore a sibling that the cluster has refused. It may never apply the object, which would then be missing.
        let has = |sibling: &Delivery, id: &ObjectId| item::lists(sibling, id) && !sibling.is_refused();
        items.retain(|item| !higher_ranked.iter().any(|sibling| has(sibling, &id_of(&item.placed))));
        Ok(items)
    }

    /// Checks a template before any of it is applied. It is refused if an object would be outside its space, belongs to
    /// someone else, or is a role or binding that gives more rights than its members have.
    async fn check_confinement(&self, items: &[Item]) -> Result<(), PassError> {
        let spec = &self.delivery.spec;
        if ![Reach::Space, Reach::Member].contains(&spec.reach) {
            return Ok(());
        }
        let space = spec.space.as_ref().map(|space| &space.name);
        if let Some(item) = items.iter().find(|item| Some(&item.placed.namespace) != space) {
            let message = format!(
                "{} would be outside the space, so nothing was applied. Use a Bundle, or a mandatory Template with the annotation {}",
                describe(&item.placed),
                berth_model::well_known::CLUSTER_SCOPED
            );
            return Err(PassError::Refused(Reason::OutsideTheSpace, message));
        }
        if self.delivery.is_applied() {
            return Ok(());
        }
        for item in items {
            if let Some(live) = self.api.get(&item.path()).await? {
                self.check_owner(item, &live)?;
            } else if item.placed.kind == "Role" || item.body["roleRef"]["kind"] == "ClusterRole" {
                let tried = self.api_for(item).apply(&item.path().with("dryRun", "All"), &item.body).await;
                tried.map_err(|error| PassError::from(error).about(&item.placed))?;
            }
        }
        Ok(())
    }

    async fn apply_all(
        &self,
        items: &[Item],
        inventory: &mut Inventory,
        detail: &mut DeliveryStatus,
    ) -> Result<(), PassError> {
        let mut errors = Vec::new();
        for current_stage in 0..4 {
            let applies = items
                .iter()
                .filter(|item| stage(&item.placed) == current_stage)
                .map(async |item| (item, self.apply_item(item).await));
            for (item, result) in stream::iter(applies).buffered(IN_FLIGHT).collect::<Vec<_>>().await {
                let recorded = match result {
                    Ok(Some(live)) => self.record(item, &live, inventory, detail).await,
                    other => other.map(drop),
                };
                errors.extend(recorded.err().map(|error| error.about(&item.placed)));
            }
            // Stop if a Namespace or a CRD has failed. The other objects would go into someone else's namespace, or be
            // of an unknown kind.
            if current_stage == 0 && !errors.is_empty() {
                break;
            }
        }
        errors.into_iter().min_by_key(|error| !matches!(error, PassError::Refused(..))).map_or(Ok(()), Err)
    }

    /// Records an applied object's uid, and what the Delivery's status reports of it.
    async fn record(
        &self,
        item: &Item,
        live: &Value,
        inventory: &mut Inventory,
        detail: &mut DeliveryStatus,
    ) -> Result<(), PassError> {
        let uid = live.uid().map(Into::into);
        inventory.insert(id_of(&item.placed), Placed { uid, ..item.placed.clone() });
        detail.has_spaces =
            self.delivery.spec.source.kind == Kind::Account.name() && live["status"]["namespaces"][0].is_object();
        detail.quota = self.quota_report(item, live).await?;
        Ok(())
    }
}
