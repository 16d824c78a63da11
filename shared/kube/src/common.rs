//! Reads that both the watcher and the command line make.

use std::time::Duration;

use berth_model::kinds::phase;
use serde_json::Value;

use crate::{Api, Error, Path, Resource, secret_entries};

impl Api {
    /// An AccessRequest's kubeconfig, if its current generation is granted.
    pub async fn granted_kubeconfig(&self, request: &Value) -> Result<Option<String>, Error> {
        let (meta, status) = (&request["metadata"], &request["status"]);
        let is_granted = status["phase"] == phase::GRANTED && status["observedGeneration"] == meta["generation"];
        let (true, Some(namespace), Some(name)) =
            (is_granted, meta["namespace"].as_str(), status["secretRef"]["name"].as_str())
        else {
            return Ok(None);
        };
        let secret = self.get(&Resource::SECRETS.object(namespace, name)).await?;
        Ok(secret.and_then(|secret| secret_entries(&secret).0.remove("kubeconfig")))
    }

    /// The name under which the server knows this user.
    pub async fn user(&self) -> Result<String, Error> {
        let review = serde_json::json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let answer = self.create(&Path::fixed("/apis/authentication.k8s.io/v1/selfsubjectreviews"), &review).await?;
        Ok(answer["status"]["userInfo"]["username"].as_str().unwrap_or_default().into())
    }

    /// Waits until a CustomResourceDefinition's kind is served and can be discovered.
    pub async fn established(&self, definition: &Path) -> Result<(), Error> {
        for _ in 0..400 {
            let crd = self.get(definition).await?.unwrap_or_default();
            let spec = &crd["spec"];
            let version = spec["versions"].as_array().into_iter().flatten().find(|version| version["served"] == true);
            let Some((group, version)) =
                spec["group"].as_str().zip(version.and_then(|version| version["name"].as_str()))
            else {
                break;
            };
            let served = self.get(&Path::group(&format!("{group}/{version}"))).await?.unwrap_or_default();
            if served["resources"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|resource| resource["name"] == spec["names"]["plural"])
            {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        Err(Error::invalid(format!("{definition} is not served; its conditions say why")))
    }
}
