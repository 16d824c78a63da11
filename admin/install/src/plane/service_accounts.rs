//! Service accounts with long-lived tokens: for teams, and for Berth's services in an external plane.

use berth_kube::{Api, Login, Resource};
use berth_model::well_known::SYSTEM_NAMESPACE;
use k8s_openapi::{
    api::core::v1::{Secret, ServiceAccount},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Preconditions},
};

/// Creates a service account unless it exists, and returns a login whose token lasts until the account is removed.
pub async fn login(api: &Api, name: &str) -> anyhow::Result<Login> {
    let mut metadata =
        ObjectMeta { name: Some(name.into()), namespace: Some(SYSTEM_NAMESPACE.into()), ..ObjectMeta::default() };
    api.apply_as(&ServiceAccount { metadata: metadata.clone(), ..ServiceAccount::default() }).await?;
    metadata.annotations = Some([("kubernetes.io/service-account.name".into(), name.into())].into());
    let secret = Secret { metadata, type_: Some("kubernetes.io/service-account-token".into()), ..Secret::default() };
    Ok(api.endpoint().with_token(api.await_token(&secret).await?))
}

/// Deletes a service account and its token.
pub async fn remove(api: &Api, name: &str) -> anyhow::Result<()> {
    for resource in [Resource::SECRETS, Resource::SERVICE_ACCOUNTS] {
        api.delete_if(&resource.object(SYSTEM_NAMESPACE, name), Preconditions::default()).await?;
    }
    Ok(())
}
