//! API discovery, and applying or deleting manifests of any kind.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use berth_model::manifest::Manifest;

use crate::{Api, Error, Path, Resource};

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

    /// Finds a manifest's URL, and its namespace: `default` unless it gives one, and empty if it can have none.
    pub async fn locate(&self, api: &Api, manifest: &Manifest) -> Result<(Path, String), Error> {
        match (manifest.kind(), &manifest.object) {
            ("Config", object) if object.get("clusters").is_some() => {
                return Err(Error::invalid("this is a kubeconfig; see `berth import`".into()));
            }
            ("", object) if object.get("scheduler").is_some() => {
                return Err(Error::invalid(
                    "this is OpenControlPlane's configuration; see `berth config import`".into(),
                ));
            }
            _ => {}
        }
        manifest.check().map_err(Error::invalid)?;
        let resource = self.resource(api, manifest.api_version(), manifest.kind()).await?;
        let namespace = if resource.namespaced { manifest.namespace().unwrap_or("default") } else { "" };
        Ok((resource.object(namespace, manifest.name()), namespace.into()))
    }

    /// Applies or deletes a user's manifest through `user`, and returns what was done, in words. `own` is Berth's
    /// connection, used for discovery. `namespace` is set as soon as it is known, so that the caller can report it with
    /// an error too.
    pub async fn submit(
        &self,
        own: &Api,
        user: &Api,
        manifest: &Manifest,
        delete: bool,
        namespace: &mut String,
    ) -> Result<&'static str, Error> {
        let path;
        (path, *namespace) = self.locate(own, manifest).await?;
        if delete {
            return match user.delete(&path, serde_json::json!({"uid": manifest.uid})).await {
                Err(error) if error.code() == Some(409) && manifest.uid.is_some() => {
                    Ok("already gone; a newer object has its name")
                }
                deleted => Ok(if deleted? { "deleted" } else { "already gone" }),
            };
        }
        let (created, stored) = user.apply(&path, &manifest.object).await?;
        if stored["kind"] == "CustomResourceDefinition" {
            // Wait until the new kind is served, because the file's next object may be of that kind. If it never is,
            // that object's own result says so.
            let _ = user.established(&path).await;
        }
        Ok(match (created, stored["metadata"]["deletionTimestamp"].is_null()) {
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
