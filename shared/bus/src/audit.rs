//! The audit log.

use berth_model::{Audit, Key};
use serde_json::json;

use crate::{Bus, Role, subjects};

impl Bus {
    /// Records what a service did to an object, and why.
    pub async fn audit(&self, actor: &Role, key: &Key, audit: &Audit) {
        tracing::info!(plane = %key.plane(), "{} {key}: {}", audit.action, audit.cause);
        let entry = json!({
            "time": chrono::Utc::now(),
            "actor": actor.to_string(),
            "action": audit.action,
            "plane": key.plane(),
            "kind": key.kind(),
            "namespace": key.namespace(),
            "name": key.name(),
            "cause": audit.cause,
        });
        if let Err(fault) = self.client.publish(subjects::audit(actor, audit.action), entry.to_string().into()).await {
            tracing::warn!("cannot write the audit log: {fault}");
        }
    }
}
