//! Saves a cluster's objects, and starts another cluster from them: a *fork*.
//!
//! Only objects are copied, so a fork creates its own certificate authority and token signing key. Objects that would
//! tie it to the original, such as Berth's grants and service account tokens, are removed or emptied when saving, so a
//! snapshot's file never holds them.

use std::path::Path;

use anyhow::{Context as _, ensure};
use berth_kube::node_agent;
use berth_model::{version, well_known};
use prost::Message;

use crate::{Archive, ControlPlane, Entry, Kubernetes, SavedPlane, files};

/// A marker file, which is written once all of a snapshot's objects are in the control plane's etcd.
const FORKED: &str = "forked";
/// What comes before a built-in object's protobuf in etcd.
const MAGIC: &[u8] = b"k8s\0";
const KUBE_SYSTEM: &[u8] = b"/registry/namespaces/kube-system";

// Partial definitions of Kubernetes' protobuf messages, with only the fields that are needed. Decoding drops the
// others, so a message that is encoded again must declare every field that is to be kept.

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "vec", tag = "1")]
    type_meta: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    object: Vec<u8>,
}

#[derive(Message)]
struct AnyObject {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: std::collections::BTreeMap<String, String>,
    #[prost(bytes = "vec", repeated, tag = "13")]
    owner_references: Vec<Vec<u8>>,
}

/// A Secret with only its metadata and type. Decoding and encoding it again drops `data` (field 2) and `immutable`.
#[derive(Message)]
struct EmptySecret {
    #[prost(bytes = "vec", tag = "1")]
    metadata: Vec<u8>,
    #[prost(string, tag = "3")]
    secret_type: String,
}

fn decode<T: Message + Default>(entry: &Entry) -> Option<(Envelope, T)> {
    let envelope = Envelope::decode(entry.value.strip_prefix(MAGIC)?).ok()?;
    let object = T::decode(&envelope.object[..]).ok()?;
    Some((envelope, object))
}

fn metadata(entry: &Entry) -> Option<Metadata> {
    decode::<AnyObject>(entry).map(|(_, object)| object.metadata)
}

/// The entry as a snapshot holds it; `None` if it is left out.
fn entry_for_snapshot(mut entry: Entry, identity: &str, has_nodes: bool) -> Option<Entry> {
    let key = String::from_utf8_lossy(&entry.key).into_owned();
    let parts: Vec<&str> = key.split('/').skip(2).collect();
    let is_left_out = match parts[..] {
        // These hold the original's certificate authority, node agent token or logs. In the fork, Kubernetes and the
        // nodes recreate the ones that they need.
        ["configmaps", "kube-system", "extension-apiserver-authentication"]
        | ["configmaps", _, "kube-root-ca.crt"]
        | ["secrets", "kube-system", node_agent::TOKEN_SECRET | well_known::LOGS_SECRET] => true,
        // The objects of Berth's grants, and the ConfigMap that marks a warm cluster as used.
        ["roles" | "rolebindings" | "clusterroles" | "clusterrolebindings" | "serviceaccounts" | "configmaps", ..] => {
            metadata(&entry).is_some_and(|metadata| {
                metadata.labels.get(well_known::GRANTED_IN).is_some_and(|label| label == identity)
            })
        }
        // Leave out pods that have an owner. A copied pod's status would say Running before it has started in the fork,
        // and its controller creates a new one anyway.
        ["pods", ..] => has_nodes && metadata(&entry).is_some_and(|metadata| !metadata.owner_references.is_empty()),
        _ => false,
    };
    if parts.first() == Some(&"secrets")
        && let Some((envelope, secret)) = decode::<EmptySecret>(&entry)
        && secret.secret_type == "kubernetes.io/service-account-token"
    {
        // Empty a service account token Secret, because its token is a valid credential for the original cluster. The
        // fork's controller manager fills in a new token.
        entry.value = [MAGIC, &Envelope { object: secret.encode_to_vec(), ..envelope }.encode_to_vec()].concat();
    }
    (!is_left_out).then_some(entry)
}

/// Gives `kube-system` a new uid, since tools tell clusters apart by it.
fn renew_cluster_id(entries: &mut [Entry]) -> Option<()> {
    let entry = entries.iter_mut().find(|entry| entry.key == KUBE_SYSTEM)?;
    let (old, new) = (metadata(entry)?.uid, uuid::Uuid::new_v4().to_string());
    let start = entry.value.windows(new.len()).position(|bytes| bytes == old.as_bytes())?;
    entry.value[start..][..new.len()].copy_from_slice(new.as_bytes());
    Some(())
}

/// A snapshot's objects. Their checksum has been verified, and they are not from a newer minor version than the
/// Kubernetes release that will run them.
pub struct Objects(Vec<Entry>);

impl Objects {
    /// Reads and checks what [`ControlPlane::save_snapshot`] has written.
    pub fn read(file: &Path, release: &Kubernetes) -> anyhow::Result<Self> {
        let bytes = std::fs::read(file).context("its data is gone from its worker's host")?;
        ensure!(Archive::is_recognized(&bytes), "it is damaged: its file is not one that Berth wrote");
        let saved = Archive::from_bytes(&bytes)?.planes.pop().context("it is damaged: it holds no cluster")?;
        ensure!(
            !version::is_older_minor(&release.version, &saved.kubernetes),
            "it is of Kubernetes {}, which is newer than {}",
            saved.kubernetes,
            release.version
        );
        Ok(Self(saved.entries))
    }
}

impl ControlPlane {
    /// Writes the cluster's objects as of one etcd revision, in the format of a backup. `identity` is the cluster's
    /// identity, which marks the objects of Berth's grants that must be left out. Returns the file's size.
    pub async fn save_snapshot(&self, file: &Path, identity: &str, has_nodes: bool) -> anyhow::Result<u64> {
        let entries = self
            .read_store()
            .await?
            .into_iter()
            .filter_map(|entry| entry_for_snapshot(entry, identity, has_nodes))
            .collect();
        let saved = SavedPlane { name: identity.into(), kubernetes: self.require_record()?.version, entries };
        let archive = Archive { time: chrono::Utc::now().timestamp(), files: vec![], planes: vec![saved] };
        let bytes = tokio::task::spawn_blocking(move || archive.to_bytes()).await?;
        files::write(file, &bytes).map(|_| bytes.len() as u64)
    }

    /// Whether [`Self::fork`] has finished for this control plane.
    pub fn is_fork(&self) -> bool {
        self.folder.join(FORKED).exists()
    }

    /// Replaces the store of a control plane that nobody has used yet with a snapshot's objects.
    pub async fn fork(&self, Objects(mut entries): Objects) -> anyhow::Result<()> {
        renew_cluster_id(&mut entries).context("the snapshot has no namespace kube-system")?;
        self.stop().await?;
        files::remove(&self.folder.join("etcd"))?;
        self.open_store(&["--max-request-bytes=8388608"]).await?.put_all(&entries).await?;
        files::write(&self.folder.join(FORKED), "").map(drop)
    }
}
