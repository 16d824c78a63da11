//! Stores a kubeconfig that is for one person alone.
//!
//! Everyone who may ask for access in a namespace can read its Secrets. So this Secret goes into a separate namespace,
//! in which users have no rights by default. A Role and a RoleBinding let its user read that one Secret.

use berth_kube::{Path, Resource, opaque_secret};
use berth_model::{
    Failure, Key, Secret, Written,
    kinds::{RBAC, Ref},
    names,
    well_known::{self, CREDENTIALS_NAMESPACE},
};
use k8s_openapi::{
    api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};

use crate::watcher::Watcher;

pub(crate) fn secret_name(request: &Key, uid: &str) -> String {
    names::private_secret(request.namespace(), request.name(), uid)
}

pub(crate) fn secret_path(request: &Key, uid: &str) -> Path {
    Resource::SECRETS.object(CREDENTIALS_NAMESPACE, &secret_name(request, uid))
}

impl Watcher {
    pub(crate) async fn write_private_kubeconfig(
        &self,
        request: &Key,
        uid: &str,
        user: &str,
        entries: &Secret,
    ) -> Result<Written, Failure> {
        // Check that the request still exists. The Secret is in another namespace and has no owner reference, so
        // garbage collection would never remove it.
        self.live(request, Some(uid)).await?;
        self.delete_shared_kubeconfig(request, uid).await?;
        let (api, name) = (self.api(), secret_name(request, uid));
        let mut secret = opaque_secret(CREDENTIALS_NAMESPACE, &name, entries);
        secret.metadata.annotations =
            Some([(well_known::FOR_REQUEST.into(), format!("{}/{uid}", Ref::from(request)))].into());
        let secret_uid = api.apply_as(&secret).await?.metadata.uid.unwrap_or_default();

        let owner = OwnerReference {
            api_version: "v1".into(),
            kind: "Secret".into(),
            name: name.clone(),
            uid: secret_uid,
            ..Default::default()
        };
        let metadata = ObjectMeta { owner_references: Some(vec![owner]), ..secret.metadata };
        let rule = PolicyRule {
            api_groups: Some(vec![String::new()]),
            resources: Some(vec!["secrets".into()]),
            resource_names: Some(vec![name.clone()]),
            verbs: vec!["get".into()],
            non_resource_urls: None,
        };
        api.apply_as(&Role { metadata: metadata.clone(), rules: Some(vec![rule]) }).await?;
        let subject = |name| Subject { api_group: Some(RBAC.into()), kind: "User".into(), name, namespace: None };
        let role_ref = RoleRef { api_group: RBAC.into(), kind: "Role".into(), name: name.clone() };
        let subjects = Some(well_known::user_names(user).into_iter().map(subject).collect());
        api.apply_as(&RoleBinding { metadata, role_ref, subjects }).await?;
        Ok(Written { name: Some(name), ..Written::default() })
    }
}
