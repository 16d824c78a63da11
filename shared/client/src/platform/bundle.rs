//! Makes a Bundle from files of any size, and rolls it back to its previous version.
//!
//! The objects are packed, split into *parts*, and written directly to Secrets in the platform plane. No watcher
//! publishes those on the bus.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context as _, bail, ensure};
use berth_kube::{ObjectExt, Resource, opaque_secret};
use berth_model::{
    Key, Kind, Secret, Selector,
    json::to_text,
    kinds::*,
    manifest::{Manifest, packed},
    names,
    well_known::{PREVIOUS, SYSTEM_NAMESPACE},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Preconditions};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::connection::Platform;
use crate::progress::Progress;

/// Label on a Secret with a part of a Bundle's content: a hash of the Bundle's name.
const LABEL: &str = "berth.dev/bundle";
/// The size of one part. A Secret holds at most 1 MiB.
const PART_BYTES: usize = 1_000_000;
/// The limit on the number of objects in a Bundle. Each object is listed in its Delivery's status, which has to fit
/// into etcd.
const MOST_OBJECTS: usize = 4000;
/// etcd's size limit for one object, less a margin for the fields that the cluster adds.
const LARGEST_OBJECT: usize = 1_500_000;
/// An unreferenced part is kept until it is this old, because another command may be about to refer to it.
const UNUSED_FOR: chrono::TimeDelta = chrono::TimeDelta::minutes(10);
/// How long a Bundle may be `Stalled` before waiting for it fails. A cluster may refuse an object for a moment, for
/// example while an add-on's own webhook is starting.
const STALL_GRACE: Duration = Duration::from_secs(10);

/// A change to a Bundle. A field that is `None` keeps its current value.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct BundleChange {
    /// The Bundle's objects, each with its origin, such as a file name, for error messages.
    pub objects: Vec<(String, Manifest)>,
    /// The selector for the clusters to deliver to. It is required for a new Bundle.
    pub clusters: Option<Selector>,
    /// The namespace for objects that name none.
    pub namespace: Option<String>,
    /// The clusters in each stage of a roll-out: a number or a percentage.
    pub batch: Option<String>,
    /// The Bundles that must be healthy first.
    pub depends_on: Option<Vec<String>>,
}

/// One version of a Bundle. It refers to the objects by digest, so it is small enough for an annotation.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Version {
    content: Option<Content>,
    helm: Option<Helm>,
    namespace: Option<String>,
}

impl Platform {
    /// Creates or updates a Bundle, and replaces all its objects with those in `change`. Its Helm chart, if it has one,
    /// is kept.
    pub async fn put_bundle(&self, name: &str, change: BundleChange) -> anyhow::Result<()> {
        let (key, old) = self.read_bundle(name).await?;
        let mut spec = old.as_ref().map(|old| old.spec.clone()).unwrap_or_default();
        ensure!(
            old.is_some() || change.clusters.is_some(),
            "a new Bundle needs --clusters. An empty value selects every cluster"
        );
        spec.clusters = change.clusters.unwrap_or(spec.clusters);
        spec.depends_on = change.depends_on.unwrap_or(spec.depends_on);
        spec.namespace = change.namespace.or(spec.namespace);
        spec.rollout = change
            .batch
            .map(|batch| Rollout { batch: batch.parse::<u32>().map_or(batch.into(), Value::from) })
            .or(spec.rollout);
        spec.manifests.clear();
        spec.check().map_err(anyhow::Error::msg)?;
        ensure!(!change.objects.is_empty(), "the files hold no object");
        ensure!(
            change.objects.len() <= MOST_OBJECTS,
            "a Bundle may have {MOST_OBJECTS} objects, and these are {}. Split it",
            change.objects.len()
        );
        let mut seen = HashSet::new();
        for (origin, manifest) in &change.objects {
            spec.check_object(manifest, &mut seen).map_err(anyhow::Error::msg).with_context(|| origin.clone())?;
            ensure!(
                serde_json::to_vec(&manifest.object)?.len() <= LARGEST_OBJECT,
                "{origin}: no cluster can store the {} {}, which has over {LARGEST_OBJECT} bytes",
                manifest.kind(),
                manifest.name()
            );
        }
        spec.content =
            self.store_parts(name, change.objects.into_iter().map(|(_, manifest)| manifest.object).collect()).await?;
        self.write_bundle(&key, old, spec).await
    }

    /// Rolls a Bundle back to the objects that its clusters had before its last change.
    pub async fn undo_bundle(&self, name: &str) -> anyhow::Result<()> {
        let (key, old) = self.read_bundle(name).await?;
        let old = old.with_context(|| format!("there is no Bundle {name}"))?;
        // During a roll-out, the clusters that it has not reached still have the previous version in their Deliveries.
        // That works even if the Bundle was not changed with `berth bundle`, and so has no history annotation.
        let (payload, deliveries) = (old.payload(), self.deliveries_of(&key).await?);
        let outdated =
            deliveries.iter().filter(|delivery| !delivery.spec.has_payload_of(&payload)).max_by_key(|delivery| {
                (
                    delivery.is_healthy(),
                    delivery.spec.revision.rsplit('/').next().and_then(|generation| generation.parse::<i64>().ok()),
                )
            });
        let (manifests, Version { content, helm, namespace }) = match (
            outdated.map(|delivery| &delivery.spec),
            history(&old),
        ) {
            (Some(spec), _) if old.spec.rollout.is_some() => (
                spec.inline_objects().cloned().collect(),
                Version { content: spec.content.clone(), helm: spec.helm.clone(), namespace: spec.namespace.clone() },
            ),
            (_, Some([before, after])) if after == version_of(&old.spec) && old.spec.manifests.is_empty() => {
                (vec![], before)
            }
            _ => bail!(
                "no earlier version of {name} is known: it is new, or was last changed without `berth bundle`, and no cluster has an older one. Publish the one that you want"
            ),
        };
        let spec = BundleSpec { manifests, content, helm, namespace, ..old.spec.clone() };
        self.write_bundle(&key, Some(old), spec).await
    }

    /// Waits until every cluster that a Bundle selects has applied it or is asleep, and returns its status.
    pub async fn wait_for_bundle(&self, name: &str) -> anyhow::Result<BundleStatus> {
        let (started, mut stalled_since, mut last_reported) = (Instant::now(), None, String::new());
        loop {
            let bundle = self.read_bundle(name).await?.1.context("the Bundle was deleted")?;
            let (status, counts) = (&bundle.status, &bundle.status.detail);
            if bundle.is_observed() && !status.is_stalled() && counts.applied + counts.asleep == counts.clusters {
                return Ok(counts.clone());
            }
            let message = if bundle.is_observed() { status.message() } else { "the tenancy service has not seen it" };
            stalled_since =
                (bundle.is_observed() && status.is_stalled()).then(|| stalled_since.unwrap_or_else(Instant::now));
            ensure!(stalled_since.is_none_or(|since| since.elapsed() < STALL_GRACE), "{message}");
            ensure!(started.elapsed() < self.timeout, "gave up waiting, and the Bundle stays: {message}");
            if bundle.is_observed() && message != last_reported {
                last_reported = message.into();
                self.report(Progress::Waiting(last_reported.clone()));
            }
            sleep((started.elapsed() / 40).clamp(Duration::from_millis(20), Duration::from_millis(250))).await;
        }
    }

    async fn read_bundle(&self, name: &str) -> anyhow::Result<(Key, Option<Bundle>)> {
        let key = Key::platform(Kind::Bundle, "", name)?;
        let bundle = self.api.get(&(&key).into()).await?.as_ref().map(Bundle::from_platform).transpose()?;
        ensure!(
            bundle.as_ref().is_none_or(|bundle| !bundle.meta.is_deleting()),
            "the Bundle {name} is being deleted. Wait until it is gone"
        );
        Ok((key, bundle))
    }

    async fn deliveries_of(&self, bundle: &Key) -> anyhow::Result<Vec<Delivery>> {
        let all = self.list(Kind::Delivery, "").await?;
        Ok(all
            .iter()
            .filter_map(|delivery| Delivery::from_platform(delivery).ok())
            .filter(|delivery| delivery.source_key().as_ref() == Some(bundle))
            .collect())
    }

    async fn store_parts(&self, bundle: &str, objects: Vec<Value>) -> anyhow::Result<Option<Content>> {
        let text = packed::pack(&objects)?;
        let content = Content {
            digest: names::digest(&text),
            parts: text.len().div_ceil(PART_BYTES) as u32,
            objects: objects.len() as u32,
        };
        for (part, bytes) in (0..).zip(text.as_bytes().chunks(PART_BYTES)) {
            let entries = Secret([(Content::KEY.into(), str::from_utf8(bytes)?.into())].into());
            let mut secret = opaque_secret(SYSTEM_NAMESPACE, &content.secret_name(bundle, part), &entries);
            secret.metadata.labels = Some([(LABEL.into(), names::long_hash(&[bundle]))].into());
            self.api.apply_as(&secret).await?;
        }
        Ok(Some(content).filter(|_| !objects.is_empty()))
    }

    async fn write_bundle(&self, key: &Key, old: Option<Bundle>, spec: BundleSpec) -> anyhow::Result<()> {
        let mut history = old.as_ref().and_then(history);
        if let Some(old) = old
            .as_ref()
            .filter(|old| version_of(&old.spec) != version_of(&spec) || old.spec.manifests != spec.manifests)
        {
            let mut before = version_of(&old.spec);
            if before.content.is_none() && !old.spec.manifests.is_empty() {
                before.content = self.store_parts(key.name(), old.spec.objects().collect()).await?;
            }
            history = Some([before, version_of(&spec)]);
        }
        let annotations = json!({PREVIOUS: history.as_ref().map(to_text)});
        let written = match &old {
            None => {
                self.api
                    .create(
                        &Resource::from(Kind::Bundle).within(""),
                        &crate::manifests::manifest(key, Default::default(), &spec)?,
                    )
                    .await?
            }
            Some(old) => {
                let berth_model::Op::Patch(_, mut patch) = old.replace_spec(&spec).op else {
                    bail!("the spec cannot be replaced")
                };
                patch["metadata"] = json!({"uid": old.meta.uid, "annotations": annotations});
                self.api.merge(&key.into(), &patch).await?
            }
        };
        let deliveries = self.deliveries_of(key).await?;
        let in_use = history
            .iter()
            .flatten()
            .map(|version| &version.content)
            .chain(deliveries.iter().map(|delivery| &delivery.spec.content))
            .chain([&spec.content]);
        let names =
            in_use.flatten().flat_map(|content| (0..content.parts).map(|part| content.secret_name(key.name(), part)));
        self.own_and_prune_parts(key, &written, names.collect()).await
    }

    /// Makes the Bundle the owner of its parts, so that they are deleted with it, and deletes the parts that are no
    /// longer referenced.
    async fn own_and_prune_parts(&self, key: &Key, bundle: &Value, in_use: HashSet<String>) -> anyhow::Result<()> {
        let parts = Resource::SECRETS
            .within(SYSTEM_NAMESPACE)
            .with("labelSelector", &format!("{LABEL}={}", names::long_hash(&[key.name()])));
        let owners = Some(vec![OwnerReference {
            api_version: Kind::Bundle.api_version(),
            kind: Kind::Bundle.name().into(),
            name: key.name().into(),
            uid: bundle.uid().unwrap_or_default().into(),
            ..OwnerReference::default()
        }]);
        for part in self.api.list(&parts).await? {
            let path = Resource::SECRETS.object(SYSTEM_NAMESPACE, part.name());
            if !in_use.contains(part.name())
                && part.created().is_some_and(|made| chrono::Utc::now() - made > UNUSED_FOR)
            {
                self.api.delete_if(&path, Preconditions::default()).await?;
            } else if part.object_meta().owner_references != owners {
                self.api.merge(&path, &json!({"metadata": {"ownerReferences": owners}})).await?;
            }
        }
        Ok(())
    }
}

fn version_of(spec: &BundleSpec) -> Version {
    Version { content: spec.content.clone(), helm: spec.helm.clone(), namespace: spec.namespace.clone() }
}

/// The Bundle's versions before and after `berth bundle` last changed it.
fn history(bundle: &Bundle) -> Option<[Version; 2]> {
    serde_json::from_str(bundle.meta.annotation(PREVIOUS)?).ok()
}
