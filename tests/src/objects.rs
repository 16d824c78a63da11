//! Builders for the objects that tests publish, and [`Plane`], a client that applies them to an API server and waits on
//! them.

use berth_kube::{Discovery, Error, Path, secret_object};
use berth_model::Secret;
use futures::{StreamExt, stream};

use crate::*;

/// The prefix of the finalizer by which a Cluster is bound to a request. The request's uid follows it.
pub const TENANT: &str = "request.clusters.openmcp.cloud/";

/// `name` is `namespace/name`, or a name in `default`.
fn split(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or(("default", name))
}

/// An object of one of Berth's kinds. `name` is `namespace/name`, or a name in `default`.
pub fn object(kind: Kind, name: &str, spec: Value) -> Value {
    let (namespace, name) = split(name);
    let mut object =
        json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": name}, "spec": spec});
    if kind.is_namespaced() {
        object["metadata"]["namespace"] = json!(namespace);
    }
    object
}

/// An object of Kubernetes' core API group that has only a name.
pub fn core(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})
}

/// A ClusterRequest.
pub fn request(name: &str, purpose: &str) -> Value {
    object(Kind::ClusterRequest, name, json!({"purpose": purpose}))
}

/// An AccessRequest for a ClusterRole on the cluster of the ClusterRequest `holder`.
pub fn access(name: &str, holder: &str, role: &str) -> Value {
    let (namespace, holder) = split(holder);
    object(
        Kind::AccessRequest,
        name,
        json!({"requestRef": {"name": holder, "namespace": namespace}, "token": {"roleRefs": [{"kind": "ClusterRole", "name": role}]}}),
    )
}

/// A purpose whose clusters go into the namespace `clusters`. `more` holds its further settings.
pub fn purpose(profile: &str, tenancy: &str, mut more: Value) -> Value {
    more["template"] = json!({"metadata": {"namespace": "clusters"}, "spec": {"profile": profile, "tenancy": tenancy}});
    more
}

/// A Secret in `default` that holds a kubeconfig under this key.
pub fn kubeconfig_secret(name: &str, key: &str, kubeconfig: &str) -> Value {
    secret_object(json!({"name": name}), &Secret([(key.into(), kubeconfig.into())].into()))
}

/// The object with one more annotation.
pub fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = json!(value);
    object
}

/// The string in a value; empty if it is not a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An annotation's value; empty if there is none.
pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["annotations"][key])
}

/// `namespace/name` of an object's metadata, or of a reference.
pub fn name_of(reference: &Value) -> String {
    format!("{}/{}", text(&reference["namespace"]), text(&reference["name"]))
}

/// The Ready condition.
pub fn readiness(object: &Value) -> &Value {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == "Ready")
        .unwrap_or(&Value::Null)
}

/// The Ready condition's message.
pub fn message(object: &Value) -> &str {
    text(&readiness(object)["message"])
}

/// The uids of the requests that are bound to a Cluster.
pub fn tenants(cluster: &Value) -> Vec<&str> {
    cluster["metadata"]["finalizers"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|finalizer| text(finalizer).strip_prefix(TENANT))
        .collect()
}

/// A client for any API server, a plane or a target cluster, with one user's credential.
#[derive(Clone)]
pub struct Plane {
    /// The client.
    pub api: Api,
    /// The server's address and the user's credential.
    pub login: Login,
    discovery: Discovery,
}

impl Plane {
    /// Connects with the text of a kubeconfig.
    pub async fn of(kubeconfig: &str) -> Self {
        let login = Login::parse_with_proxy(kubeconfig.as_bytes()).unwrap();
        Self { api: Api::new(&login).await.unwrap().with_timeout(PATIENCE), login, discovery: Discovery::default() }
    }

    /// The text of a kubeconfig for this user.
    pub fn kubeconfig(&self) -> String {
        self.login.to_yaml("cluster", "user")
    }

    /// An object's URL path.
    pub fn path(kind: Kind, name: &str) -> Path {
        let (namespace, name) = split(name);
        Resource::from(kind).object(namespace, name)
    }

    /// Server-side apply.
    pub async fn try_apply(&self, object: Value) -> Result<Value, Error> {
        self.discovery.apply(&self.api, object).await
    }

    /// Server-side apply, which must succeed. Returns the stored object.
    pub async fn apply(&self, object: Value) -> Value {
        self.try_apply(object).await.unwrap()
    }

    /// Applies many objects concurrently.
    pub async fn apply_all(&self, objects: impl IntoIterator<Item = Value>) {
        stream::iter(objects).for_each_concurrent(20, async |object| drop(self.apply(object).await)).await;
    }

    /// A merge patch. One that has `status` goes to the status subresource.
    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Value {
        let path = Self::path(kind, name);
        self.api.merge(&if patch.get("status").is_some() { path.join("status") } else { path }, &patch).await.unwrap()
    }

    /// Adds or changes purposes, and waits until the scheduler has them.
    pub async fn purposes(&self, mappings: Value) {
        self.patch(Kind::SchedulerConfig, "default", json!({"spec": {"purposeMappings": mappings}})).await;
        self.phase(Kind::SchedulerConfig, "default", "Active").await;
    }

    /// Deletes an object, without waiting for its finalizers.
    pub async fn delete(&self, kind: Kind, name: &str) {
        self.api.delete(&Self::path(kind, name), json!({})).await.unwrap();
    }

    /// An object, if it exists.
    pub async fn get(&self, kind: Kind, name: &str) -> Option<Value> {
        self.api.get(&Self::path(kind, name)).await.unwrap()
    }

    /// All objects of a kind, in every namespace.
    pub async fn list(&self, kind: Kind) -> Vec<Value> {
        self.api.list(&Resource::from(kind).within("")).await.unwrap()
    }

    /// Waits until an object meets a condition.
    pub async fn wait(&self, kind: Kind, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let read = async || match self.api.get(&Self::path(kind, name)).await {
            Ok(Some(object)) if holds(&object) => Ok(object),
            other => Err(other.map(|object| object.map(|object| object["status"].to_string()))),
        };
        eventually(&format!("{kind:?} {name} is as expected"), read).await
    }

    /// Waits until all objects of a kind together meet a condition.
    pub async fn wait_all(&self, kind: Kind, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        let summary = |object: &Value| {
            format!("{} {} {}", name_of(&object["metadata"]), object["status"]["phase"], message(object))
        };
        let read = async || {
            let all = self.list(kind).await;
            if holds(&all) { Ok(all) } else { Err(all.iter().take(30).map(summary).collect::<Vec<_>>()) }
        };
        eventually(&format!("every {kind:?} is as expected"), read).await
    }

    /// Waits until there are exactly `count` objects of a kind, all in this phase.
    pub async fn all_in(&self, kind: Kind, count: usize, phase: &str) -> Vec<Value> {
        self.wait_all(kind, |all| all.len() == count && all.iter().all(|object| object["status"]["phase"] == phase))
            .await
    }

    /// Waits until an object is in this phase, and its `observedGeneration` shows that the status is for the current
    /// spec.
    pub async fn phase(&self, kind: Kind, name: &str, phase: &str) -> Value {
        self.wait(kind, name, |object| {
            object["status"]["phase"] == phase
                && object["status"]["observedGeneration"] == object["metadata"]["generation"]
        })
        .await
    }

    /// Waits until the Ready condition's message contains these words.
    pub async fn await_message(&self, kind: Kind, name: &str, words: &str) -> Value {
        self.wait(kind, name, |object| message(object).contains(words)).await
    }

    /// Waits until an object no longer exists.
    pub async fn gone(&self, kind: Kind, name: &str) {
        eventually(&format!("{kind:?} {name} is gone"), async || {
            self.get(kind, name).await.map_or(Ok(()), |object| Err(object.to_string()))
        })
        .await;
    }

    /// Waits until a ClusterRequest is granted, and returns its cluster's `namespace/name`.
    pub async fn assigned(&self, name: &str) -> String {
        name_of(&self.phase(Kind::ClusterRequest, name, "Granted").await["status"]["cluster"])
    }

    /// Applies a ClusterRequest, and returns its cluster's `namespace/name`.
    pub async fn place(&self, request: Value) -> String {
        self.assigned(&name_of(&self.apply(request).await["metadata"])).await
    }

    /// Waits until an AccessRequest is granted, and connects to the cluster with its kubeconfig.
    pub async fn granted(&self, name: &str) -> Self {
        let read = async || {
            self.api
                .granted_kubeconfig(&self.phase(Kind::AccessRequest, name, "Granted").await)
                .await
                .unwrap()
                .ok_or("it has no Secret")
        };
        Self::of(&eventually("its kubeconfig can be read", read).await).await
    }

    /// Whether this user may list a resource in a namespace, or everywhere for `""`.
    pub async fn may_list(&self, resource: Resource, namespace: &str) -> bool {
        match self.api.list(&resource.within(namespace)).await {
            Ok(_) => true,
            Err(error) if matches!(error.code(), Some(401 | 403)) => false,
            Err(error) => panic!("neither allowed nor refused: {error}"),
        }
    }

    /// Waits until the server refuses this user's credential with status 401 or 403. A server that is down does not
    /// count as refusing it.
    pub async fn await_refusal(&self) {
        let list = async || self.api.list(&Resource::CONFIG_MAPS.within("default")).await;
        until("the token stops", async || list().await.is_err_and(|error| matches!(error.code(), Some(401 | 403))))
            .await;
    }

    /// Whether `default` has this ConfigMap.
    pub async fn has_config_map(&self, name: &str) -> bool {
        self.api.get(&Resource::CONFIG_MAPS.object("default", name)).await.unwrap().is_some()
    }
}
