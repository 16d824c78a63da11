//! Stands in for one cluster's kubelets, volume provisioner and load balancer controller. It writes the statuses that
//! they would write, and runs nothing.
//!
//! The modules `node`, `pod`, `volume` and `load_balancer` compute what to write, from an object and the time, without
//! I/O. This file makes the API calls. All state is in the cluster, so the process may be killed at any point.

mod address;
mod load_balancer;
mod node;
mod pod;
mod volume;
mod watch;

use std::{convert::Infallible, time::Duration};

use anyhow::Context as _;
use berth_kube::{Api, Error, Path, Typed};
use berth_model::json::to_value;
use http::Method;
use k8s_openapi::{
    api::{
        core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod, Service},
        storage::v1::StorageClass,
    },
    apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions, Time},
    jiff::Timestamp,
};

use crate::{address::PodAddresses, node::SimulatedNode, watch::RETRY};

const JSON: &str = "application/json";
/// How often each node's Lease is renewed. A kubelet uses the same interval.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// Simulates `count` nodes, whose kubelets claim to be of this Kubernetes version. It can fail only during start-up.
/// After that, it retries every error.
pub async fn run(api: &Api, count: u8, version: &str) -> anyhow::Result<Infallible> {
    let nodes: Vec<SimulatedNode> = (1..=count).map(SimulatedNode::new).collect();
    let mut addresses = PodAddresses::after(&api.list_as("").await.context("cannot list the pods")?);
    // Users may replace the default class with their own, and a restart must not bring it back.
    if api.list_as::<StorageClass>("").await.context("cannot list the StorageClasses")?.is_empty() {
        api.create_as(&volume::default_class()).await.context("cannot create the default StorageClass")?;
    }
    tokio::select! {
        never = send_heartbeats(api, &nodes, version) => Ok(never),
        never = watch::reconcile_all(api, async |pod| reconcile_pod(api, &nodes, &mut addresses, pod).await) => Ok(never),
        never = watch::reconcile_all(api, async |claim| reconcile_claim(api, claim).await) => Ok(never),
        never = watch::reconcile_all(api, async |volume| reconcile_volume(api, volume).await) => Ok(never),
        never = watch::reconcile_all(api, async |service| reconcile_service(api, service).await) => Ok(never),
    }
}

async fn send_heartbeats(api: &Api, nodes: &[SimulatedNode], version: &str) -> Infallible {
    loop {
        let mut pause = HEARTBEAT;
        for node in nodes {
            if let Err(error) = heartbeat(api, node, version).await {
                tracing::warn!("cannot report the node {}: {error}", node.name);
                // Retry soon only after a transient error. A refusal, as by a user's admission policy, is not likely to
                // end within a second.
                if error.is_outage() || matches!(error.code(), Some(404 | 409)) {
                    pause = RETRY;
                }
            }
        }
        tokio::time::sleep(pause).await;
    }
}

async fn heartbeat(api: &Api, node: &SimulatedNode, version: &str) -> Result<(), Error> {
    let stored = match api.get_as::<Node>("", &node.name).await? {
        Some(stored) => stored,
        None => api.create_as(&node.registration(version, &now())).await?,
    };
    api.apply_as(&node::lease(&stored, &now())).await?;
    let status = Some(node.status(stored.status.as_ref(), version, &now()));
    if status == stored.status { Ok(()) } else { replace_status(api, &Node { status, ..stored }).await }
}

async fn reconcile_pod(
    api: &Api,
    nodes: &[SimulatedNode],
    addresses: &mut PodAddresses,
    pod: &Pod,
) -> Result<(), Error> {
    match pod::plan(pod, nodes, addresses, &now()) {
        Some(pod::Step::Report(status)) => replace_status(api, &Pod { status: Some(*status), ..pod.clone() }).await,
        Some(pod::Step::Remove) => delete(api, pod).await,
        None => Ok(()),
    }
}

async fn reconcile_claim(api: &Api, claim: &PersistentVolumeClaim) -> Result<(), Error> {
    let Some(class) = volume::class_to_provision(claim) else { return Ok(()) };
    api.create_as(&volume::provision(claim, api.get_as("", class).await?.as_ref())).await.map(drop)
}

async fn reconcile_volume(api: &Api, volume: &PersistentVolume) -> Result<(), Error> {
    if volume::should_delete(volume) { delete(api, volume).await } else { Ok(()) }
}

async fn reconcile_service(api: &Api, service: &Service) -> Result<(), Error> {
    let Some(status) = load_balancer::status(service) else { return Ok(()) };
    replace_status(api, &Service { status: Some(status), ..service.clone() }).await
}

/// Replaces an object's status. The write is conditional on the object's resourceVersion.
async fn replace_status(api: &Api, object: &impl Typed) -> Result<(), Error> {
    api.send(Method::PUT, &Path::of(object).join("status"), JSON, Some(&to_value(object))).await.map(drop)
}

/// Deletes an object with no grace period. Its uid and resourceVersion are preconditions, because a StatefulSet gives a
/// replacement pod the same name, and that pod must not be deleted by mistake.
async fn delete(api: &Api, object: &impl Typed) -> Result<(), Error> {
    let meta = object.metadata();
    let options = DeleteOptions {
        grace_period_seconds: Some(0),
        preconditions: Some(Preconditions { uid: meta.uid.clone(), resource_version: meta.resource_version.clone() }),
        ..DeleteOptions::default()
    };
    api.send(Method::DELETE, &Path::of(object), JSON, Some(&to_value(options))).await.map(drop)
}

fn now() -> Time {
    Time(Timestamp::from_second(chrono::Utc::now().timestamp()).unwrap_or_default())
}

/// An object from its JSON form, for tests.
#[cfg(test)]
fn parse<K: Typed>(object: serde_json::Value) -> K {
    serde_json::from_value(object).unwrap()
}

#[cfg(test)]
fn at(second: i64) -> Time {
    Time(Timestamp::from_second(second).unwrap())
}
