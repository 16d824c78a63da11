//! Installs Berth's CRDs, RBAC and admission policies in a plane.

use anyhow::{Context as _, bail};
use berth_kube::{Api, Discovery, ObjectExt, Resource};
use berth_model::{DnsLabel, crd, well_known};
use futures::future::try_join_all;

use super::{namespaces, policies, rbac};
use crate::state::Settings;

/// Label on the system namespace: the name of the plane that this API server is.
const PLANE_LABEL: &str = "berth.dev/plane";

/// Installs or upgrades the CRDs and the policies, and waits until the kinds are served.
pub async fn install(api: &Api, plane: &DnsLabel, settings: &Settings) -> anyhow::Result<()> {
    claim(api, plane).await?;
    namespaces::ensure_not_a_space(api, well_known::CREDENTIALS_NAMESPACE).await?;
    namespaces::ensure_namespace(api, well_known::CREDENTIALS_NAMESPACE).await?;
    let mut objects = crd::for_plane(plane);
    let crds: Vec<_> = objects.iter().map(|crd| Resource::CRDS.object("", crd.name())).collect();
    for policy in policies::embedded(plane)?.into_iter().chain(rbac::for_plane(plane, settings)) {
        objects.push(serde_json::to_value(policy)?);
    }
    // Going through discovery gives a clear error on an API server that is too old for ValidatingAdmissionPolicies.
    let discovery = Discovery::default();
    for object in objects {
        let name = format!("{:?} {:?}", object.kind(), object.name());
        discovery.apply(api, object).await.with_context(|| format!("cannot install {name} in plane {plane}"))?;
    }
    try_join_all(crds.iter().map(|crd| api.established(crd))).await?;
    Ok(())
}

/// Labels an API server as this plane, and fails if it is labelled as another. If one API server were added under two
/// names, two watchers would publish its requests, and each request would get two clusters.
pub async fn claim(api: &Api, plane: &DnsLabel) -> anyhow::Result<()> {
    let system = well_known::SYSTEM_NAMESPACE;
    let claimed = namespaces::label(api, system, PLANE_LABEL).await.with_context(|| format!("plane {plane}"))?;
    if let Some(other) = claimed.filter(|other| **other != **plane) {
        bail!("this API server is the plane {other}, as the label {PLANE_LABEL} on its namespace {system} says");
    }
    let mut namespace = namespaces::named(system);
    namespace.metadata.labels = Some([(PLANE_LABEL.into(), plane.to_string())].into());
    Ok(api.apply_as(&namespace).await.map(drop)?)
}
