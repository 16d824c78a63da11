//! Applying and removing one object. Only what carries the Delivery's marks, or is in its status by uid, is touched.

use std::time::Duration;

use berth_kube::{Api, Resource};
use berth_model::{Failure, kinds::*, marks};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Hold, Pass,
    item::{self, Item, describe, id_of},
    share,
};

/// The least time between two repairs of one Delivery, which bounds a fight with another writer.
const REPAIR_GAP: Duration = Duration::from_secs(1);

impl Pass<'_> {
    pub(super) fn is_own(&self, live: &Value) -> bool {
        let is_entered = |placed: &Placed| placed.uid.as_ref().is_some_and(|uid| live["metadata"]["uid"] == **uid);
        // A member's template does not contest what a mandatory one has taken back.
        let yields = self.delivery.spec.reach == Reach::Member && item::has_owner(live);
        item::is_marked(live, &self.target.identity, &self.delivery.spec.owner)
            || !yields && self.delivery.status.detail.objects.iter().any(is_entered)
    }

    /// Whether a namespace is the space itself, as it is when the cluster is the platform plane's own API server.
    pub(super) fn is_the_space(&self, live: &Value) -> bool {
        self.delivery.spec.space.as_ref().is_some_and(|space| live["metadata"]["uid"] == space.id)
    }

    /// The connection that writes an object.
    pub(super) fn writer(&self, item: &Item) -> Api {
        match &self.delivery.spec.space {
            Some(space) if self.delivery.spec.reach == Reach::Member && !item.only_limits() => {
                self.api.impersonating(space.deputy())
            }
            _ => self.api.clone(),
        }
    }

    /// Fails if an object in the cluster is someone else's.
    pub(super) fn check_owner(&self, item: &Item, live: &Value) -> Result<(), Hold> {
        // Within a space, a member must not get rid of Berth's or the account's objects by replacing them.
        let (spec, id) = (&self.delivery.spec, id_of(&item.placed));
        let has_made =
            self.delivery.status.detail.objects.iter().any(|placed| placed.uid.is_some() && id_of(placed) == id);
        let is_reclaimed = spec.space.is_some()
            && item.resource.namespaced
            && (spec.reach == Reach::Frame || spec.reach != Reach::Member && has_made);
        if self.is_own(live) || is_reclaimed || item.is_if_missing() || self.is_the_space(live) {
            return Ok(());
        }
        let name = describe(&item.placed);
        Err(if self.delivery.spec.reach == Reach::Frame {
            Hold::Refused(NAMESPACE_TAKEN, format!("{name} exists, and is not this space's. Choose another name"))
        } else {
            let message = format!("{name} exists, and was not made for this. Delete it, or choose another name");
            Hold::Refused("ObjectTaken", message)
        })
    }

    /// Makes an object or brings it up to date, and returns it. `None` stands for one that is not the Delivery's to keep.
    pub(super) async fn put(&self, item: &Item) -> Result<Option<Value>, Hold> {
        let (id, digest, mut body) = (id_of(&item.placed), item.digest(), item.body.clone());
        let known = self.run(|run| run.applied.get(&id).filter(|(applied, _)| *applied == digest).cloned());
        let mut live = self.api.get(&item.path()).await?;
        if let Some(old) = &live {
            self.check_owner(item, old)?;
            if item.is_if_missing() || self.is_the_space(old) {
                return Ok(None);
            }
            if known.as_ref().is_some_and(|(_, print)| *print == item::fingerprint(old))
                || share::is_overtaken(item, old)
            {
                return Ok(live);
            }
        }
        if known.is_some() {
            self.pace_repair()?;
        }
        match self.fence().await {
            // A limit that was removed comes back even while the plane is away.
            Err(Failure::Away(_)) if known.is_some() && item.only_limits() => {}
            fenced => fenced?,
        }
        if let Some(old) = live.take() {
            let is_leaving = !old["metadata"]["deletionTimestamp"].is_null();
            if item::is_binding(&item.placed) && (is_leaving || old["roleRef"]["name"] != body["roleRef"]["name"]) {
                // A binding's role cannot change.
                self.delete(&item.resource, &item.placed, &old).await?;
            } else if is_leaving && item::stage(&item.placed) == 0 {
                return Err(Hold::Waiting(format!(
                    "{} is being deleted, and is made again after that",
                    describe(&item.placed)
                )));
            } else if item.resource == Resource::QUOTAS && share_in(&body).is_some() {
                live = Some(self.drain(item, old).await?);
            } else {
                live = Some(old);
            }
        }
        let (field, value) = match &live {
            // No object has this version, so one that someone has made meanwhile is not taken over.
            None => ("resourceVersion", json!("1")),
            Some(old) if share_in(&body).is_some() => ("resourceVersion", old["metadata"]["resourceVersion"].clone()),
            Some(old) => ("uid", old["metadata"]["uid"].clone()),
        };
        body["metadata"][field] = value;
        let (_, made) = self.writer(item).apply(&item.path(), &body).await?;
        self.run(|run| run.applied.insert(id, (digest, item::fingerprint(&made))));
        if item.resource == Resource::CRDS {
            self.api.established(&item.path()).await?;
        }
        if item.resource == Resource::NAMESPACES {
            self.wake_space(&item.placed.name);
        }
        Ok(Some(made).filter(|_| !item.is_if_missing()))
    }

    /// Proves with a live read that the Delivery is still as this pass has it. A worker that was paused or cut off
    /// would take its successor's changes for drift.
    async fn fence(&self) -> Result<(), Failure> {
        self.worker.controller.write([self.latest()?.confirm()]).await.map(drop)
    }

    fn pace_repair(&self) -> Result<(), Hold> {
        self.run(|run| {
            let earlier = run.repaired.filter(|repaired| *repaired < self.started);
            match earlier.and_then(|earlier| REPAIR_GAP.checked_sub(earlier.elapsed())) {
                Some(left) => return Err(Hold::Soon(left)),
                None => run.repaired = Some(Instant::now()),
            }
            Ok(())
        })
    }

    /// Removes an object unless it is to be kept. Returns whether it is still there, on its way out.
    pub(super) async fn remove(&self, placed: &Placed) -> Result<bool, Hold> {
        let id = id_of(placed);
        self.run(|run| run.applied.remove(&id));
        let resource = match self.depot().discovery.resource(&self.api, &placed.api_version, &placed.kind).await {
            Err(fault) if fault.code() == Some(404) => return Ok(false),
            resource => resource?,
        };
        let path = resource.object(&placed.namespace, &placed.name);
        let live = match self.api.get(&path).await {
            // No object can have that name.
            Err(fault) if fault.code() == Some(400) => None,
            live => live?,
        };
        let is_kept = |live: &Value| {
            live["metadata"]["annotations"][marks::RESOURCE_POLICY] == "keep"
                && !item::is_binding(placed)
                && self.delivery.spec.reach != Reach::Frame
                || item::is_if_missing(live) && placed.uid.is_none()
                || self.siblings.iter().any(|sibling| item::lists(sibling, &id))
        };
        let Some(live) = live.filter(|live| self.is_own(live) && !is_kept(live)) else { return Ok(false) };
        self.fence().await?;
        self.delete(&resource, placed, &live).await?;
        Ok(self.api.get(&path).await?.is_some_and(|left| left["metadata"]["uid"] == live["metadata"]["uid"]))
    }

    async fn delete(&self, resource: &Resource, placed: &Placed, live: &Value) -> Result<(), Hold> {
        let (path, meta) = (resource.object(&placed.namespace, &placed.name), &live["metadata"]);
        // RBAC honours a binding for as long as someone's finalizer holds it.
        if item::is_binding(placed) && !meta["finalizers"].is_null() {
            self.api.merge(&path, &json!({"metadata": {"uid": meta["uid"], "finalizers": null}})).await?;
        }
        if meta["deletionTimestamp"].is_null() {
            self.api.delete(&path, json!({"uid": meta["uid"]})).await?;
        }
        Ok(())
    }
}
