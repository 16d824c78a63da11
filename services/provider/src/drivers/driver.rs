//! The interface that every driver implements.

use anyhow::Context as _;
use berth_host::wake_proxy::Remote;
use berth_kube::{Api, Login};
use berth_model::{
    DnsLabel, Explanation, Key, Reason, Secret,
    kinds::{Cluster, Endpoint, Nodes, ProviderConfig, SupportedVersion},
    well_known,
};
use futures::future::LocalBoxFuture;
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// Annotation on a Cluster: its *footprint*, a list of what its driver has created for it and must later delete. The
/// format is up to the driver.
pub const FOOTPRINT: &str = "berth.dev/footprint";

/// What a driver is asked to make or remove.
pub(crate) struct DriverInput<'a> {
    pub cluster: &'a Cluster,
    /// The real cluster's name. It is the same in every attempt, on every worker.
    pub identity: &'a str,
    /// The Kubernetes version to run. It is the spec's version or, if that is refused (see `plan::versions`), the
    /// version that the cluster already runs.
    pub version: Option<&'a str>,
    pub parameters: Map<String, Value>,
    /// The Kubernetes versions that the cluster's profile supports.
    pub offered: &'a [SupportedVersion],
    /// The Secret that [`Driver::source`] asked for, if it exists.
    pub source: Option<Secret>,
    /// Whether the cluster has lost its data, and is to be recreated empty.
    pub has_lost_data: bool,
}

impl DriverInput<'_> {
    /// The uid of the snapshot to start from. It is `None` once the cluster has been ready, because the snapshot would
    /// then overwrite the cluster's own data.
    pub(super) fn snapshot(&self) -> anyhow::Result<Option<DnsLabel>> {
        let uid = self.cluster.meta.annotation(well_known::SNAPSHOT_UID).filter(|_| !self.cluster.has_been_ready());
        Ok(uid.map(str::parse).transpose()?)
    }

    /// Whether a new cluster should be able to sleep.
    pub(super) fn sleeps(&self) -> bool {
        self.cluster.meta.annotation(well_known::SLEEP_AFTER).is_some()
    }

    /// The login in the source Secret. `name` is the Secret's name, for error messages. The kubeconfig may set a proxy,
    /// which is allowed here because an admin has written it.
    pub(super) fn source_login(&self, name: &str) -> anyhow::Result<Login> {
        let secret = self.source.as_ref().with_context(|| format!("the Secret {name} does not exist"))?;
        let kubeconfig = secret
            .0
            .get("kubeconfig")
            .with_context(|| format!("the Secret {name} has no text under the key kubeconfig"))?;
        let login = Login::parse_with_proxy(kubeconfig.as_bytes()).with_context(|| format!("the Secret {name}"))?;
        Ok(Login { proxy: login.proxy.clone().or_else(|| login.proxy_from_environment()), ..login })
    }
}

/// The `anyhow` context that marks an error as permanent: retrying will not help. It gets its own reason in the status,
/// so that whoever has asked for the cluster is told at once.
#[derive(Debug)]
pub(crate) enum Refusal {
    Snapshot,
    Parameters,
}

impl Refusal {
    /// The reason for the status of a Cluster whose driver has failed with this error.
    pub fn reason(error: &anyhow::Error) -> Reason {
        match error.downcast_ref() {
            Some(Self::Snapshot) => Reason::SnapshotUnusable,
            Some(Self::Parameters) => Reason::InvalidParameters,
            None => Reason::DriverFailed,
        }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Snapshot => "its snapshot cannot be used",
            Self::Parameters => "the profile's parameters are invalid. Correct them in its ProviderConfig",
        })
    }
}

/// How many bytes of logs a cluster's owner gets. They are delivered in a Secret, which holds at most 1 MiB.
pub(super) const LOG_BYTES: usize = 900_000;

/// A cluster that exists.
pub(crate) struct Provisioned {
    /// An admin's login, with the address at which the worker reaches the cluster.
    pub login: Login,
    /// The API server's URL for users, if it differs from the one in `login`.
    pub public_url: Option<String>,
    /// Its nodes, if the driver made any itself.
    pub nodes: Option<Nodes>,
    /// Where its nodes' published ports are reached.
    pub ports: Vec<Endpoint>,
}

impl Provisioned {
    /// A cluster of which the driver knows only the API server.
    pub fn new(login: Login, public_url: Option<String>) -> Self {
        Self { login, public_url, nodes: None, ports: vec![] }
    }
}

/// The result of a driver's operation that has not failed.
pub(crate) enum Progress<T> {
    Done(T),
    /// Not finished. The worker reports this and calls the driver again later.
    Waiting(Explanation),
}

/// What a finished [`Driver::delete`] has done.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Removal {
    Removed,
    /// Nothing of the cluster was where the driver looked. It may be gone already, or run somewhere else.
    NothingFound,
}

impl Removal {
    pub fn of(was_found: bool) -> Self {
        if was_found { Self::Removed } else { Self::NothingFound }
    }
}

pub(crate) type Operation<'a, T> = LocalBoxFuture<'a, anyhow::Result<Progress<T>>>;

/// One way to create and delete real clusters. `ensure` and `delete` must be idempotent, and safe to cancel at any
/// point.
pub(crate) trait Driver {
    /// Makes the cluster, or adopts and repairs what an earlier attempt left.
    fn ensure<'a>(&'a self, input: &'a DriverInput) -> Operation<'a, Provisioned>;

    /// Removes the cluster. It succeeds if the cluster does not exist.
    fn delete<'a>(&'a self, input: &'a DriverInput) -> Operation<'a, Removal>;

    /// For a cluster that has been ready before: a message that says which of its data is gone, if any is. The worker
    /// asks before calling `ensure`, which would recreate the cluster without that data.
    fn missing_data<'a>(&'a self, _input: &'a DriverInput) -> LocalBoxFuture<'a, anyhow::Result<Option<String>>> {
        Box::pin(async { Ok(None) })
    }

    /// Describes what this `ensure` is about to create, for a later `delete`, by which time the configuration may have
    /// changed. The worker stores it on the Cluster, as [`FOOTPRINT`], before it calls `ensure`.
    fn footprint(&self, _input: &DriverInput) -> anyhow::Result<Option<String>> {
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

    /// Renews a running cluster's certificates that are due for renewal. Returns a new login if the given login is due
    /// for renewal too.
    fn renew<'a>(&'a self, _identity: &'a str, _login: &'a Login) -> LocalBoxFuture<'a, anyhow::Result<Option<Login>>> {
        Box::pin(async { Ok(None) })
    }

    /// The address and key of the wake proxy of a cluster that has been ready before; `None` if it cannot sleep.
    fn wake_proxy<'a>(&'a self, _identity: &'a str) -> LocalBoxFuture<'a, anyhow::Result<Option<Remote>>> {
        Box::pin(async { Ok(None) })
    }

    /// Whether the cluster stops and starts its own programs when its wake proxy changes state. If not, the worker
    /// calls [`Self::sleep`] to stop them, and `ensure` to start them.
    fn follows_wake_proxy(&self) -> bool {
        false
    }

    /// Stops the cluster's programs. Its wake proxy is already in the state `Asleep`, and keeps callers waiting.
    fn sleep<'a>(&'a self, _identity: &'a str) -> LocalBoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// The tail of each program's log, by the program's name. Together they are at most [`LOG_BYTES`] long.
    fn logs<'a>(&'a self, _input: &'a DriverInput) -> LocalBoxFuture<'a, anyhow::Result<BTreeMap<String, Vec<u8>>>> {
        Box::pin(async { anyhow::bail!("its driver cannot read a cluster's logs; only local and docker can") })
    }

    /// A description of this driver's clusters, for their users. It is not used for a cluster with
    /// [`Provisioned::nodes`], which is described by its nodes.
    fn description(&self) -> &'static str;

    /// A quick local check, made in every probe, for a failure that the API server's `/readyz` cannot show.
    fn check(&self, _identity: &str) -> anyhow::Result<()> {
        Ok(())
    }

    /// Fails unless a pod could start on the [`Provisioned::nodes`]. It is part of every probe.
    fn check_nodes<'a>(&'a self, _api: &'a Api, _nodes: Nodes) -> LocalBoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// The Cluster or ProviderConfig whose spec names a Secret that the driver needs. The worker reads that Secret into
    /// [`DriverInput::source`].
    fn source<'a>(&self, _cluster: &'a Cluster, _config: &'a ProviderConfig) -> anyhow::Result<Option<&'a Key>> {
        Ok(None)
    }

    /// Whether the cluster existed before Berth and is someone else's. Its credential is then not copied, and deleting
    /// its Cluster only removes Berth's objects from it.
    fn is_imported(&self) -> bool {
        false
    }
}
