//! Creates namespaces in a plane, and refuses to keep credentials in a space.

use anyhow::ensure;
use berth_kube::Api;
use berth_model::well_known;
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};

pub(super) fn named(name: &str) -> Namespace {
    Namespace { metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }, ..Namespace::default() }
}

/// Creates a namespace unless it exists.
pub async fn ensure_namespace(api: &Api, name: &str) -> anyhow::Result<()> {
    Ok(api.apply_as(&named(name)).await.map(drop)?)
}

/// The value of a namespace's label; `None` if the label or the namespace does not exist.
pub(super) async fn label(api: &Api, namespace: &str, key: &str) -> anyhow::Result<Option<String>> {
    Ok(api.get_as::<Namespace>("", namespace).await?.and_then(|found| found.metadata.labels?.remove(key)))
}

/// Fails if a namespace is a space, whose members can read its Secrets.
pub async fn ensure_not_a_space(api: &Api, namespace: &str) -> anyhow::Result<()> {
    ensure!(
        label(api, namespace, well_known::ACCOUNT).await?.is_none(),
        "the namespace {namespace} is a space, whose members can read its Secrets. Choose another"
    );
    Ok(())
}
