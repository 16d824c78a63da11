//! Reads from an API server that both the watcher and the client library need.

use std::time::Duration;

use berth_model::{
    Status,
    kinds::{AccessRequestStatus, phase},
};
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::APIResource,
};
use serde::Deserialize;
use serde_json::Value;

use crate::{Api, Error, ObjectExt, Path, Resource, secret_entries, typed::parse};

impl Api {
    /// An AccessRequest's kubeconfig, if its current generation is granted and this user may read it.
    pub async fn granted_kubeconfig(&self, request: &Value) -> Result<Option<String>, Error> {
        let meta = request.object_meta();
        let status = request.status_as::<Status<AccessRequestStatus>>().unwrap_or_default();
        if status.phase != phase::GRANTED || Some(status.observed_generation) != meta.generation {
            return Ok(None);
        }
        let AccessRequestStatus { secret_ref, private_secret_ref: private, .. } = &status.detail;
        let (namespace, name) = match (private, secret_ref) {
            (Some(private), _) => (&*private.namespace, &private.name),
            (None, Some(beside)) => (request.namespace(), &beside.name),
            (None, None) => return Ok(None),
        };
        let secret = match self.get(&Resource::SECRETS.object(namespace, name)).await {
            // The API server's RBAC authorizer sees the requester's new RoleBinding only after a short delay. Until
            // then, treat a 403 as "not granted yet".
            Err(error) if error.code() == Some(403) && private.is_some() => None,
            secret => secret?,
        };
        Ok(secret.and_then(|secret| secret_entries(&secret).0.remove("kubeconfig")))
    }

    /// The resources of one API version; none if it is not served.
    pub async fn served(&self, api_version: &str) -> Result<Vec<APIResource>, Error> {
        /// Some aggregated APIs give their list another `apiVersion` or `kind`, which `APIResourceList` would refuse.
        #[derive(Deserialize)]
        struct List {
            resources: Option<Vec<APIResource>>,
        }
        let Some(list) = self.get(&Path::group(api_version)).await? else { return Ok(vec![]) };
        List::deserialize(list)
            .map(|list| list.resources.unwrap_or_default())
            .map_err(|error| Error::Transport(format!("the discovery of {api_version} does not parse: {error}")))
    }

    /// Waits until a CustomResourceDefinition's kind is served and can be discovered.
    pub async fn established(&self, definition: &Path) -> Result<(), Error> {
        for _ in 0..400 {
            let Some(crd) = self.get(definition).await? else { break };
            let spec = parse::<CustomResourceDefinition>(crd)?.spec;
            let Some(version) = spec.versions.iter().find(|version| version.served) else { break };
            let served = self.served(&format!("{}/{}", spec.group, version.name)).await?;
            if served.iter().any(|resource| resource.name == spec.names.plural) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        Err(Error::invalid(format!("{definition} is not served; its conditions say why")))
    }
}
