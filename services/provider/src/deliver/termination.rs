//! Handles deletions that are stuck: explains why a namespace stays in Terminating, and makes the API server retry the
//! deletion of a CRD.

use berth_kube::ObjectExt;
use berth_model::Explanation;
use k8s_openapi::api::core::v1::Namespace;
use serde::Deserialize;
use serde_json::{Value, json};

/// How long finalizers may hold a namespace before that counts as blocked. Those of pods and volumes take a while.
const FINALIZER_TIMEOUT: chrono::TimeDelta = chrono::TimeDelta::seconds(60);

/// Why Kubernetes cannot finish deleting a namespace; `None` while it may only need time.
pub(crate) fn obstacle(live: &Value) -> Option<Explanation> {
    let namespace = Namespace::deserialize(live).ok()?;
    let is_overdue = chrono::Utc::now().timestamp() - namespace.metadata.deletion_timestamp?.0.as_second()
        > FINALIZER_TIMEOUT.num_seconds();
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

/// For a CRD that is being deleted, returns a patch that changes an annotation, at most once every ten seconds. The
/// change makes the API server retry its clean-up of the CRD. After a conflict, it would otherwise wait five minutes.
pub(super) fn nudge(live: &Value) -> Option<Value> {
    const ANNOTATION: &str = "berth.dev/deletion-nudges";
    let deleted = live.object_meta().deletion_timestamp?.0.as_second();
    let count = Some((chrono::Utc::now().timestamp() - deleted) / 10).filter(|count| *count > 0)?.to_string();
    (live.annotation(ANNOTATION) != Some(&count))
        .then(|| json!({"metadata": {"uid": live.uid(), "annotations": {ANNOTATION: count}}}))
}
