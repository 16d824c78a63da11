//! Deals with an object that the cluster refuses to change in place.

use berth_kube::{Error, ObjectMutExt};
use berth_model::{Reason, names};
use serde_json::Value;

use super::{
    error::{PassError, RETRY_DELAY},
    item::{Item, describe, id_of},
    pass::Pass,
};

/// The groups and kinds that are safe to delete and recreate, because their manifest describes them completely. By
/// contrast, a Service would lose its addresses, and a StatefulSet or a PersistentVolumeClaim could lose volumes.
const REPLACEABLE: [(&str, &[&str]); 7] = [
    ("", &["ConfigMap", "Secret", "Pod"]),
    ("batch", &["Job"]),
    ("apps", &["Deployment", "DaemonSet", "ReplicaSet"]),
    ("storage.k8s.io", &["StorageClass", "CSIDriver"]),
    ("scheduling.k8s.io", &["PriorityClass"]),
    ("networking.k8s.io", &["IngressClass"]),
    ("node.k8s.io", &["RuntimeClass"]),
];

impl Pass<'_> {
    /// Handles a failed update of `live`. If an immutable field was changed and the object is safe to recreate, this
    /// deletes it, so that the next pass creates it again. Otherwise it returns why the apply has failed.
    pub(super) async fn replace_or_refuse(&self, item: &Item, live: &Value, error: Error) -> PassError {
        if error.code() != Some(422) {
            return error.into();
        }
        // The API has no specific error code for an immutable field. So dry-run the same manifest under a new name: if
        // that is accepted, the manifest is valid and only the update was refused. This check also keeps a working
        // object from being deleted in favour of an invalid one.
        let (name, mut copy) = (format!("berth-{}", names::hash(&[&item.digest()])), item.body.clone());
        copy.set_name(&name);
        let is_valid = self
            .api_for(item)
            .apply(&item.resource.object(&item.reference.namespace, &name).with("dryRun", "All"), &copy)
            .await
            .is_ok();
        let causes = error.details().causes.unwrap_or_default();
        let named = causes.iter().find(|cause| {
            cause.message.as_ref().is_some_and(|text| text.contains("immutable") || text.contains("may not change"))
        });
        let Some(field) = named.or(causes.first().filter(|_| is_valid)).and_then(|cause| cause.field.as_deref()) else {
            return error.into();
        };
        let [group, kind, ..] = &id_of(&item.reference);
        // Do not replace a ConfigMap or a Secret that has keys which the manifest lacks, unless it is immutable.
        // Someone else may have written them, and they would be lost.
        let keys = |object: &'_ Value| {
            ["data", "stringData", "binaryData"]
                .iter()
                .filter_map(|field| object[field].as_object())
                .flat_map(|map| map.keys().cloned())
                .collect::<Vec<_>>()
        };
        let loses_keys = live["immutable"] != true && keys(live).iter().any(|key| !keys(&item.body).contains(key));
        if is_valid && !loses_keys && REPLACEABLE.iter().any(|(own, kinds)| own == group && kinds.contains(&&**kind)) {
            return self
                .delete(&item.resource, &item.reference, live)
                .await
                .err()
                .unwrap_or(PassError::RetryAfter(RETRY_DELAY));
        }
        let name = describe(&item.reference);
        PassError::Refused(
            Reason::Immutable,
            format!(
                "{field} is immutable, so {name} stays as it is. Set the field back, or delete the object in the cluster"
            ),
        )
    }
}
