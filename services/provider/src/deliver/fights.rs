//! Avoids *fights*, in which Berth and another controller keep overwriting each other's value for a field. Fields that
//! controllers are known to fill in are left out of the apply. If a fight happens anyway, repairs are rate-limited.

use std::time::Duration;

use berth_kube::ObjectExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde_json::Value;
use tokio::time::Instant;

/// After this many repairs of one object in quick succession, it counts as a fight.
const FIGHT_THRESHOLD: u32 = 5;
/// The least time between repairs during a fight. The fight is over when no repair was needed for twice this long.
pub(super) const PAUSE: Duration = Duration::from_secs(30);

/// The recent repairs of one object.
pub(crate) struct Fight {
    repairs: u32,
    last: Instant,
    /// The field manager, other than Berth, whose change to the object was the most recent at the latest repair.
    pub rival: String,
}

impl Fight {
    /// Adds one repair to the `earlier` count. `changed` is the object as it was before this repair.
    pub fn after(earlier: Option<Self>, changed: &Value) -> Self {
        let others =
            managers(changed).filter(|entry| !has_manager(entry, "berth") && !has_subresource(entry, "status"));
        let rival = others.max_by_key(|entry| entry.time.clone()).and_then(|entry| entry.manager);
        let repairs = earlier.filter(|fight| fight.last.elapsed() < 2 * PAUSE).map_or(0, |fight| fight.repairs);
        Self { repairs: repairs + 1, last: Instant::now(), rival: rival.unwrap_or_else(|| "another writer".into()) }
    }

    pub fn is_on(&self) -> bool {
        self.repairs >= FIGHT_THRESHOLD && self.last.elapsed() < 2 * PAUSE
    }

    pub fn must_wait(&self) -> bool {
        self.is_on() && self.last.elapsed() < PAUSE
    }
}

fn managers(live: &Value) -> impl Iterator<Item = ManagedFieldsEntry> {
    live.object_meta().managed_fields.into_iter().flatten()
}

fn has_manager(entry: &ManagedFieldsEntry, manager: &str) -> bool {
    entry.manager.as_deref() == Some(manager)
}

fn has_subresource(entry: &ManagedFieldsEntry, subresource: &str) -> bool {
    entry.subresource.as_deref() == Some(subresource)
}

fn remove(fields: Option<&mut Value>, name: &str, is_placeholder: impl Fn(&Value) -> bool) {
    if let Some(Value::Object(fields)) = fields
        && fields.get(name).is_some_and(is_placeholder)
    {
        fields.remove(name);
    }
}

/// Removes from a manifest the fields that another controller fills in. Only known placeholders are removed, and not
/// every empty field: an empty `ingress` or `rules` has a meaning, so a change to it is drift and must be repaired.
pub(super) fn leave_to_controllers(body: &mut Value, live: Option<&Value>) {
    if body.kind() == "ClusterRole" && body["aggregationRule"].is_object() {
        remove(Some(body), "rules", |_| true);
    }
    // Kubebuilder's placeholder for `caBundle` is `Cg==`, a line break in base64.
    let is_empty = |bundle: &Value| bundle.as_str().is_none_or(|text| ["", "Cg=="].contains(&text));
    for webhook in body.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        remove(webhook.get_mut("clientConfig"), "caBundle", is_empty);
    }
    for parent in ["/spec", "/spec/conversion/webhook/clientConfig"] {
        remove(body.pointer_mut(parent), "caBundle", is_empty);
    }
    // Leave `spec.replicas` out if a HorizontalPodAutoscaler has set it, through the `scale` subresource.
    if live
        .into_iter()
        .flat_map(managers)
        .any(|entry| has_manager(&entry, "kube-controller-manager") && has_subresource(&entry, "scale"))
    {
        remove(body.get_mut("spec"), "replicas", |_| true);
    }
}
