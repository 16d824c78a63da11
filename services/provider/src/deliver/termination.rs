//! What a namespace that is being deleted waits for, from its own conditions.

use berth_kube::ObjectExt;
use berth_model::Explanation;
use k8s_openapi::api::core::v1::Namespace;
use serde::Deserialize;
use serde_json::Value;

/// How long finalizers may hold a namespace before that counts as blocked. Those of pods and volumes take a while.
const PATIENCE: chrono::TimeDelta = chrono::TimeDelta::seconds(60);

/// Why Kubernetes cannot finish deleting a namespace; `None` while it may only need time.
pub(crate) fn obstacle(live: &Value) -> Option<Explanation> {
    let namespace = Namespace::deserialize(live).ok()?;
    let is_overdue =
        chrono::Utc::now().timestamp() - namespace.metadata.deletion_timestamp?.0.as_second() > PATIENCE.num_seconds();
    let condition = namespace.status?.conditions?.into_iter().find(|condition| {
        condition.status == "True"
            && (condition.type_.ends_with("Failure") || is_overdue && condition.type_ == "NamespaceFinalizersRemaining")
    })?;
    let remedy = match &*condition.type_ {
        "NamespaceDeletionDiscoveryFailure" => {
            "Mend or delete that APIService in the cluster, and the deletion goes on"
        }
        "NamespaceFinalizersRemaining" => "Start the controller of those finalizers, or take them out",
        _ => "Mend that in the cluster, and the deletion goes on",
    };
    Some(Explanation::new(
        format!("the namespace {} cannot finish deleting: {}", live.name(), condition.message?),
        remedy,
    ))
}
