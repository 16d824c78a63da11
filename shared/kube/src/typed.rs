//! The HTTP verbs for `k8s-openapi`'s types, in which a misspelt field does not compile.

use berth_model::json::to_value;
use futures::{Stream, StreamExt};
use k8s_openapi::{Metadata, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Api, Error, Path, Resource};

/// One of Kubernetes' own kinds.
pub trait Typed: Metadata<Ty = ObjectMeta, Scope: Scope> + Serialize + DeserializeOwned {}

impl<K: Metadata<Ty = ObjectMeta, Scope: Scope> + Serialize + DeserializeOwned> Typed for K {}

/// Whether a kind is namespaced or cluster-scoped.
pub trait Scope {
    /// Whether it is namespaced.
    const NAMESPACED: bool;
}

impl Scope for k8s_openapi::NamespaceResourceScope {
    const NAMESPACED: bool = true;
}

impl Scope for k8s_openapi::ClusterResourceScope {
    const NAMESPACED: bool = false;
}

/// A typed watch event.
pub enum Watched<K> {
    /// It was added or modified.
    Applied(K),
    /// It is gone. This was its last state.
    Deleted(K),
}

impl Resource {
    /// The resource of a kind.
    pub const fn of<K: Typed>() -> Self {
        Self::fixed(K::API_VERSION, K::URL_PATH_SEGMENT, K::Scope::NAMESPACED)
    }
}

impl Path {
    /// An object's API path, from the namespace and name in its metadata.
    pub fn of<K: Typed>(object: &K) -> Self {
        let ObjectMeta { namespace, name, .. } = object.metadata();
        Resource::of::<K>().object(namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
    }
}

/// Reads an API server's answer as its type.
pub(crate) fn parse<K: k8s_openapi::Resource + DeserializeOwned>(object: Value) -> Result<K, Error> {
    serde_json::from_value(object)
        .map_err(|error| Error::Transport(format!("the API server's answer is not a {}: {error}", K::KIND)))
}

impl Api {
    /// Reads an object; `None` if there is none.
    pub async fn get_as<K: Typed>(&self, namespace: &str, name: &str) -> Result<Option<K>, Error> {
        self.get(&Resource::of::<K>().object(namespace, name)).await?.map(parse).transpose()
    }

    /// Reads the objects in one namespace or, for `""`, in all.
    pub async fn list_as<K: Typed>(&self, namespace: &str) -> Result<Vec<K>, Error> {
        self.list(&Resource::of::<K>().within(namespace)).await?.into_iter().map(parse).collect()
    }

    /// Creates an object in the namespace that it names.
    pub async fn create_as<K: Typed>(&self, object: &K) -> Result<K, Error> {
        let collection = Resource::of::<K>().within(object.metadata().namespace.as_deref().unwrap_or_default());
        parse(self.create(&collection, &to_value(object)).await?)
    }

    /// Applies an object with server-side apply, and forces ownership of conflicting fields.
    pub async fn apply_as<K: Typed>(&self, object: &K) -> Result<K, Error> {
        parse(self.apply(&Path::of(object), &to_value(object)).await?.1)
    }

    /// Watches a collection, starting with an event for each existing object. The stream ends only with an error.
    pub async fn watch_as<K: Typed>(
        &self,
        collection: &Path,
    ) -> Result<impl Stream<Item = Result<Watched<K>, Error>> + use<K>, Error> {
        Ok(self.watch(collection, "").await?.filter_map(|event| {
            std::future::ready(match event {
                Ok(event) if event.change == "BOOKMARK" => None,
                Ok(event) if event.change == "DELETED" => Some(parse(event.object).map(Watched::Deleted)),
                event => Some(event.and_then(|event| parse(event.object)).map(Watched::Applied)),
            })
        }))
    }
}
