//! Finds the real clusters and namespaces that no plane has a record of, which are called *unmanaged* or *stray*. After
//! a restore, those that were made after the backup are in this state.
//!
//! | What | On the command line | Its kind in `berth get orphans` |
//! |---|---|---|
//! | A real cluster that no Cluster refers to | `stray/NAME` | `StrayCluster` |
//! | A space's or a request's namespace in a cluster | `namespace/CLUSTER/NAME` | `StrayNamespace` |

use anyhow::Context as _;
use berth_host::Archive;
use berth_install::{StateFolder, compose::Project};
use berth_kube::{Api, ObjectExt, Resource};
use berth_model::{
    DnsLabel, Kind, Time,
    json::{AnyCondition, Document, api_time, named, to_value},
    kinds::*,
    well_known,
};
use berth_provider::drivers::Found;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::Value;

use crate::{objects, stored};

/// All stray clusters and namespaces, in the shape of Kubernetes objects, so that they can be printed beside real ones.
pub async fn list(state: &StateFolder) -> anyhow::Result<Vec<Value>> {
    let platform = state.admin(&DnsLabel::platform(), None).await?;
    let (clusters, namespaces) = (find(state, &platform).await?, namespaces(&platform).await?);
    let namespaces = namespaces.iter().map(|(cluster, namespace)| namespace_item(cluster, namespace));
    Ok(clusters.iter().map(cluster_item).chain(namespaces).collect())
}

/// The stray namespaces that the workers have reported, each with its Cluster.
pub(crate) async fn namespaces(platform: &Api) -> anyhow::Result<Vec<(Cluster, StrayNamespace)>> {
    let mut strays = Vec::new();
    for cluster in objects::list_valid::<ClusterSpec>(platform).await? {
        for stray in cluster.stray_namespaces() {
            // A worker's report can be a minute old, so check that the space has not been recreated since.
            let space = match SpaceSpec::key(&stray.name) {
                Some(key) => objects::get::<SpaceSpec>(platform, &key).await?,
                None => None,
            };
            let owners = space.map(|space| space.reference().owner()).zip(stray.space.as_ref());
            if owners.is_none_or(|(owner, forgotten)| owner != forgotten.owner) {
                strays.push((cluster.clone(), stray));
            }
        }
    }
    Ok(strays)
}

/// The `local` and `docker` clusters that no Cluster in a backup refers to.
pub(crate) async fn not_in(state: &StateFolder, archive: &Archive) -> Vec<Found> {
    let clusters = stored::all::<ClusterSpec>(archive);
    let is_managed = |found: &Found| {
        clusters.iter().any(|cluster| cluster.meta.annotation(well_known::IDENTITY) == Some(&found.identity))
    };
    let found = Found::local(&state.path).into_iter().chain(containers(state).await.unwrap_or_default());
    found.filter(|found| !is_managed(found)).collect()
}

/// The unmanaged cluster with this identity.
pub(crate) async fn get(state: &StateFolder, platform: &Api, identity: &str) -> anyhow::Result<Found> {
    let found = find(state, platform).await?.into_iter().find(|cluster| cluster.identity == identity);
    found.with_context(|| format!("there is no stray cluster named {identity}. `berth get orphans` lists them"))
}

async fn find(state: &StateFolder, platform: &Api) -> anyhow::Result<Vec<Found>> {
    let mut found = real_clusters(state, platform).await?;
    // Only the metadata is read, so that a Cluster whose spec does not parse still counts as its cluster's owner.
    let objects = platform.list(&Resource::from(Kind::Cluster).within("")).await?;
    let is_managed =
        |identity: &str| objects.iter().any(|cluster| cluster.annotation(well_known::IDENTITY) == Some(identity));
    found.retain(|cluster| !is_managed(&cluster.identity));
    if !found.is_empty() {
        // A cluster that was deleted normally between the two reads above would look unmanaged. A Cluster object is
        // removed only after its real cluster is gone, so listing the real clusters again rules that out.
        let later = real_clusters(state, platform).await?;
        found.retain(|cluster| later.iter().any(|later| later.identity == cluster.identity));
    }
    Ok(found)
}

/// Every cluster that this installation's workers have made and not removed.
async fn real_clusters(state: &StateFolder, platform: &Api) -> anyhow::Result<Vec<Found>> {
    let mut found = [Found::local(&state.path), Found::recorded(&state.path)].concat();
    match containers(state).await {
        Ok(containers) => found.extend(containers),
        // Most hosts that do not use the docker driver have no Docker either, and need no warning about it.
        Err(error) => {
            let configs = objects::list_valid::<ProviderConfigSpec>(platform).await?;
            if configs.iter().any(|config| config.spec.docker.is_some()) {
                berth_terminal::waiting(format!("unmanaged clusters in Docker are not listed: {error:#}"));
            }
        }
    }
    Ok(found)
}

async fn containers(state: &StateFolder) -> anyhow::Result<Vec<Found>> {
    let network = Project::of(state).await?.map(|project| project.clusters_network());
    Found::containers(&state.path, network.as_deref()).await
}

#[derive(Serialize)]
struct StrayClusterSpec<'a> {
    driver: &'a str,
    cluster: &'a Option<String>,
    profile: &'a Option<String>,
}

#[derive(Serialize)]
struct StrayNamespaceSpec<'a> {
    cluster: String,
    account: Option<&'a String>,
}

#[derive(Serialize)]
struct StrayStatus<'a> {
    phase: &'a str,
    conditions: [AnyCondition<'a>; 1],
}

/// An object of a kind that no plane stores.
fn item(kind: &str, name: &str, created: Option<Time>, spec: impl Serialize, phase: &str, message: String) -> Value {
    let ready = AnyCondition { r#type: "Ready", status: "False", reason: "Stray", message: &message };
    let metadata = ObjectMeta { creation_timestamp: created.and_then(api_time), ..named(name) };
    let object = Document::new(Kind::Access.api_version(), kind, metadata, spec);
    to_value(object.with_status(StrayStatus { phase, conditions: [ready] }))
}

fn cluster_item(cluster: &Found) -> Value {
    let Found { identity, driver, place, object, profile, created, is_running } = cluster;
    let made_for = object.as_ref().map(|object| format!(", made for Cluster {object},")).unwrap_or_default();
    let message = format!(
        "{place}{made_for} holds a cluster that no Cluster names. \
         Run `berth adopt stray/{identity}` or `berth destroy stray/{identity}`"
    );
    let phase = match (*driver, is_running) {
        // It is known only from a worker's record, which does not say whether it runs.
        ("other", _) => "Unknown",
        (_, true) => "Running",
        (_, false) => "Stopped",
    };
    let spec = StrayClusterSpec { driver, cluster: object, profile };
    item("StrayCluster", identity, *created, spec, phase, message)
}

fn namespace_item(cluster: &Cluster, stray: &StrayNamespace) -> Value {
    let (kind, owner) = if stray.space.is_some() { ("space", "space") } else { ("namespace", "ClusterRequest") };
    let object = format!("{kind}/{}/{}", cluster.key.name(), stray.name);
    let message = format!(
        "{} holds this namespace of a {owner} that is missing. Run `berth adopt {object}` or `berth destroy {object}`",
        cluster.key
    );
    let account = stray.space.as_ref().map(|space| &space.account);
    let spec = StrayNamespaceSpec { cluster: Ref::from(&cluster.key).to_string(), account };
    item("StrayNamespace", &stray.name, stray.created, spec, "Active", message)
}
