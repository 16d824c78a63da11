//! One pass over one Delivery: check all of it, note it, apply it in stages, and prune.

use std::collections::{BTreeMap, BTreeSet};

use berth_kube::Resource;
use berth_model::{Kind, Verdict, kinds::*, manifest::Manifest};
use futures::{StreamExt, stream};
use serde_json::Value;

use super::{
    Hold, Pass,
    item::{self, Id, Item, describe, id_of, stage},
};

const IN_FLIGHT: usize = 8;

/// The objects in a receipt.
type Inventory = BTreeMap<Id, Placed>;

impl Pass<'_> {
    /// Makes the cluster hold the Delivery. `receipt` says what may be there afterwards, whatever the result.
    pub(super) async fn apply(&self, receipt: &mut Receipt) -> Result<(), Hold> {
        self.check_space().await?;
        let items = self.locate().await?;
        self.watch(items.iter().map(|item| item.resource.clone()));
        let mut inventory: Inventory = receipt.objects.iter().map(|placed| (id_of(placed), placed.clone())).collect();
        self.check_confinement(&items).await?;
        let count = inventory.len();
        for item in items.iter().filter(|item| !item.is_if_missing()) {
            inventory.entry(id_of(&item.placed)).or_insert_with(|| item.placed.clone());
        }
        if inventory.len() > count {
            receipt.objects = inventory.values().cloned().collect();
            self.report(&Verdict::working("Applying", "Applying", "its objects are being applied"), receipt.clone())
                .await?;
        }
        let mut result = self.put_all(&items, &mut inventory, receipt).await;
        // After a failure the last good objects stay.
        if result.is_ok() {
            let unwanted = inventory.values().filter(|old| items.iter().all(|item| id_of(&item.placed) != id_of(old)));
            let unwanted: Vec<Placed> = unwanted.cloned().collect();
            result = self.remove_all(&unwanted).await.map(|_| inventory.retain(|_, old| !unwanted.contains(old)));
        }
        receipt.objects = inventory.into_values().collect();
        result?;
        self.check_roles(&items).await
    }

    /// Kubernetes accepts a binding to a role that it lacks, which leaves a space's members with no rights.
    async fn check_roles(&self, items: &[Item]) -> Result<(), Hold> {
        let frame = items.iter().filter(|_| self.delivery.spec.reach == Reach::Frame);
        let roles: BTreeSet<&str> = frame.filter_map(|item| item.body["roleRef"]["name"].as_str()).collect();
        for role in roles {
            if self.api.get(&Resource::CLUSTER_ROLES.object("", role)).await?.is_none() {
                return Err(Hold::Waiting(format!(
                    "the cluster has no ClusterRole {role}. Correct the account's space.clusterRole, or deliver the role in a Bundle"
                )));
            }
        }
        Ok(())
    }

    /// Takes the Delivery's objects out, and succeeds only when the cluster no longer has them.
    pub(super) async fn withdraw(&self) -> Result<(), Hold> {
        let objects = if self.delivery.spec.keep { &[] } else { &self.delivery.status.detail.objects[..] };
        match self.remove_all(objects).await?.first() {
            Some(placed) => Err(Hold::Leaving(format!("waiting until {} is gone", describe(placed)))),
            None => Ok(()),
        }
    }

    /// Returns those that are still on their way out.
    pub(super) async fn remove_all<'p>(&self, objects: &'p [Placed]) -> Result<Vec<&'p Placed>, Hold> {
        let mut leaving = Vec::new();
        for now in (0..4).rev() {
            let removals = objects.iter().filter(|placed| stage(placed) == now).map(async |placed| {
                self.remove(placed).await.map(|is_there| is_there.then_some(placed)).map_err(|hold| hold.about(placed))
            });
            let results: Vec<_> = stream::iter(removals).buffered(IN_FLIGHT).collect().await;
            leaving.extend(results.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten());
        }
        Ok(leaving)
    }

    /// Nothing goes into a namespace that only has the space's name.
    async fn check_space(&self) -> Result<(), Hold> {
        let spec = &self.delivery.spec;
        let Some(space) = spec.space.as_ref().filter(|_| spec.source.kind != Kind::Namespace.name()) else {
            return Ok(());
        };
        let live = self.api.get(&Resource::NAMESPACES.object("", &space.name)).await?.unwrap_or_default();
        let is_own = item::is_marked(&live, &self.target.identity, &space.owner()) || self.is_the_space(&live);
        if is_own && live["metadata"]["deletionTimestamp"].is_null() {
            return Ok(());
        }
        Err(Hold::Waiting(format!("the cluster does not have the space's namespace {}", space.name)))
    }

    /// The objects that no sibling of a higher rank has.
    async fn locate(&self) -> Result<Vec<Item>, Hold> {
        let manifests: Vec<Manifest> =
            self.delivery.spec.objects.iter().map(|object| Manifest::new(object.clone().into())).collect();
        let mut items = Vec::new();
        for manifest in &manifests {
            manifest.check().map_err(|fault| Hold::Refused("ErrorConvertingManifest", fault))?;
            let resource = match item::defined_by(&manifests, manifest) {
                Some(resource) => resource,
                None => self
                    .depot()
                    .discovery
                    .resource(&self.api, manifest.api_version(), manifest.kind())
                    .await
                    .map_err(|fault| match fault.code() {
                        Some(400 | 404) => Hold::Refused("FindObjectMapping", format!("{fault}. Nothing was applied")),
                        _ => fault.into(),
                    })?,
            };
            items.push(Item::new(manifest, resource, self.delivery, &self.target.identity));
        }
        let rank = |delivery: &Delivery| (delivery.spec.rank, delivery.key.clone());
        let above: Vec<_> = self.siblings.iter().filter(|sibling| rank(sibling) > rank(self.delivery)).collect();
        // One that is refused may never get to its objects.
        let has = |sibling: &Delivery, id: &Id| item::lists(sibling, id) && !sibling.is_refused();
        items.retain(|item| !above.iter().any(|sibling| has(sibling, &id_of(&item.placed))));
        Ok(items)
    }

    /// Refuses a template whole if any of it would leave its space, take what is another's, or give more rights.
    async fn check_confinement(&self, items: &[Item]) -> Result<(), Hold> {
        let spec = &self.delivery.spec;
        if ![Reach::Space, Reach::Member].contains(&spec.reach) {
            return Ok(());
        }
        let space = spec.space.as_ref().map(|space| &space.name);
        if let Some(item) = items.iter().find(|item| Some(&item.placed.namespace) != space) {
            let message = format!(
                "{} would be outside the space, so nothing was applied. Use a Bundle, or a mandatory Template with the annotation {}",
                describe(&item.placed),
                berth_model::marks::CLUSTER_SCOPED
            );
            return Err(Hold::Refused("OutsideTheSpace", message));
        }
        if self.delivery.is_applied() {
            return Ok(());
        }
        for item in items {
            if let Some(live) = self.api.get(&item.path()).await? {
                self.check_owner(item, &live)?;
            } else if item.placed.kind == "Role" || item.body["roleRef"]["kind"] == "ClusterRole" {
                let tried = self.writer(item).apply(&item.path().with("dryRun", "All"), &item.body).await;
                tried.map_err(|fault| Hold::from(fault).about(&item.placed))?;
            }
        }
        Ok(())
    }

    async fn put_all(&self, items: &[Item], inventory: &mut Inventory, receipt: &mut Receipt) -> Result<(), Hold> {
        let mut holds = Vec::new();
        for now in 0..4 {
            let puts =
                items.iter().filter(|item| stage(&item.placed) == now).map(async |item| (item, self.put(item).await));
            for (item, result) in stream::iter(puts).buffered(IN_FLIGHT).collect::<Vec<_>>().await {
                let noted = match result {
                    Ok(Some(live)) => self.note(item, &live, inventory, receipt).await,
                    other => other.map(drop),
                };
                holds.extend(noted.err().map(|hold| hold.about(&item.placed)));
            }
            // What follows would go into someone else's namespace, or have no kind.
            if now == 0 && !holds.is_empty() {
                break;
            }
        }
        holds.into_iter().min_by_key(|hold| !matches!(hold, Hold::Refused(..))).map_or(Ok(()), Err)
    }

    async fn note(
        &self,
        item: &Item,
        live: &Value,
        inventory: &mut Inventory,
        receipt: &mut Receipt,
    ) -> Result<(), Hold> {
        let uid = live["metadata"]["uid"].as_str().map(Into::into);
        inventory.insert(id_of(&item.placed), Placed { uid, ..item.placed.clone() });
        receipt.has_spaces =
            self.delivery.spec.source.kind == Kind::Account.name() && live["status"]["namespaces"][0].is_object();
        receipt.quota = self.measure(item, live).await?;
        Ok(())
    }
}
