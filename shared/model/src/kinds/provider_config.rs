use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Nothing, Ref};

/// Offers clusters through one driver, as one ClusterProfile per entry of profiles.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.local), has(self.docker), has(self.__import__), has(self.exec), has(self.manifest)].exists_one(set, set)",
        "message": "exactly one of local, docker, import, exec or manifest must be set",
    },
    {
        "rule": "[has(self.local), has(self.docker), has(self.__import__), has(self.exec)] == [has(oldSelf.local), has(oldSelf.docker), has(oldSelf.__import__), has(oldSelf.exec)]",
        "message": "the driver is immutable, since only the driver that made a cluster can remove it",
    },
]))]
pub struct ProviderConfigSpec {
    /// The group of workers that serves it.
    #[serde(default = "default_group")]
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "provider is immutable"}]))]
    pub provider: String,
    /// Runs each control plane as processes on the worker's host.
    pub local: Option<Nothing>,
    /// Runs each control plane in a container.
    pub docker: Option<DockerConfig>,
    /// Imports existing clusters.
    pub import: Option<ImportConfig>,
    /// Runs a program that makes and removes clusters.
    pub exec: Option<ExecConfig>,
    /// Applies objects to a management cluster.
    pub manifest: Option<ManifestConfig>,
    /// How long one driver operation may take; 10m if absent.
    #[schemars(pattern(r"^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$"))]
    pub timeout: Option<String>,
    /// The profiles to offer.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub profiles: Vec<Profile>,
}

impl ProviderConfigSpec {
    /// The name of the driver that it configures.
    pub fn driver(&self) -> &'static str {
        match self {
            Self { local: Some(_), .. } => "local",
            Self { docker: Some(_), .. } => "docker",
            Self { import: Some(_), .. } => "import",
            Self { exec: Some(_), .. } => "exec",
            Self { manifest: Some(_), .. } => "manifest",
            _ => "unknown",
        }
    }
}

fn default_group() -> String {
    "default".into()
}

/// Settings of the docker driver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DockerConfig {
    /// Berth's image; the worker's own setting if absent.
    pub image: Option<String>,
}

/// Settings of the import driver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ImportConfig {
    /// Uses the worker's own credentials instead of a Secret, so that no plane holds them.
    pub own_credentials: bool,
}

/// Settings of the exec driver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExecConfig {
    /// The name of a file in the worker's drivers folder.
    #[schemars(length(max = 255), pattern(r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$"))]
    pub program: String,
}

/// Settings of the manifest driver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestConfig {
    /// A Secret in the platform plane that holds the management cluster's kubeconfig under the key kubeconfig.
    pub management_secret_ref: Ref,
    /// The objects that make one cluster. Their strings may hold ${NAME}, ${VERSION} and the profile's parameters.
    #[schemars(length(min = 1))]
    pub objects: Vec<Map<String, Value>>,
    /// The Secret in the management cluster in which the new cluster's admin kubeconfig appears.
    pub kubeconfig_secret: SecretKey,
}

/// One entry of a Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The entry's key.
    pub key: String,
}

/// One type of cluster that the provider offers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    /// The ClusterProfile's name.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"))]
    pub name: String,
    /// Passed to the driver. Not a place for credentials: parameters travel on the bus.
    #[serde(default)]
    pub parameters: Map<String, Value>,
    /// The full Kubernetes versions offered, such as "1.34.3". The local and docker drivers detect their own.
    #[serde(default)]
    #[schemars(inner(length(min = 5)))]
    pub versions: Vec<String>,
}
