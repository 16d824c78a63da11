//! Turns a Delivery's objects into items to apply, and checks a template's items before any of them is applied.

use berth_kube::ObjectExt;
use berth_model::{Reason, json::to_value, kinds::*, manifest::Manifest, well_known};
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::Value;

use super::{
    error::PassError,
    hooks::is_hook,
    item::{self, Item, describe, id_of},
    pass::Pass,
    release::Release,
};

impl Pass<'_> {
    /// Finds each object's API resource.
    pub(super) async fn resolve(&self, objects: Vec<Value>) -> Result<Vec<Item>, PassError> {
        let (manifests, mut resources): (Vec<Manifest>, _) =
            (objects.into_iter().map(Manifest::new).collect(), Vec::new());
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
            resources.push(resource);
        }
        let item = |(manifest, resource)| Item::new(manifest, resource, self.delivery, &self.target.identity);
        Ok(manifests.into_iter().zip(resources).map(item).collect())
    }

    /// Returns all items that the Delivery applies, and how many of them are applied before the chart's hooks. Those
    /// come first in the list. An object that a sibling Delivery of higher rank also lists is left out, for that
    /// sibling to apply.
    pub(super) async fn resolve_items(&self, release: Option<&Release>) -> Result<(Vec<Item>, usize), PassError> {
        let (spec, stored) = (&self.delivery.spec, self.stored_objects().await?);
        let mut objects: Vec<Value> =
            spec.inline_objects().map(|object| object.clone().into()).chain(stored.iter().cloned()).collect();
        objects.extend(release.iter().flat_map(|release| release.crds.iter().cloned()));
        let of_chart: Vec<Value> =
            release.iter().flat_map(|release| &release.objects).filter(|object| !is_hook(object)).cloned().collect();
        let is_listed = |name: &&String| {
            objects.iter().chain(&of_chart).any(|object| (object.kind(), object.name()) == ("Namespace", name))
        };
        if let Some(name) = spec.namespace.as_ref().filter(|name| !is_listed(name)) {
            let annotations = Some([(well_known::IF_MISSING.into(), "true".into())].into());
            let metadata = ObjectMeta { name: Some(name.clone()), annotations, ..ObjectMeta::default() };
            objects.push(to_value(Namespace { metadata, ..Namespace::default() }));
        }
        let before_hooks = objects.len();
        objects.extend(of_chart);
        let mut items = self.resolve(objects).await?;
        let rank = |delivery: &Delivery| (delivery.spec.rank, delivery.key.clone());
        // Ignore a sibling Delivery whose apply was refused. It may never apply the object, which would then be
        // missing.
        let higher_ranked: Vec<_> = self
            .siblings
            .iter()
            .filter(|sibling| rank(sibling) > rank(self.delivery) && !sibling.is_refused())
            .collect();
        let is_own = |item: &Item| !higher_ranked.iter().any(|sibling| item::lists(sibling, &id_of(&item.reference)));
        let before_hooks = items[..before_hooks].iter().filter(|item| is_own(item)).count();
        items.retain(is_own);
        Ok((items, before_hooks))
    }

    fn is_confined(&self) -> bool {
        [Reach::Space, Reach::Member].contains(&self.delivery.spec.reach)
    }

    pub(super) fn check_within_space(&self, items: &[Item]) -> Result<(), PassError> {
        let space = self.delivery.spec.space.as_ref().map(|space| &space.name);
        let Some(item) = items.iter().find(|item| self.is_confined() && Some(&item.reference.namespace) != space)
        else {
            return Ok(());
        };
        let message = format!(
            "{} would be outside the space, so nothing was applied. Use a Bundle, or a mandatory Template with the annotation {}",
            describe(&item.reference),
            berth_model::well_known::CLUSTER_SCOPED
        );
        Err(PassError::Refused(Reason::OutsideTheSpace, message))
    }

    /// Checks a template before any of it is applied. It is refused if an object would be outside its space, belongs to
    /// someone else, or is a role or binding that gives more rights than its members have.
    pub(super) async fn check_confinement(&self, items: &[Item]) -> Result<(), PassError> {
        self.check_within_space(items)?;
        if !self.is_confined() || self.delivery.is_applied() {
            return Ok(());
        }
        for item in items {
            if let Some(live) = self.api.get(&item.path()).await? {
                self.check_owner(item, &live)?;
            } else if item.reference.kind == "Role" || item.body["roleRef"]["kind"] == "ClusterRole" {
                // A dry run makes the API server apply RBAC's check against privilege escalation.
                let tried = self.api_for(item).apply(&item.path().with("dryRun", "All"), &item.body).await;
                tried.map_err(|error| PassError::from(error).about(&item.reference))?;
            }
        }
        Ok(())
    }
}
