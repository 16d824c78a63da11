use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cluster, ClusterProfile, LocalRef};
use crate::{DnsLabel, Key, Kind, Reason, well_known};

/// A Kubernetes cluster that a provider makes or has imported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// The ClusterProfile, which selects the provider.
    pub profile: String,
    /// Whether one request holds the cluster, or several.
    pub tenancy: Tenancy,
    /// The purposes that the cluster serves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1))]
    pub purposes: Vec<String>,
    /// The desired Kubernetes version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Kubernetes>,
    /// Objects that configure the provider. For an imported cluster, the first names its kubeconfig Secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_configs: Vec<LocalRef>,
}

impl ClusterSpec {
    /// The desired Kubernetes version, if any.
    pub fn version(&self) -> Option<&str> {
        self.kubernetes.as_ref()?.version.as_deref().filter(|version| !version.is_empty())
    }

    /// The key of the ClusterProfile; `None` if the name is not valid.
    pub fn profile_key(&self) -> Option<Key> {
        Key::platform(Kind::ClusterProfile, "", &self.profile).ok()
    }
}

/// How many requests a cluster serves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Tenancy {
    /// A single request in the cluster's whole life.
    #[default]
    Exclusive,
    /// Several at once.
    Shared,
}

/// The desired Kubernetes version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Kubernetes {
    /// A full or partial version, such as "1.34".
    pub version: Option<String>,
}

/// Where a cluster is reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterStatus {
    /// The API server's URL. Prefer endpoints.
    pub api_server: Option<String>,
    /// API server URLs (apiserver-external for users, apiserver-internal for workers), and any published ports.
    pub endpoints: Vec<Endpoint>,
    /// Whatever the provider wants to record.
    #[schemars(extend("type" = "object", "x-kubernetes-preserve-unknown-fields" = true))]
    pub provider_status: Option<Value>,
}

/// A named URL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    /// What the URL is for.
    pub name: String,
    /// The URL.
    pub url: String,
}

impl Endpoint {
    /// The name prefix of the API server's own endpoints. Any other endpoint of a worker's cluster is a published port.
    pub const API_SERVER: &str = "apiserver-";
}

/// What Berth's own workers keep in `status.providerStatus`. A third-party provider may keep anything in that field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerRecord {
    /// The name of the real cluster.
    pub identity: String,
    /// A hash of the driver's input when it last succeeded. The driver runs again when its input differs.
    pub revision: String,
    /// Its nodes, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Nodes>,
}

/// The nodes that one of Berth's own drivers gave a cluster. It is kept as `status.providerStatus.nodes`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nodes {
    /// How many there are.
    pub count: u32,
    /// Whether they are simulated: their pods are reported as running, but no container runs.
    pub simulated: bool,
}

impl Nodes {
    /// A message for users that describes a cluster with these nodes, and what does not work on such a cluster.
    pub fn describe(self) -> String {
        let (count, nodes) = (self.count, if self.count == 1 { "node" } else { "nodes" });
        if self.simulated {
            format!("a cluster with {count} simulated {nodes}: pods are reported as running, but nothing really runs")
        } else {
            format!("a cluster with {count} {nodes} in Docker, on which NetworkPolicies have no effect")
        }
    }
}

/// Identifies a ClusterRequest that is bound to a Cluster. It includes the plane, because a uid is unique only within
/// one plane.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tenant {
    /// The request's plane.
    pub plane: DnsLabel,
    /// The request's uid.
    pub uid: String,
}

impl Tenant {
    /// The finalizer that binds this tenant to a Cluster.
    pub fn finalizer(&self) -> String {
        format!("{}{}", well_known::TENANT_FINALIZER, self.uid)
    }

    /// The annotation that records this tenant's plane.
    pub fn plane_annotation(&self) -> String {
        format!("{}{}", well_known::TENANT_PLANE, self.uid)
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.plane, self.uid)
    }
}

/// The phases of a Cluster.
pub mod cluster_phase {
    /// Being made or changed.
    pub const PROGRESSING: &str = "Progressing";
    /// Its API server passes the health probe.
    pub const READY: &str = "Ready";
    /// Its API server has stopped passing the health probe.
    pub const NOT_READY: &str = "Not Ready";
    /// Its driver has failed.
    pub const ERROR: &str = "Error";
    /// Being deleted.
    pub const TERMINATING: &str = "Terminating";
    /// No worker probes it.
    pub const UNKNOWN: &str = "Unknown";
}

impl Cluster {
    /// The type of the condition that says whether a cluster sleeps.
    pub const ASLEEP: &str = "Asleep";

    /// Whether its processes are stopped until a client next calls its API server. A sleeping cluster is still Ready.
    pub fn is_asleep(&self) -> bool {
        self.status.holds(Self::ASLEEP)
    }

    /// Whether its worker has refused to create it, for a reason that retrying will not fix.
    pub fn is_refused(&self) -> bool {
        use Reason::*;
        !self.has_been_ready()
            && matches!(self.status.reason().into(), SnapshotUnusable | UnsupportedVersion | InvalidParameters)
    }

    /// Whether the worker may destroy it: it has a deletion timestamp, is not protected, and has no finalizer left but
    /// the provider's. Until all of that holds, a deleted cluster keeps running.
    pub fn can_tear_down(&self) -> bool {
        self.meta.is_deleting()
            && self.meta.finalizers == [well_known::PROVIDER_FINALIZER]
            && !self.meta.flag(well_known::PROTECTED)
    }

    /// Whether it has ever been ready, which shows in its status having endpoints.
    pub fn has_been_ready(&self) -> bool {
        !self.status.detail.endpoints.is_empty()
    }

    /// Its nodes, if one of Berth's own drivers gave it any. It is `None` until the cluster has been ready once.
    pub fn nodes(&self) -> Option<Nodes> {
        self.worker_record().filter(|_| self.has_worker())?.nodes
    }

    /// What a worker has recorded in its status. It is `None` until the cluster has been ready once.
    pub fn worker_record(&self) -> Option<WorkerRecord> {
        WorkerRecord::deserialize(self.status.detail.provider_status.as_ref()?).ok()
    }

    /// A warning to add to the message that gives a user this cluster, if its nodes are simulated.
    pub fn simulation_notice(&self) -> Option<String> {
        self.nodes().filter(|nodes| nodes.simulated).map(Nodes::describe)
    }

    /// The endpoints of the ports that its nodes publish.
    pub fn published_ports(&self) -> impl Iterator<Item = &Endpoint> {
        let endpoints = self.status.detail.endpoints.iter();
        endpoints.filter(|endpoint| self.has_worker() && !endpoint.name.starts_with(Endpoint::API_SERVER))
    }

    /// The requests that are bound to the cluster.
    pub fn tenants(&self) -> impl Iterator<Item = Tenant> {
        let uids = self.meta.finalizers.iter().filter_map(|name| name.strip_prefix(well_known::TENANT_FINALIZER));
        uids.map(|uid| {
            let plane = self.meta.annotation(&format!("{}{uid}", well_known::TENANT_PLANE));
            Tenant {
                plane: plane.and_then(|plane| plane.parse().ok()).unwrap_or_else(DnsLabel::platform),
                uid: uid.into(),
            }
        })
    }

    /// Whether this request is bound to the cluster.
    pub fn binds(&self, tenant: &Tenant) -> bool {
        let plane = self.meta.annotation(&tenant.plane_annotation());
        self.meta.has_finalizer(&tenant.finalizer()) && plane.unwrap_or(&DnsLabel::platform()) == &*tenant.plane
    }

    /// Whether the cluster is in a warm pool: started in advance, and not yet bound to a request.
    pub fn is_warm(&self) -> bool {
        self.meta.label(well_known::WARM) == Some("true") && self.tenants().next().is_none()
    }

    /// Whether it is labelled as warm although it has already served a request, as can happen after a restore.
    pub fn is_already_used(&self) -> bool {
        self.is_warm() && (self.meta.flag(well_known::USED) || self.status.reason() == Reason::AlreadyUsed)
    }

    /// Whether it is the platform plane of another Berth installation, or runs kiosk. Berth copies Accounts to such a
    /// cluster, and creates no spaces on it.
    pub fn is_child_plane(&self) -> bool {
        self.meta.flag(well_known::CHILD_PLANE)
    }

    /// Whether one of Berth's workers has claimed it. Berth cannot apply objects to a third-party provider's cluster.
    pub fn has_worker(&self) -> bool {
        self.meta.annotations.contains_key(well_known::WORKER)
    }

    /// The provider group and the id of the worker that has claimed it.
    pub fn claim(&self) -> Option<(&str, &str)> {
        let claim = self.meta.label(well_known::PROVIDER).zip(self.meta.annotation(well_known::WORKER));
        claim.filter(|_| self.meta.has_finalizer(well_known::PROVIDER_FINALIZER))
    }

    /// Whether the driver operation that creates it is still pending or running.
    pub fn is_first_operation(&self) -> bool {
        use Reason::*;
        match self.status.reason().into() {
            Provisioning => true,
            WaitingForWorker | NoWorker | WaitingForSlot | DriverSlow => {
                !self.has_been_ready() && !self.is_being_removed()
            }
            _ => self.status.reason().is_empty(),
        }
    }

    /// Whether the driver operation that creates it holds, or is waiting for, one of its worker's slots. The slots
    /// limit how many operations run at once. An operation that is reported as `DriverSlow` has released its slot.
    pub fn needs_first_slot(&self) -> bool {
        self.is_first_operation() && !self.meta.is_ignored() && self.status.reason() != Reason::DriverSlow
    }

    /// Whether the scheduler has reported that no live worker manages it. The cluster may still be running, so this
    /// alone does not make it broken.
    pub fn has_no_live_worker(&self) -> bool {
        self.status.reason() == Reason::NoWorker
    }

    /// Whether its driver has begun to remove it, or is about to.
    pub fn is_being_removed(&self) -> bool {
        use Reason::*;
        self.status.phase == cluster_phase::TERMINATING
            && matches!(
                self.status.reason().into(),
                Deleting | WaitingForSlot | DriverSlow | WaitingForDriver | DriverFailed | NoWorker
            )
    }

    /// Whether its worker can apply Deliveries to it: it is Ready, or is waiting only for its Bundles.
    pub fn takes_deliveries(&self) -> bool {
        self.status.is_ready() || self.status.reason() == Reason::WaitingForBundles
    }

    /// Whether its provider reports the phase `Ready`.
    pub fn is_ready(&self) -> bool {
        self.status.phase == cluster_phase::READY
    }

    /// Whether its provider reports that it has failed. A cluster with no status yet is not broken.
    pub fn is_broken(&self) -> bool {
        [cluster_phase::NOT_READY, cluster_phase::ERROR, "Failed"].contains(&&*self.status.phase)
    }
}

/// A type of cluster that a provider offers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterProfileSpec {
    /// The provider; for Berth's own drivers, the group of workers.
    pub provider_ref: LocalRef,
    /// The provider's configuration for this profile.
    pub provider_config_ref: LocalRef,
    /// The Kubernetes versions on offer.
    pub supported_versions: Vec<SupportedVersion>,
}

/// A Kubernetes version on offer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SupportedVersion {
    /// The full version, such as "1.34.3".
    #[schemars(length(min = 5))]
    pub version: String,
    /// Whether this version is deprecated.
    #[serde(default)]
    pub deprecated: bool,
}

impl ClusterProfile {
    /// The key of its ProviderConfig; `None` if the name is not valid.
    pub fn config_key(&self) -> Option<Key> {
        Key::platform(Kind::ProviderConfig, "", &self.spec.provider_config_ref.name).ok()
    }

    /// Whether Berth's own workers serve this profile, as opposed to a third-party provider.
    pub fn is_ours(&self) -> bool {
        self.meta.annotations.contains_key(well_known::PARAMETERS)
    }
}
