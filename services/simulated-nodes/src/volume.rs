//! What an external volume provisioner would do. The controller manager binds each volume to its claim.

use std::collections::BTreeMap;

use k8s_openapi::{
    Resource as _,
    api::{
        core::v1::{
            CSIPersistentVolumeSource, ObjectReference, PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec,
        },
        storage::v1::StorageClass,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

const PROVISIONER: &str = "simulated.berth.dev";
/// The controller manager sets this on a claim once it is time to provision it.
const WANTED_PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const DELETE: &str = "Delete";

fn names_this_provisioner(meta: &ObjectMeta, annotation: &str) -> bool {
    meta.annotations.as_ref().and_then(|all| all.get(annotation)).is_some_and(|name| name == PROVISIONER)
}

fn annotated_metadata(name: String, annotation: &str, value: &str) -> ObjectMeta {
    let annotations = Some(BTreeMap::from([(annotation.into(), value.into())]));
    ObjectMeta { name: Some(name), annotations, ..ObjectMeta::default() }
}

/// The default StorageClass. It binds volumes immediately, because `helm install --wait` also waits for claims that no
/// pod uses.
pub(crate) fn default_class() -> StorageClass {
    StorageClass {
        metadata: annotated_metadata("standard".into(), "storageclass.kubernetes.io/is-default-class", "true"),
        provisioner: PROVISIONER.into(),
        volume_binding_mode: Some("Immediate".into()),
        ..StorageClass::default()
    }
}

/// The claim's StorageClass, if the claim waits for a volume from this provisioner.
pub(crate) fn class_to_provision(claim: &PersistentVolumeClaim) -> Option<&str> {
    let (meta, spec) = (&claim.metadata, claim.spec.as_ref()?);
    // Older charts name the class in this annotation, which Kubernetes still prefers to the field.
    let annotated = meta.annotations.as_ref().and_then(|all| all.get("volume.beta.kubernetes.io/storage-class"));
    let is_waiting = spec.volume_name.is_none() && meta.deletion_timestamp.is_none();
    annotated
        .or(spec.storage_class_name.as_ref())
        .filter(|_| is_waiting && names_this_provisioner(meta, WANTED_PROVISIONER))
        .map(String::as_str)
}

/// The volume for a claim. Its name comes from the claim's uid, so a retry cannot create a second volume.
pub(crate) fn provision(claim: &PersistentVolumeClaim, class: Option<&StorageClass>) -> PersistentVolume {
    let (meta, wanted) = (&claim.metadata, claim.spec.clone().unwrap_or_default());
    let name = format!("pvc-{}", meta.uid.as_deref().unwrap_or_default());
    let spec = PersistentVolumeSpec {
        access_modes: wanted.access_modes,
        capacity: wanted.resources.and_then(|resources| resources.requests),
        volume_mode: wanted.volume_mode,
        volume_attributes_class_name: wanted.volume_attributes_class_name,
        storage_class_name: class_to_provision(claim).map(Into::into),
        persistent_volume_reclaim_policy: class.and_then(|class| class.reclaim_policy.clone()).or(Some(DELETE.into())),
        claim_ref: Some(ObjectReference {
            api_version: Some(PersistentVolumeClaim::API_VERSION.into()),
            kind: Some(PersistentVolumeClaim::KIND.into()),
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            ..ObjectReference::default()
        }),
        csi: Some(CSIPersistentVolumeSource {
            driver: PROVISIONER.into(),
            volume_handle: name.clone(),
            ..CSIPersistentVolumeSource::default()
        }),
        ..PersistentVolumeSpec::default()
    };
    PersistentVolume { metadata: annotated_metadata(name, PROVISIONED_BY, PROVISIONER), spec: Some(spec), status: None }
}

/// Whether this provisioner made the volume, its claim is gone, and its policy does not retain it.
pub(crate) fn should_delete(volume: &PersistentVolume) -> bool {
    names_this_provisioner(&volume.metadata, PROVISIONED_BY)
        && volume.metadata.deletion_timestamp.is_none()
        && volume.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Released")
        && volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()) == Some(DELETE)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::parse;

    fn claim(provisioner: &str, volume: Option<&str>) -> PersistentVolumeClaim {
        let metadata =
            json!({"name": "data", "namespace": "shop", "uid": "u", "annotations": {WANTED_PROVISIONER: provisioner}});
        let spec = json!({"storageClassName": "fast", "volumeName": volume, "accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "3Gi"}}});
        parse(json!({"metadata": metadata, "spec": spec}))
    }

    #[test]
    fn only_an_unbound_claim_for_this_provisioner_gets_a_volume_and_it_fits() {
        assert_eq!(class_to_provision(&claim(PROVISIONER, None)), Some("fast"));
        assert_eq!(class_to_provision(&claim(PROVISIONER, Some("bound"))), None);
        assert_eq!(class_to_provision(&claim("another", None)), None);
        let spec = json!(provision(&claim(PROVISIONER, None), None).spec);
        let seen: Value = ["/capacity/storage", "/accessModes/0", "/storageClassName", "/claimRef/uid"]
            .map(|field| spec.pointer(field).cloned())
            .into_iter()
            .collect();
        assert_eq!(seen, json!(["3Gi", "ReadWriteMany", "fast", "u"]));
    }

    #[test]
    fn a_bound_retained_or_foreign_volume_is_never_deleted() {
        let volume = |policy: &str, phase: &str| {
            let class = StorageClass { reclaim_policy: Some(policy.into()), ..default_class() };
            let status = serde_json::from_value(json!({"phase": phase})).unwrap();
            PersistentVolume { status, ..provision(&claim(PROVISIONER, None), Some(&class)) }
        };
        assert!(should_delete(&volume("Delete", "Released")));
        assert!(!should_delete(&volume("Delete", "Bound")));
        assert!(!should_delete(&volume("Retain", "Released")));
        assert!(!should_delete(&PersistentVolume { metadata: ObjectMeta::default(), ..volume("Delete", "Released") }));
    }
}
