//! Gives Berth its own service account in a cluster that is imported with a credential that would soon expire.

use anyhow::Context as _;
use berth_kube::{Api, Login};
use berth_model::{kinds::RBAC, names, well_known};
use k8s_openapi::{
    api::{
        core::v1::{Secret, ServiceAccount},
        rbac::v1::{ClusterRoleBinding, RoleRef, Subject},
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};

use super::connection::Platform;

const NAMESPACE: &str = "kube-system";

impl Platform {
    /// Makes a service account with admin rights in the cluster that `target` leads to, and returns its login. The
    /// token has no expiry, because a token that expired while Berth was down would lock Berth out of the cluster.
    /// Deleting the Cluster removes the account.
    pub async fn create_admin_service_account(&self, target: &Api, cluster: &str) -> anyhow::Result<Login> {
        // Put the uid of the plane's `kube-system` namespace into the name, so that two installations that import the
        // same cluster do not remove each other's account.
        let plane = self
            .api
            .get_as::<k8s_openapi::api::core::v1::Namespace>("", NAMESPACE)
            .await?
            .and_then(|namespace| namespace.metadata.uid);
        let name =
            format!("{}{}", well_known::IMPORT_ACCOUNT_PREFIX, names::hash(&[&plane.unwrap_or_default(), cluster]));
        let mut metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
        let binding = ClusterRoleBinding {
            metadata: metadata.clone(),
            role_ref: RoleRef { api_group: RBAC.into(), kind: "ClusterRole".into(), name: "cluster-admin".into() },
            subjects: Some(vec![Subject {
                api_group: None,
                kind: "ServiceAccount".into(),
                name: name.clone(),
                namespace: Some(NAMESPACE.into()),
            }]),
        };
        let binding = target
            .apply_as(&binding)
            .await
            .context("cannot make an account for Berth with this kubeconfig, which must be an admin's")?;
        let owner = OwnerReference {
            api_version: format!("{RBAC}/v1"),
            kind: "ClusterRoleBinding".into(),
            name: name.clone(),
            uid: binding.metadata.uid.unwrap_or_default(),
            ..Default::default()
        };
        (metadata.namespace, metadata.owner_references) = (Some(NAMESPACE.into()), Some(vec![owner]));
        target.apply_as(&ServiceAccount { metadata: metadata.clone(), ..ServiceAccount::default() }).await?;
        metadata.annotations = Some([("kubernetes.io/service-account.name".into(), name.clone())].into());
        let secret =
            Secret { metadata, type_: Some("kubernetes.io/service-account-token".into()), ..Secret::default() };
        target.await_token(&secret).await.map(|token| target.endpoint().with_token(token))
    }
}
