//! API discovery, and applying or deleting manifests of any kind.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use berth_model::manifest::Manifest;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    Api, Error, Path, Resource, Submission,
    submission::{self, Operation},
};

/// The few fields that are read from an applied object. The parser skips the rest, however large it is.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    kind: String,
    metadata: StoredMeta,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredMeta {
    deletion_timestamp: Option<IgnoredAny>,
}

/// A cache of the kinds that one API server serves. A miss asks the server again, so new CRDs are found.
#[derive(Clone, Default)]
pub struct Discovery(Arc<Mutex<HashMap<(String, String), Resource>>>);

impl Discovery {
    /// Finds a kind's resource.
    pub async fn resource(&self, api: &Api, api_version: &str, kind: &str) -> Result<Resource, Error> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(resource) = known().get(&(api_version.into(), kind.into())) {
            return Ok(resource.clone());
        }
        let mut kinds = Vec::new();
        // A name with a slash is a subresource, such as `pods/log`.
        for served in api.served(api_version).await?.into_iter().filter(|served| !served.name.contains('/')) {
            let resource = Resource {
                api_version: api_version.to_owned().into(),
                plural: served.name.into(),
                namespaced: served.namespaced,
            };
            known().insert((api_version.into(), served.kind.clone()), resource);
            kinds.push(served.kind);
        }
        known().get(&(api_version.into(), kind.into())).cloned().ok_or_else(|| {
            let offer =
                if kinds.is_empty() { "is not served here".into() } else { format!("has only {}", kinds.join(", ")) };
            Error::Status {
                code: 404,
                message: format!("unknown kind {kind:?}: the apiVersion {api_version:?} {offer}"),
                details: Default::default(),
            }
        })
    }

    /// Finds a manifest's URL, and its namespace: `default` unless it gives one, and empty if its kind is
    /// cluster-scoped.
    pub async fn locate(&self, api: &Api, manifest: &Manifest) -> Result<(Path, String), Error> {
        submission::check(manifest)?;
        let resource = self.resource(api, manifest.api_version(), manifest.kind()).await?;
        Ok(path_and_namespace(&resource, manifest.namespace(), manifest.name()))
    }

    /// Applies or deletes a user's manifest through the connection `user`, and returns what was done, such as
    /// "created". `own` is Berth's own connection, which is used only for discovery. `namespace` is set as soon as it
    /// is known, so that the caller can report it with an error too.
    pub async fn submit(
        &self,
        own: &Api,
        user: &Api,
        manifest: &Manifest,
        delete: bool,
        namespace: &mut String,
    ) -> Result<&'static str, Error> {
        self.send(own, user, &Submission::new(manifest, delete), namespace).await
    }

    /// Like [`Self::submit`], for a manifest that has been encoded beforehand.
    pub async fn send(
        &self,
        own: &Api,
        user: &Api,
        object: &Submission,
        namespace: &mut String,
    ) -> Result<&'static str, Error> {
        self.send_with_own_namespace(own, (user, "default"), object, namespace).await
    }

    /// Like [`Self::send`], for a user who has a namespace of their own, `home`. An object that names no namespace may
    /// go there: see [`Api::default_namespace`].
    pub async fn send_with_own_namespace(
        &self,
        own: &Api,
        (user, home): (&Api, &str),
        object: &Submission,
        namespace: &mut String,
    ) -> Result<&'static str, Error> {
        let operation = object.operation.as_ref().map_err(Error::clone)?;
        let resource = self.resource(own, &object.api_version, &object.kind).await?;
        let wanted = match object.namespace() {
            Some(named) => named,
            None => user.default_namespace(&resource, home).await?,
        };
        let path;
        (path, *namespace) = path_and_namespace(&resource, Some(wanted), object.name());
        let (code, answer) = match operation {
            Operation::Apply { json } => user.apply_json(&path, json.to_vec()).await?,
            Operation::Delete { uid } => {
                return match user.delete_if(&path, Preconditions { uid: uid.clone(), resource_version: None }).await {
                    Err(error) if error.code() == Some(409) && uid.is_some() => {
                        Ok("already gone; a newer object has its name")
                    }
                    deleted => Ok(if deleted? { "deleted" } else { "already gone" }),
                };
            }
        };
        // A proxy may answer 200 with an HTML page, although nothing was stored.
        let stored: Stored = serde_json::from_slice(&answer)
            .map_err(|_| Error::Transport("the API server's answer is not an object".into()))?;
        if stored.kind == "CustomResourceDefinition" {
            // Wait until the new kind is served, because the file's next object may be of that kind. If it never is,
            // that object's own result says so.
            let _ = user.established(&path).await;
        }
        Ok(match (code == 201, stored.metadata.deletion_timestamp.is_none()) {
            (true, _) => "created",
            (false, true) => "applied",
            (false, false) => "applied, but it is being deleted",
        })
    }

    /// Applies an object that Berth itself wrote.
    pub async fn apply(&self, api: &Api, object: serde_json::Value) -> Result<serde_json::Value, Error> {
        let manifest = Manifest::new(object);
        let (path, _) = self.locate(api, &manifest).await?;
        Ok(api.apply(&path, &manifest.object).await?.1)
    }
}

fn path_and_namespace(resource: &Resource, namespace: Option<&str>, name: &str) -> (Path, String) {
    let namespace = if resource.namespaced { namespace.unwrap_or("default") } else { "" };
    (resource.object(namespace, name), namespace.into())
}
