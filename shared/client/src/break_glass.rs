//! Asking for access to a cluster that the user has not requested, which an AccessPolicy has to allow.

use std::time::Duration;

use anyhow::ensure;
use berth_bus::events::Action;
use berth_model::{
    Kind,
    kinds::{AccessRequestSpec, Ref, Rights, RoleRef},
};

use crate::{
    client::Client,
    manifests::manifest,
    operation::{Operation, format_duration},
};

/// The options for [`Client::request_access`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AccessOptions {
    /// The Cluster.
    pub cluster: Ref,
    /// The roles to bind in that cluster.
    pub roles: Vec<RoleRef>,
    /// How long the access lasts, from its approval if it needs one.
    pub ttl: Option<Duration>,
}

impl AccessOptions {
    /// These roles on this cluster, for as long as the policy allows.
    pub fn new(cluster: Ref, roles: Vec<RoleRef>) -> Self {
        Self { cluster, roles, ttl: None }
    }
}

impl Client {
    /// Creates or updates an AccessRequest that this user owns. [`Self::wait_for_access`] gives its kubeconfig, and
    /// [`Self::release`] revokes it.
    pub async fn request_access(&self, name: &str, options: &AccessOptions) -> anyhow::Result<()> {
        let mut operation = Operation::start(self);
        if let Some(existing) = operation.read::<AccessRequestSpec>(name).await? {
            self.check_owner(name, &existing.object.meta, "Choose another name").await?;
            ensure!(
                existing.object.spec.request_ref.is_none(),
                "{name} is the access to a requested cluster. Choose another name"
            );
        }
        let spec = AccessRequestSpec {
            cluster_ref: Some(options.cluster.clone()),
            token: Some(Rights { role_refs: options.roles.clone(), ..Rights::default() }),
            ttl: options.ttl.map(format_duration),
            ..AccessRequestSpec::default()
        };
        let request = manifest(&self.key(Kind::AccessRequest, name)?, self.own_metadata().await?, spec)?;
        operation.submit(Action::Apply, &[request]).await
    }
}
