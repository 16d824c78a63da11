//! The ways to get a cluster.

pub(crate) mod docker;
mod exec;
mod found;
mod import;
mod local;
mod manifest;
mod simulated;
mod template;

use anyhow::Context as _;
pub use berth_host::container::API_PORT as CONTAINER_PORT;
use berth_kube::{Api, Login};
use berth_model::{
    Key, Secret,
    kinds::{Cluster, Endpoint, Nodes, ProviderConfig, ProviderConfigSpec, SupportedVersion},
};
pub use docker::engine::use_docker_at;
pub(crate) use found::record;
pub use found::{Found, host_id};
use futures::future::LocalBoxFuture;
use serde_json::{Map, Value};

use crate::options::Options;

/// Annotation on a Cluster: see [`Driver::footprint`].
pub(crate) const FOOTPRINT: &str = "berth.dev/footprint";

/// What a driver is asked to make or remove.
pub(crate) struct Order<'a> {
    pub cluster: &'a Cluster,
    /// The real cluster's name. It is the same in every attempt, on every worker.
    pub identity: &'a str,
    /// The Kubernetes version to give it: the wanted one or, while that is refused, the one that it runs.
    pub version: Option<&'a str>,
    pub parameters: Map<String, Value>,
    pub offered: &'a [SupportedVersion],
    /// The Secret that [`Driver::source`] asked for, if it exists.
    pub source: Option<Secret>,
}

impl Order<'_> {
    /// The login in the source Secret, which messages call `name`.
    fn source_login(&self, name: &str) -> anyhow::Result<Login> {
        let secret = self.source.as_ref().with_context(|| format!("the Secret {name} does not exist"))?;
        let kubeconfig = secret
            .0
            .get("kubeconfig")
            .with_context(|| format!("the Secret {name} has no text under the key kubeconfig"))?;
        Login::parse(kubeconfig.as_bytes()).with_context(|| format!("the Secret {name}"))
    }
}

/// A cluster that exists.
pub(crate) struct Made {
    /// An admin's login, as the worker reaches the cluster.
    pub login: Login,
    /// The URL for users, if it differs.
    pub public_url: Option<String>,
    /// Its nodes, if the driver made any itself.
    pub nodes: Option<Nodes>,
    /// Where its nodes' published ports are reached.
    pub ports: Vec<Endpoint>,
}

impl Made {
    /// A cluster of which the driver knows only the API server.
    pub fn new(login: Login, public_url: Option<String>) -> Self {
        Self { login, public_url, nodes: None, ports: vec![] }
    }
}

pub(crate) enum Progress<T> {
    Done(T),
    /// Ask again later, because of this.
    Waiting(String),
}

pub(crate) type Operation<'a, T> = LocalBoxFuture<'a, anyhow::Result<Progress<T>>>;

/// Both operations are safe to repeat, and to drop at any point.
pub(crate) trait Driver {
    /// Makes the cluster, or adopts and repairs what an earlier attempt left.
    fn ensure<'a>(&'a self, order: &'a Order) -> Operation<'a, Made>;

    /// Removes the cluster. One that does not exist is done.
    fn delete<'a>(&'a self, order: &'a Order) -> Operation<'a, ()>;

    /// What `delete` will need to know about this `ensure`. It is kept on the Cluster first, as [`FOOTPRINT`].
    fn footprint(&self, _order: &Order) -> anyhow::Result<Option<String>> {
        Ok(None)
    }

    /// Replaces the API server's structured authentication configuration.
    fn authenticate<'a>(
        &'a self,
        _identity: &'a str,
        _configuration: &'a str,
    ) -> LocalBoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async {
            anyhow::bail!(
                "this cluster's driver cannot make it trust an OIDC issuer; only local and docker can. Ask for spec.token"
            )
        })
    }

    /// Renews the cluster's certificates that are due, while it serves. Returns a new login if this one is due.
    fn renew<'a>(&'a self, _identity: &'a str, _login: &'a Login) -> LocalBoxFuture<'a, anyhow::Result<Option<Login>>> {
        Box::pin(async { Ok(None) })
    }

    /// What users should know about such a cluster, unless it has [`Made::nodes`], which have a remark of their own.
    fn remark(&self) -> &'static str;

    /// Finds, at once, a fault that the API server's probe cannot show.
    fn check(&self, _identity: &str) -> anyhow::Result<()> {
        Ok(())
    }

    /// Fails unless a pod could start on the [`Made::nodes`]. It is part of every probe.
    fn check_nodes<'a>(&'a self, _api: &'a Api, _nodes: Nodes) -> LocalBoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// The object whose spec names a Secret that the driver needs.
    fn source<'a>(&self, _cluster: &'a Cluster, _config: &'a ProviderConfig) -> anyhow::Result<Option<&'a Key>> {
        Ok(None)
    }

    /// Whether the cluster is someone else's: its credential is not copied, and it is vacated instead of removed.
    fn borrows(&self) -> bool {
        false
    }
}

pub(crate) fn select<'a>(config: &'a ProviderConfigSpec, options: &'a Options) -> Option<Box<dyn Driver + 'a>> {
    Some(match config {
        ProviderConfigSpec { local: Some(_), .. } => Box::new(local::Local { options }),
        ProviderConfigSpec { docker: Some(config), .. } => Box::new(docker::Containers { config, options }),
        ProviderConfigSpec { import: Some(config), .. } => Box::new(import::Import { config, options }),
        ProviderConfigSpec { exec: Some(config), .. } => Box::new(exec::Exec { config, options }),
        ProviderConfigSpec { manifest: Some(config), .. } => Box::new(manifest::Management { config }),
        _ => return None,
    })
}
