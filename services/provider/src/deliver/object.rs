//! Applies or removes one object of a Delivery.
//!
//! An existing object is touched only if it has the Delivery's owner labels, or its uid is in the Delivery's status. A
//! matching name is not enough.

use std::time::Duration;

use berth_kube::{Api, ObjectExt, Resource};
use berth_model::{Failure, Reason, kinds::*, well_known};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    error::PassError,
    fights::{self, Fight},
    item::{self, Item, describe, id_of},
    pass::Pass,
    quota, termination,
};

/// The least time between two repairs of one Delivery. If another controller keeps changing an object back, the two
/// would otherwise write as fast as they can.
const MIN_REPAIR_INTERVAL: Duration = Duration::from_secs(1);

/// For how long a pass may keep writing after a live read has confirmed its Delivery. This is far below the ten seconds
/// after which another worker may take over a silent worker's clusters.
const CONFIRMATION_VALIDITY: Duration = Duration::from_millis(500);

impl Pass<'_> {
    pub(super) fn is_own(&self, live: &Value) -> bool {
        let is_listed = |reference: &DeliveredObject| reference.uid.as_ref().is_some_and(|uid| live.uid() == Some(uid));
        // If the object now has another owner's labels, a mandatory template has taken it over. A member's template
        // must then stop treating it as its own, or the two would overwrite each other for ever.
        let is_taken_over = self.delivery.spec.reach == Reach::Member && item::has_owner(live);
        // A cluster started from a snapshot already has the objects that the Bundle delivered to the original cluster.
        // They are labelled with the original's identity, so compare only the owner label.
        let is_inherited = self.delivery.is_of_bundle()
            && self.cluster.meta.annotations.contains_key(well_known::SNAPSHOT_UID)
            && live.label(item::OWNER_LABEL) == Some(&self.delivery.spec.owner);
        is_inherited
            || item::has_owner_labels(live, &self.target.identity, &self.delivery.spec.owner)
            || !is_taken_over && self.delivery.status.detail.objects.iter().any(is_listed)
    }

    /// Whether an object in the target is the same Namespace object that represents the space in the platform plane.
    /// That happens when the plane's own API server is imported as a cluster.
    pub(super) fn is_space_namespace(&self, live: &Value) -> bool {
        self.delivery.spec.space.as_ref().is_some_and(|space| live.uid() == Some(&space.id))
    }

    /// The connection with which to write an object. A member's template is applied by impersonating a user with the
    /// members' role, so that the cluster's RBAC keeps it from doing more than they could.
    pub(super) fn api_for(&self, item: &Item) -> Api {
        match &self.delivery.spec.space {
            Some(space) if self.delivery.spec.reach == Reach::Member && !item.is_limit() => {
                self.api.impersonating(space.impersonated_user())
            }
            _ => self.api.clone(),
        }
    }

    /// Fails if an object in the cluster is someone else's.
    pub(super) fn check_owner(&self, item: &Item, live: &Value) -> Result<(), PassError> {
        // A member can delete one of Berth's or the account's objects in their space, and create their own with that
        // name. The Delivery takes such an object over, or a member could get rid of a quota or a policy that way.
        let (spec, id) = (&self.delivery.spec, id_of(&item.reference));
        let has_applied = self
            .delivery
            .status
            .detail
            .objects
            .iter()
            .any(|reference| reference.uid.is_some() && id_of(reference) == id);
        let is_reclaimed = spec.space.is_some()
            && item.resource.namespaced
            && (spec.reach == Reach::Frame || spec.reach != Reach::Member && has_applied);
        if self.is_own(live) || is_reclaimed || item.is_if_missing() || self.is_space_namespace(live) {
            return Ok(());
        }
        let name = describe(&item.reference);
        Err(if self.delivery.spec.reach == Reach::Frame {
            PassError::Refused(
                Reason::NamespaceTaken,
                format!("{name} exists, and is not this space's. Choose another name"),
            )
        } else {
            let message = format!("{name} exists, and was not made for this. Delete it, or choose another name");
            PassError::Refused(Reason::ObjectTaken, message)
        })
    }

    /// Applies an object, and returns it as it is in the cluster. Returns `None` for one that the Delivery does not
    /// own, and must never prune.
    pub(super) async fn apply_item(&self, item: &Item) -> Result<Option<Value>, PassError> {
        let (id, digest) = (id_of(&item.reference), item.digest());
        let cached = self.with_state(|state| state.applied.get(&id).filter(|(applied, _)| *applied == digest).cloned());
        let mut live = self.api.get(&item.path()).await?;
        if let Some(old) = &live {
            self.check_owner(item, old)?;
            if item.is_if_missing() || self.is_space_namespace(old) {
                return Ok(None);
            }
            if cached.as_ref().is_some_and(|(_, fingerprint)| *fingerprint == item::fingerprint(old))
                || quota::has_newer_share(item, old)
            {
                return Ok(live);
            }
        }
        if live.is_none() && self.has_run(item) {
            return Ok(None);
        }
        if live.is_none()
            && item::is_binding(&item.reference)
            && let Some(space) = &self.delivery.spec.space
            && let Some(quota) = self.worker.awaited_quota(&self.api, self.cluster, &space.name).await?
        {
            return Err(PassError::Waiting(quota.to_string()));
        }
        if cached.is_some() {
            if live.is_some() && self.with_state(|state| state.fights.get(&id).is_some_and(Fight::must_wait)) {
                return Ok(live);
            }
            self.rate_limit_repair()?;
        }
        let mut body = item.body.clone();
        fights::leave_to_controllers(&mut body, live.as_ref());
        match self.confirm_delivery().await {
            // Repair a LimitRange or a ResourceQuota even while the plane is unreachable. Otherwise a space in which it
            // was deleted would have no limit until the plane is back.
            Err(Failure::Away(_)) if cached.is_some() && item.is_limit() => {}
            confirmed => confirmed?,
        }
        if let Some(old) = live.take() {
            let is_terminating = old.is_deleting();
            if item::is_binding(&item.reference)
                && (is_terminating || old["roleRef"]["name"] != body["roleRef"]["name"])
            {
                // A roleRef is immutable, so the binding has to be replaced.
                self.delete(&item.resource, &item.reference, &old).await?;
            } else if is_terminating && item::stage(&item.reference) == 0 {
                return Err(PassError::Waiting(format!(
                    "{} is being deleted, and is made again after that",
                    describe(&item.reference)
                )));
            } else if item.resource == Resource::QUOTAS && share_in(&body).is_some() {
                live = Some(self.close_admission(item, old).await?);
            } else {
                live = Some(old);
            }
        }
        let (field, value) = match &live {
            // Server-side apply has no create-only mode. No object has resourceVersion 1, so if someone has created the
            // object since our read, the apply conflicts instead of taking it over.
            None => ("resourceVersion", Some("1")),
            Some(old) if share_in(&body).is_some() => ("resourceVersion", old.resource_version()),
            Some(old) => ("uid", old.uid()),
        };
        body["metadata"][field] = value.into();
        let applied_object = match (self.api_for(item).apply(&item.path(), &body).await, &live) {
            (Err(error), Some(old)) => return Err(self.replace_or_refuse(item, old, error).await),
            (Err(error), None) if error.is_outage() => {
                self.with_state(|state| state.has_unanswered_create = true);
                return Err(error.into());
            }
            (applied, _) => applied?.1,
        };
        let fingerprint = item::fingerprint(&applied_object);
        // Track fights, which slow repairs down, only for Bundles. A space's quotas and policies must always be
        // repaired at once, or a member could disable one by changing it repeatedly.
        let tracks_fights = self.delivery.is_of_bundle() && cached.is_some();
        let repaired = live.filter(|old| tracks_fights && item::fingerprint(old) != fingerprint);
        self.with_state(|state| {
            if let Some(changed) = repaired {
                let fight = Fight::after(state.fights.remove(&id), &changed);
                state.fights.insert(id.clone(), fight);
            }
            state.applied.insert(id, (digest, fingerprint))
        });
        if item.resource == Resource::CRDS {
            self.api.established(&item.path()).await?;
        }
        if item.resource == Resource::NAMESPACES {
            self.requeue_space(&item.reference.name);
        }
        Ok(Some(applied_object).filter(|_| !item.is_if_missing()))
    }

    /// Whether a Job with this spec was created before. It may have finished and been deleted since, and must not run
    /// again.
    fn has_run(&self, item: &Item) -> bool {
        let (id, Some(version)) = (id_of(&item.reference), item.job_version()) else { return false };
        let mut created = self
            .delivery
            .status
            .detail
            .objects
            .iter()
            .filter(|reference| reference.uid.is_some() && id_of(reference) == id);
        // Earlier releases of Berth did not record the Job's version in `ran`. In that case, assume that the current
        // version has run if the Delivery is applied.
        created.any(|reference| reference.ran.as_ref().map_or(self.delivery.is_applied(), |ran| *ran == version))
            || self.with_state(|state| state.applied.get(&id).is_some_and(|(applied, _)| *applied == item.digest()))
    }

    /// Confirms with a live read that the Delivery has not changed. A worker that was paused or disconnected may have a
    /// stale copy. It would treat the changes of the cluster's new worker as drift, and undo them.
    pub(super) async fn confirm_delivery(&self) -> Result<(), Failure> {
        let (latest, sent) = (self.latest()?, Instant::now());
        if self.confirmed.get().is_none_or(|confirmed| confirmed.elapsed() > CONFIRMATION_VALIDITY) {
            self.worker.controller.write([latest.confirm()]).await?;
            self.confirmed.set(Some(sent));
        }
        Ok(())
    }

    fn rate_limit_repair(&self) -> Result<(), PassError> {
        self.with_state(|state| {
            let earlier = state.repaired.filter(|repaired| *repaired < self.started);
            match earlier.and_then(|earlier| MIN_REPAIR_INTERVAL.checked_sub(earlier.elapsed())) {
                Some(left) => return Err(PassError::RetryAfter(left)),
                None => state.repaired = Some(Instant::now()),
            }
            Ok(())
        })
    }

    /// Deletes an object, unless it is to be kept. Returns whether it is still terminating.
    pub(super) async fn remove(&self, reference: &DeliveredObject) -> Result<bool, PassError> {
        let id = id_of(reference);
        self.with_state(|state| state.applied.remove(&id));
        let resource =
            match self.apply_cache().discovery.resource(&self.api, &reference.api_version, &reference.kind).await {
                Err(error) if error.code() == Some(404) => return Ok(false),
                resource => resource?,
            };
        let path = resource.object(&reference.namespace, &reference.name);
        let live = match self.api.get(&path).await {
            // The name is invalid, so no such object was ever created.
            Err(error) if error.code() == Some(400) => None,
            live => live?,
        };
        let is_kept = |live: &Value| {
            live.annotation(well_known::RESOURCE_POLICY) == Some("keep")
                && !item::is_binding(reference)
                && self.delivery.spec.reach != Reach::Frame
                || item::is_if_missing(live) && reference.uid.is_none()
                || self.siblings.iter().any(|sibling| item::lists(sibling, &id))
        };
        let Some(live) = live.filter(|live| self.is_own(live) && !is_kept(live)) else { return Ok(false) };
        self.confirm_delivery().await?;
        self.delete(&resource, reference, &live).await?;
        if let Some(patch) = termination::nudge(&live).filter(|_| resource == Resource::CRDS) {
            // Ignore a failure. Either the CRD is gone by now, or the next pass tries again.
            let _ = self.api.merge(&path, &patch).await;
        }
        Ok(self.api.get(&path).await?.is_some_and(|remaining| remaining.uid() == live.uid()))
    }

    pub(super) async fn delete(
        &self,
        resource: &Resource,
        reference: &DeliveredObject,
        live: &Value,
    ) -> Result<(), PassError> {
        let path = resource.object(&reference.namespace, &reference.name);
        // RBAC honours a binding until it is really gone. So remove its finalizers first, or a member could keep their
        // rights by putting a finalizer on their binding.
        if item::is_binding(reference) && live.has_finalizers() {
            self.api.merge(&path, &json!({"metadata": {"uid": live.uid(), "finalizers": null}})).await?;
        }
        if !live.is_deleting() {
            self.api
                .delete_if(&path, Preconditions { uid: live.uid().map(Into::into), resource_version: None })
                .await?;
        }
        Ok(())
    }
}
