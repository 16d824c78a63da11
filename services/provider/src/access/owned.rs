//! Creates, finds and deletes a grant's objects in a target. Only objects with Berth's owner labels are ever changed.

use anyhow::{Context as _, ensure};
use berth_kube::{Api, Error, ObjectExt, Resource};
use futures::future::try_join_all;
use k8s_openapi::{
    api::core::v1::{Namespace, ServiceAccount},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Preconditions},
};
use serde_json::{Value, json};

use super::objects::{ACCOUNTS_NAMESPACE, CLUSTER_LABEL, Desired, ObjectRef, REVOCATION_ORDER, RbacFields};

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// Creates or updates an object, and returns it.
pub(super) async fn create_or_update(api: &Api, object_ref: &ObjectRef, desired: &Desired) -> anyhow::Result<Value> {
    let (collection, body) = (object_ref.resource.within(&object_ref.namespace), &desired.body);
    let mut created = api.create(&collection, body).await;
    if desired.creates_namespace && created.as_ref().is_err_and(Error::lacks_namespace) {
        ensure_namespace(api, &object_ref.namespace).await?;
        created = api.create(&collection, body).await;
    }
    if !created.as_ref().is_err_and(|error| error.code() == Some(409)) {
        return Ok(created?);
    }
    let old = api.get(&object_ref.path()).await?.with_context(|| format!("{} is being replaced", object_ref.name))?;
    ensure!(
        desired.owns(&old),
        "the {:?} {} exists in the cluster and is not this request's. Choose another name",
        body.kind(),
        object_ref.name
    );
    // A binding's roleRef is immutable, so the binding has to be replaced.
    if RbacFields::of(&old).role_ref != desired.rbac.role_ref {
        remove(api, object_ref, &old).await?;
        return Ok(api.create(&collection, body).await?);
    }
    if desired.grants_same_rights_as(&old) {
        return Ok(old);
    }
    let mut patch = body.clone();
    patch["metadata"]["resourceVersion"] = old.resource_version().into();
    Ok(api.merge(&object_ref.path(), &patch).await?)
}

pub(super) async fn ensure_namespace(api: &Api, name: &str) -> Result<(), Error> {
    let labels = Some([(MANAGED_BY.into(), "berth".into())].into());
    let metadata = ObjectMeta { name: Some(name.into()), labels, ..ObjectMeta::default() };
    match api.create_as(&Namespace { metadata, ..Namespace::default() }).await {
        Err(error) if error.code() != Some(409) => Err(error),
        _ => Ok(()),
    }
}

/// Lists the objects of these resources that have a label, in all namespaces.
pub(super) async fn find(
    api: &Api,
    resources: &[Resource],
    label: &str,
    value: &str,
) -> Result<Vec<(ObjectRef, Value)>, Error> {
    let lists = resources.iter().map(|resource| async move {
        let objects = api.list(&resource.within("").with("labelSelector", &format!("{label}={value}"))).await?;
        let with_ref = |object: Value| (ObjectRef::new(resource.clone(), object.namespace(), object.name()), object);
        Ok(objects.into_iter().map(with_ref).collect::<Vec<_>>())
    });
    Ok(try_join_all(lists).await?.into_iter().flatten().collect())
}

/// Deletes an object. Its uid is a precondition, so an object that was recreated with the same name is not deleted.
pub(super) async fn remove(api: &Api, object_ref: &ObjectRef, object: &Value) -> Result<(), Error> {
    // RBAC honours a binding until it is really gone. So remove its finalizers first, or a user could keep their rights
    // by putting a finalizer on their own binding.
    if object_ref.resource != Resource::NAMESPACES && object.has_finalizers() {
        api.merge(&object_ref.path(), &json!({"metadata": {"uid": object.uid(), "finalizers": null}})).await?;
    }
    if object.is_deleting() {
        return Ok(());
    }
    let same_object = Preconditions { uid: object.uid().map(Into::into), resource_version: None };
    api.delete_if(&object_ref.path(), same_object).await.map(drop)
}

/// Deletes the objects that have a label and that `keep` does not accept, in [`REVOCATION_ORDER`].
pub(super) async fn prune(
    api: &Api,
    label: &str,
    value: &str,
    keep: impl Fn(&ObjectRef, &Value) -> bool,
) -> Result<(), Error> {
    let [bindings, rest] = REVOCATION_ORDER.map(|resources| find(api, resources, label, value));
    for found in <[_; 2]>::from(futures::try_join!(bindings, rest)?) {
        try_join_all(
            found
                .iter()
                .filter(|(object_ref, object)| !keep(object_ref, object))
                .map(|(object_ref, object)| remove(api, object_ref, object)),
        )
        .await?;
    }
    Ok(())
}

/// Removes all of one Cluster's grants from an imported cluster, which outlives the Cluster. Namespaces that may hold
/// users' data stay.
pub(crate) async fn remove_all_grants(api: &Api, identity: &str) -> Result<(), Error> {
    prune(api, CLUSTER_LABEL, identity, |_, _| false).await?;
    let object_ref = ObjectRef::new(Resource::NAMESPACES, "", ACCOUNTS_NAMESPACE);
    let namespace = api.get(&object_ref.path()).await?;
    let Some(namespace) = namespace.filter(|namespace| namespace.label(MANAGED_BY) == Some("berth")) else {
        return Ok(());
    };
    // Another Cluster may point at the same API server, and deleting the namespace would revoke its grants too.
    let accounts = api.list_as::<ServiceAccount>(ACCOUNTS_NAMESPACE).await?;
    if accounts.iter().all(|account| account.metadata.name.as_deref() == Some("default")) {
        remove(api, &object_ref, &namespace).await?;
    }
    Ok(())
}
