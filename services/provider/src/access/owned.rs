//! Making, finding and removing objects that carry Berth's marks. Nothing else in a target is ever changed.

use anyhow::{Context as _, ensure};
use berth_kube::{Api, Error, Resource};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::objects::{ACCOUNTS_NAMESPACE, CLUSTER_MARK, Place, REVOCATION_ORDER, Wanted};

const MADE_BY: &str = "app.kubernetes.io/managed-by";

/// Makes an object or brings it up to date, and returns it.
pub(super) async fn put(api: &Api, place: &Place, wanted: &Wanted) -> anyhow::Result<Value> {
    let (collection, body) = (place.resource.within(&place.namespace), &wanted.body);
    let mut created = api.create(&collection, body).await;
    if wanted.makes_namespace && created.as_ref().is_err_and(Error::lacks_namespace) {
        make_namespace(api, &place.namespace).await?;
        created = api.create(&collection, body).await;
    }
    if !created.as_ref().is_err_and(|fault| fault.code() == Some(409)) {
        return Ok(created?);
    }
    let old = api.get(&place.path()).await?.with_context(|| format!("{} is being replaced", place.name))?;
    ensure!(
        wanted.owns(&old),
        "the {} {} exists in the cluster and is not this request's. Choose another name",
        body["kind"],
        place.name
    );
    if old["roleRef"] != body["roleRef"] {
        remove(api, place, &old).await?;
        return Ok(api.create(&collection, body).await?);
    }
    if wanted.is_met_by(&old) {
        return Ok(old);
    }
    let mut patch = body.clone();
    patch["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"].clone();
    Ok(api.merge(&place.path(), &patch).await?)
}

pub(super) async fn make_namespace(api: &Api, name: &str) -> Result<(), Error> {
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {MADE_BY: "berth"}}});
    match api.create(&Resource::NAMESPACES.within(""), &namespace).await {
        Err(fault) if fault.code() != Some(409) => Err(fault),
        _ => Ok(()),
    }
}

/// The objects of these sorts that have a label.
pub(super) async fn find(
    api: &Api,
    resources: &[Resource],
    label: &str,
    value: &str,
) -> Result<Vec<(Place, Value)>, Error> {
    let lists = resources.iter().map(|resource| async move {
        let objects = api.list(&resource.within("").with("labelSelector", &format!("{label}={value}"))).await?;
        let text = |object: &Value, field| object["metadata"][field].as_str().unwrap_or_default().to_owned();
        Ok(objects
            .into_iter()
            .map(|object| {
                (
                    Place {
                        resource: resource.clone(),
                        namespace: text(&object, "namespace"),
                        name: text(&object, "name"),
                    },
                    object,
                )
            })
            .collect::<Vec<_>>())
    });
    Ok(try_join_all(lists).await?.into_iter().flatten().collect())
}

/// Removes this very object, and no later one of its name.
pub(super) async fn remove(api: &Api, place: &Place, object: &Value) -> Result<(), Error> {
    // RBAC honours a binding for as long as someone's finalizer holds it.
    if place.resource != Resource::NAMESPACES && !object["metadata"]["finalizers"].is_null() {
        api.merge(&place.path(), &json!({"metadata": {"uid": object["metadata"]["uid"], "finalizers": null}})).await?;
    }
    if !object["metadata"]["deletionTimestamp"].is_null() {
        return Ok(());
    }
    api.delete(&place.path(), json!({"uid": object["metadata"]["uid"]})).await.map(drop)
}

/// Removes the bindings, then the roles and accounts, that have a label and are not to be kept.
pub(super) async fn prune(
    api: &Api,
    label: &str,
    value: &str,
    keep: impl Fn(&Place, &Value) -> bool,
) -> Result<(), Error> {
    let [bindings, rest] = REVOCATION_ORDER.map(|resources| find(api, resources, label, value));
    for found in <[_; 2]>::from(futures::try_join!(bindings, rest)?) {
        try_join_all(
            found
                .iter()
                .filter(|(place, object)| !keep(place, object))
                .map(|(place, object)| remove(api, place, object)),
        )
        .await?;
    }
    Ok(())
}

/// Takes out of a borrowed cluster what Berth put in for one Cluster. Namespaces with users' data stay.
pub(crate) async fn vacate(api: &Api, identity: &str) -> Result<(), Error> {
    prune(api, CLUSTER_MARK, identity, |_, _| false).await?;
    let place = Place { resource: Resource::NAMESPACES, namespace: String::new(), name: ACCOUNTS_NAMESPACE.into() };
    let Some(namespace) =
        api.get(&place.path()).await?.filter(|namespace| namespace["metadata"]["labels"][MADE_BY] == "berth")
    else {
        return Ok(());
    };
    // Another Cluster may point at the same API server.
    if api
        .list(&Resource::ACCOUNTS.within(ACCOUNTS_NAMESPACE))
        .await?
        .iter()
        .all(|account| account["metadata"]["name"] == "default")
    {
        remove(api, &place, &namespace).await?;
    }
    Ok(())
}
