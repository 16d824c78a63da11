//! For the tenancy scenarios: imported clusters that a test can cut off, and accounts, spaces and pods.

use std::net::Ipv4Addr;

use berth_host::{ControlPlane, Flavour, Kubernetes, Listen};
use berth_kube::Error;

use crate::*;

/// The API group of roles and bindings.
pub const RBAC: &str = "rbac.authorization.k8s.io";

/// A real cluster. Berth reaches it through a proxy that the test controls, and the test reaches it directly.
pub struct Target {
    /// A direct connection with every right.
    pub admin: Plane,
    /// What Berth's workers connect through.
    pub proxy: Proxy,
}

impl Target {
    /// Starts the cluster's servers. Their folder is among those of the local clusters, so that they are stopped and
    /// removed with the installation.
    async fn start(berth: &Berth, name: &str, ip: Ipv4Addr) -> Self {
        let (servers, release) =
            (ControlPlane::self_contained(&berth.folder.join("clusters").join(name)), Kubernetes::standard().unwrap());
        crate::prepared::prepare_cluster(&servers).await;
        let api = servers.start_api(&release, &Listen::default(), None).await.unwrap();
        servers.start_controllers(&api, &release, Flavour::Cluster).await.unwrap();
        let admin = Plane::of(&servers.admin().unwrap().to_yaml("cluster", "admin")).await;
        Self { proxy: Proxy::at(ip, &admin.login.server).await, admin }
    }

    /// Starts a cluster, and imports it as `clusters/<name>` with the labels `berth.dev/spaces=true` and `site=<name>`.
    pub async fn import(berth: &Berth, name: &str) -> Self {
        Self::import_with(berth, name, "").await
    }

    /// Like [`Self::import`], with further flags for `berth import`.
    pub async fn import_with(berth: &Berth, name: &str, flags: &str) -> Self {
        Self::import_at(berth, name, flags, Ipv4Addr::LOCALHOST).await
    }

    /// Like [`Self::import_with`], with the proxy listening on this address of the host.
    pub async fn import_at(berth: &Berth, name: &str, flags: &str, ip: Ipv4Addr) -> Self {
        let target = Self::start(berth, name, ip).await;
        let login = target.proxy.route(&target.admin.login);
        berth.file(name, login.to_yaml("cluster", "admin"));
        berth
            .ok(&format!(
                "import {name} --kubeconfig {name} --label berth.dev/spaces=true --label site={name} --timeout 3m {flags}"
            ))
            .await;
        target
    }

    /// Makes each of Berth's connections to the cluster fail at once.
    pub fn cut(&self) {
        self.proxy.answer(|_| (503, String::new()));
    }
}

/// A resource of the aggregated API `tenancy.kiosk.sh`.
pub fn views(plural: &'static str) -> Resource {
    Resource { api_version: "tenancy.kiosk.sh/v1alpha1".into(), plural: plural.into(), namespaced: false }
}

/// Any namespaced resource.
pub fn resource(api_version: &'static str, plural: &'static str) -> Resource {
    Resource { api_version: api_version.into(), plural: plural.into(), namespaced: true }
}

/// RBAC subjects for these users.
pub fn users(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"kind": "User", "name": name, "apiGroup": RBAC})).collect()
}

/// An Account whose members may delete their spaces. `space` holds its further settings.
pub fn account(name: &str, members: &[&str], mut space: Value) -> Value {
    space["clusterRole"] = space.get("clusterRole").cloned().unwrap_or(json!("kiosk-space-admin"));
    object(Kind::Account, name, json!({"subjects": users(members), "space": space}))
}

/// An AccountQuota with the name of its account.
pub fn quota(account: &str, hard: Value) -> Value {
    object(Kind::AccountQuota, account, json!({"account": account, "quota": {"hard": hard}}))
}

/// A Template of plain manifests.
pub fn template(name: &str, manifests: Value) -> Value {
    json!({"apiVersion": Kind::Template.api_version(), "kind": "Template", "metadata": {"name": name}, "resources": {"manifests": manifests}})
}

/// A ConfigMap with no namespace, as a template holds it.
pub fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

/// A pod's spec. An empty `cpu` sets no limit.
pub fn pod_spec(cpu: &str) -> Value {
    let limits = if cpu.is_empty() { json!({}) } else { json!({"cpu": cpu}) };
    json!({"containers": [{"name": "main", "image": "none", "resources": {"limits": limits}}]})
}

/// The objects' names.
pub fn names(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(|object| text(&object["metadata"]["name"])).collect()
}

impl Plane {
    /// A client for the same API server that impersonates this user.
    pub fn as_user(&self, user: &str) -> Self {
        let mut other = self.clone();
        other.api = self.api.impersonating(user.into());
        other
    }

    /// Gives every user a ClusterRole.
    pub async fn let_everyone(&self, role: &str) {
        let (role_ref, everyone) =
            (json!({"kind": "ClusterRole", "name": role}), json!([{"kind": "Group", "name": "system:authenticated"}]));
        self.apply(json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": format!("all-{role}")}, "roleRef": role_ref, "subjects": everyone})).await;
    }

    /// Creates a Space on this cluster. With `""`, Berth chooses the cluster.
    pub async fn create_space(&self, name: &str, account: &str, cluster: &str) -> Result<Value, Error> {
        let spec = json!({"account": account, "cluster": (!cluster.is_empty()).then(|| json!({"name": cluster}))});
        let space = json!({"apiVersion": views("spaces").api_version, "kind": "Space", "metadata": {"name": name}, "spec": spec});
        self.api.create(&views("spaces").within(""), &space).await
    }

    /// Gets a Space, if it exists and this user can see it.
    pub async fn space(&self, name: &str) -> Option<Value> {
        self.find(views("spaces"), "", name).await
    }

    /// Deletes a Space. Returns whether there was one.
    pub async fn delete_space(&self, name: &str) -> Result<bool, Error> {
        self.api.delete(&views("spaces").object("", name), json!({})).await
    }

    /// An object of any resource, if it exists.
    pub async fn find(&self, resource: Resource, namespace: &str, name: &str) -> Option<Value> {
        self.api.get(&resource.object(namespace, name)).await.unwrap()
    }

    /// The objects of any resource in a namespace, or everywhere for `""`.
    pub async fn all(&self, resource: Resource, namespace: &str) -> Vec<Value> {
        self.api.list(&resource.within(namespace)).await.unwrap()
    }

    /// Waits until an object exists and meets a condition.
    pub async fn await_object(
        &self,
        resource: Resource,
        namespace: &str,
        name: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        let read = async || match self.find(resource.clone(), namespace, name).await {
            Some(object) if holds(&object) => Ok(object),
            other => Err(other.map(|object| object.to_string())),
        };
        eventually(&format!("{namespace}/{name} is as expected"), read).await
    }

    /// Waits until an object of any resource no longer exists.
    pub async fn await_absent(&self, resource: Resource, namespace: &str, name: &str) {
        until(&format!("{namespace}/{name} is gone"), async || {
            self.find(resource.clone(), namespace, name).await.is_none()
        })
        .await;
    }

    /// Tries once to create a pod with this CPU limit.
    pub async fn create_pod(&self, namespace: &str, cpu: &str) -> Result<Value, Error> {
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "pod-"}, "spec": pod_spec(cpu)});
        self.api.create(&resource("v1", "pods").within(namespace), &pod).await
    }

    /// Tries to create a pod until enough of the account's quota has moved to its space.
    pub async fn create_pod_when_quota_allows(&self, namespace: &str, cpu: &str) -> Value {
        eventually("the pod is admitted", async || self.create_pod(namespace, cpu).await).await
    }

    /// Deletes a namespace's pods, and waits until its quotas have counted that.
    pub async fn clear_pods(&self, namespace: &str) {
        self.api.delete(&resource("v1", "pods").within(namespace), json!({})).await.unwrap();
        let is_empty = |quota: &Value| quota["status"]["used"].as_object().unwrap().values().all(|used| used == "0");
        until("the pods are gone", async || self.all(Resource::QUOTAS, namespace).await.iter().all(is_empty)).await;
    }

    /// How many calls with this verb the API server has had for a resource.
    pub async fn calls(&self, verb: &str, plural: &str) -> u64 {
        self.calls_of(&[verb], &[plural]).await
    }

    /// Like [`Self::calls`], summed over several verbs and resources.
    pub async fn calls_of(&self, verbs: &[&str], plurals: &[&str]) -> u64 {
        let metrics = self.api.text(&berth_kube::Path::fixed("/metrics")).await.unwrap();
        let has = |line: &str, label, values: &[&str]| {
            values.iter().any(|value| line.contains(&format!(",{label}=\"{value}\"")))
        };
        let lines = metrics.lines().filter(|line| {
            line.starts_with("apiserver_request_total{") && has(line, "verb", verbs) && has(line, "resource", plurals)
        });
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}
