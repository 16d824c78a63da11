//! Reads and creates objects of Berth's kinds as the model's types.

use berth_kube::{Api, ObjectExt, Resource};
use berth_model::{DnsLabel, Key, Object, Spec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::Value;

fn parse<S: Spec>(plane: &DnsLabel, object: &Value) -> anyhow::Result<Object<S>> {
    let key = Key::new(plane, S::KIND, object.namespace(), object.name())?;
    Ok(Object::parse(key, &serde_json::to_vec(object)?)?)
}

/// Reads an object; `None` if there is none.
pub async fn get<S: Spec>(api: &Api, key: &Key) -> anyhow::Result<Option<Object<S>>> {
    api.get(&key.into()).await?.map(|object| parse(key.plane(), &object)).transpose()
}

/// Reads the platform plane's objects in one namespace or, for `""`, in all. Fails if one does not parse.
pub async fn list<S: Spec>(platform: &Api, namespace: &str) -> anyhow::Result<Vec<Object<S>>> {
    let objects = platform.list(&Resource::from(S::KIND).within(namespace)).await?;
    objects.iter().map(|object| parse(&DnsLabel::platform(), object)).collect()
}

/// Reads the platform plane's objects in all namespaces, and skips those that do not parse.
pub async fn list_valid<S: Spec>(platform: &Api) -> anyhow::Result<Vec<Object<S>>> {
    let objects = platform.list(&Resource::from(S::KIND).within("")).await?;
    Ok(objects.iter().filter_map(|object| Object::from_platform(object).ok()).collect())
}

/// Creates an object. Its name is taken from the key.
pub async fn create<S: Spec + Serialize>(
    api: &Api,
    key: &Key,
    metadata: ObjectMeta,
    spec: S,
) -> anyhow::Result<Object<S>> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Manifest<S> {
        api_version: String,
        kind: &'static str,
        metadata: ObjectMeta,
        spec: S,
    }
    let metadata = ObjectMeta { name: Some(key.name().into()), ..metadata };
    let manifest = Manifest { api_version: S::KIND.api_version(), kind: S::KIND.name(), metadata, spec };
    let collection = Resource::from(S::KIND).within(key.namespace());
    parse(key.plane(), &api.create(&collection, &serde_json::to_value(manifest)?).await?)
}
