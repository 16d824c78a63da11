//! The provisioner of the default StorageClass. A volume is a folder on the node where its first pod was scheduled.

use std::{
    convert::Infallible,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    pin::pin,
    time::Duration,
};

use berth_kube::{Api, Error, Resource, Typed, Watched};
use futures::TryStreamExt;
use k8s_openapi::{
    api::core::v1::{
        Event, HostPathVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, ObjectReference,
        PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec, VolumeNodeAffinity,
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Preconditions},
};

/// Must match the provisioner of the StorageClass in objects.yaml.
const PROVISIONER: &str = "berth.dev/node-folder";
const FOLDER: &str = "/var/lib/volumes";
/// Annotations on a claim, by which the controller manager and the scheduler ask for a volume.
const WANTED_PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// Annotation on a volume. It names this provisioner, so the controller manager leaves the volume's deletion to it.
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

fn folder_of(volume: &PersistentVolume) -> Option<PathBuf> {
    Some(Path::new(FOLDER).join(volume.metadata.name.as_ref()?))
}

fn reference_to(claim: &PersistentVolumeClaim) -> ObjectReference {
    let ObjectMeta { namespace, name, uid, .. } = claim.metadata.clone();
    let (api_version, kind) = (Some("v1".into()), Some("PersistentVolumeClaim".into()));
    ObjectReference { api_version, kind, namespace, name, uid, ..Default::default() }
}

/// The volume that a claim needs from this node, or why it cannot have one; `None` if it needs none.
fn volume_for(claim: &PersistentVolumeClaim, node: &str) -> Option<Result<PersistentVolume, &'static str>> {
    let (metadata, spec) = (&claim.metadata, claim.spec.as_ref()?);
    let is_ours =
        annotation(metadata, WANTED_PROVISIONER)? == PROVISIONER && annotation(metadata, SELECTED_NODE)? == node;
    if !is_ours || spec.volume_name.is_some() || metadata.deletion_timestamp.is_some() {
        return None;
    }
    if spec.volume_mode.as_deref() == Some("Block") || spec.data_source_ref.is_some() || spec.selector.is_some() {
        return Some(Err(
            "this StorageClass makes empty folders. Remove the claim's Block mode, data source or selector",
        ));
    }
    let name = format!("pvc-{}", metadata.uid.as_ref()?);
    let on_this_node = NodeSelectorTerm {
        match_expressions: Some(vec![NodeSelectorRequirement {
            key: "kubernetes.io/hostname".into(),
            operator: "In".into(),
            values: Some(vec![node.into()]),
        }]),
        match_fields: None,
    };
    let spec = PersistentVolumeSpec {
        access_modes: spec.access_modes.clone(),
        capacity: spec.resources.as_ref()?.requests.clone(),
        claim_ref: Some(reference_to(claim)),
        host_path: Some(HostPathVolumeSource { path: format!("{FOLDER}/{name}"), type_: Some("Directory".into()) }),
        node_affinity: Some(VolumeNodeAffinity {
            required: Some(NodeSelector { node_selector_terms: vec![on_this_node] }),
        }),
        persistent_volume_reclaim_policy: Some("Delete".into()),
        storage_class_name: spec.storage_class_name.clone(),
        ..Default::default()
    };
    let annotations = [(PROVISIONED_BY.into(), PROVISIONER.into()), (SELECTED_NODE.into(), node.into())];
    let metadata = ObjectMeta { name: Some(name), annotations: Some(annotations.into()), ..Default::default() };
    Some(Ok(PersistentVolume { metadata, spec: Some(spec), status: None }))
}

/// Whether a volume is on this node, its claim is gone, and its reclaim policy says to delete it.
fn is_released(volume: &PersistentVolume, node: &str) -> bool {
    annotation(&volume.metadata, PROVISIONED_BY) == Some(PROVISIONER)
        && annotation(&volume.metadata, SELECTED_NODE) == Some(node)
        && volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()) == Some("Delete")
        && volume.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Released")
}

/// Makes and deletes this node's volumes.
pub(crate) async fn provision(api: &Api, node: &str) -> Infallible {
    let create = reconcile_all(api, async |claim: PersistentVolumeClaim| match volume_for(&claim, node) {
        None => Ok(()),
        Some(Ok(volume)) => create(api, &volume).await,
        Some(Err(cause)) => create_failure_event(api, &claim, cause).await,
    });
    let delete = reconcile_all(api, async |volume: PersistentVolume| {
        let Some(folder) = folder_of(&volume).filter(|_| is_released(&volume, node)) else { return Ok(()) };
        // Delete the folder before the PersistentVolume. If this is interrupted, the object still exists and the
        // deletion is retried. In the other order the folder would leak.
        tokio::task::spawn_blocking(move || berth_host::files::remove(&folder)).await??;
        let same_volume = Preconditions { uid: volume.metadata.uid.clone(), resource_version: None };
        Ok(api.delete_if(&berth_kube::Path::of(&volume), same_volume).await.map(drop)?)
    });
    tokio::select! {
        never = create => never,
        never = delete => never,
    }
}

/// Calls `reconcile` for each object of a kind, and for each change. After a failure it starts again from a full list.
async fn reconcile_all<K: Typed>(api: &Api, reconcile: impl AsyncFn(K) -> anyhow::Result<()>) -> Infallible {
    loop {
        let watch = async {
            let (mut events, mut has_failed) = (pin!(api.watch_as::<K>(&Resource::of::<K>().within("")).await?), false);
            // After a failure, keep handling the other objects, so that one bad object does not block them. Once the
            // watch has been quiet for five seconds, restart it. It then sends every object again, which retries the
            // one that failed.
            let idle_timeout = |has_failed| if has_failed { Duration::from_secs(5) } else { Duration::MAX };
            while let Ok(event) = tokio::time::timeout(idle_timeout(has_failed), events.try_next()).await {
                let Some(Watched::Applied(object)) = event? else { continue };
                if let Err(error) = reconcile(object).await {
                    eprintln!("◎ cannot reconcile a {}: {error:#}", K::KIND);
                    has_failed = true;
                }
            }
            Ok::<(), Error>(())
        };
        let _ = watch.await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn create(api: &Api, volume: &PersistentVolume) -> anyhow::Result<()> {
    if let Some(folder) = folder_of(volume) {
        berth_host::files::private_dir(&folder)?;
        // Make the folder writable for everyone. The pod may run as any user, and the kubelet does not apply its
        // fsGroup to a hostPath volume.
        std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o777))?;
    }
    ignore_already_exists(api.create_as(volume).await)
}

async fn create_failure_event(api: &Api, claim: &PersistentVolumeClaim, cause: &str) -> anyhow::Result<()> {
    let ObjectMeta { namespace, uid, .. } = claim.metadata.clone();
    let event = Event {
        metadata: ObjectMeta { namespace, name: uid, ..Default::default() },
        involved_object: reference_to(claim),
        type_: Some("Warning".into()),
        reason: Some("ProvisioningFailed".into()),
        message: Some(cause.into()),
        ..Default::default()
    };
    ignore_already_exists(api.create_as(&event).await)
}

fn ignore_already_exists<K>(created: Result<K, Error>) -> anyhow::Result<()> {
    match created {
        Err(error) if error.code() != Some(409) => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use k8s_openapi::api::core::v1::PersistentVolumeStatus;

    use super::*;

    fn claim(more: serde_json::Value) -> PersistentVolumeClaim {
        let mut spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let annotations = json!({WANTED_PROVISIONER: PROVISIONER, SELECTED_NODE: "node-2"});
        serde_json::from_value(json!({"metadata": {"uid": "u", "annotations": annotations}, "spec": spec})).unwrap()
    }

    #[test]
    fn only_the_selected_node_makes_a_volume_and_only_once() {
        let volume = volume_for(&claim(json!({})), "node-2").unwrap().unwrap();
        assert_eq!(volume.spec.unwrap().host_path.unwrap().path, "/var/lib/volumes/pvc-u");
        assert!(volume_for(&claim(json!({})), "node-1").is_none());
        assert!(volume_for(&claim(json!({"volumeName": "pvc-u"})), "node-2").is_none());
    }

    #[test]
    fn a_claim_for_a_clone_or_a_device_never_gets_an_empty_folder() {
        for more in [json!({"volumeMode": "Block"}), json!({"dataSourceRef": {"kind": "K", "name": "n"}})] {
            assert!(volume_for(&claim(more), "node-2").unwrap().is_err());
        }
    }

    #[test]
    fn data_is_deleted_only_once_released_and_never_when_retained() {
        let mut volume = volume_for(&claim(json!({})), "node-2").unwrap().unwrap();
        assert!(!is_released(&volume, "node-2"));
        volume.status = Some(PersistentVolumeStatus { phase: Some("Released".into()), ..Default::default() });
        assert!(is_released(&volume, "node-2") && !is_released(&volume, "node-1"));
        volume.spec.as_mut().unwrap().persistent_volume_reclaim_policy = Some("Retain".into());
        assert!(!is_released(&volume, "node-2"));
    }
}
