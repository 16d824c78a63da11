//! What Berth puts into a plane: kinds, roles and accounts.

use std::time::Duration;

use anyhow::{Context as _, bail};
use berth_bus::accounts::ADMIN;
use berth_host::{Flavour, Kubernetes, Listen, files, lifetime};
use berth_kube::{Api, Discovery, Login, Resource, secret_entries};
use berth_model::{DnsLabel, Kind, crd, kinds::RBAC, well_known};
use berth_watcher::rbac::{self, WATCHER_ROLE};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{Home, Hosting, Settings, views};

/// The role of someone who asks for clusters and access.
const REQUESTER_ROLE: &str = "berth:requester";
/// The watcher's service account in a plane that Berth does not run.
pub const WATCHER_ACCOUNT: &str = "watcher";
/// The roles that a watcher is bound to, by bindings of the same names.
pub const WATCHER_ROLES: [&str; 2] = [WATCHER_ROLE, well_known::BUS_USERS_ROLE];
/// The binding that gives the bus user `admin` its rights.
pub const ADMIN_BINDING: &str = "berth:bus:admin";
/// Label on the system namespace: which plane an API server is.
const PLANE_MARK: &str = "berth.dev/plane";

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub(super) fn binding(name: &str, namespace: Option<&DnsLabel>, role: &str, subjects: Value) -> Value {
    let kind = if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" };
    let role = json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": role});
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": {"name": name, "namespace": namespace}, "roleRef": role, "subjects": subjects})
}

fn user(name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": "User", "name": name})
}

fn account(name: &str) -> Value {
    json!({"kind": "ServiceAccount", "namespace": well_known::SYSTEM_NAMESPACE, "name": name})
}

/// The name of a team's service account, and of its binding.
pub fn team_account(team: &DnsLabel) -> String {
    format!("{}{team}", well_known::TEAM_ACCOUNT_PREFIX)
}

/// Lets a team ask for clusters in its namespace, by its kubeconfig and by the bus.
pub fn team_binding(team: &DnsLabel, namespace: &DnsLabel) -> Value {
    let subjects = json!([account(&team_account(team)), user(&format!("{}{team}", well_known::BUS_USER_PREFIX))]);
    binding(&team_account(team), Some(namespace), REQUESTER_ROLE, subjects)
}

/// The ClusterRoles that a plane needs.
pub fn roles<'a>(plane: &DnsLabel, users: impl IntoIterator<Item = &'a DnsLabel>) -> Vec<Value> {
    let requests = [Kind::ClusterRequest, Kind::AccessRequest].map(Kind::plural);
    let requester = vec![
        json!({"apiGroups": [Kind::ClusterRequest.group()], "resources": requests, "verbs": ["get", "list", "watch", "create", "update", "patch", "delete"]}),
        json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}),
    ];
    let approver = vec![
        json!({"apiGroups": [Kind::AccessRequest.group()], "resources": [Kind::AccessRequest.plural()], "verbs": ["get", "list", "watch"]}),
        json!({"apiGroups": [Kind::AccessApproval.group()], "resources": [Kind::AccessApproval.plural()], "verbs": ["get", "list", "create", "patch"]}),
    ];
    vec![
        cluster_role("berth:approver", approver),
        json!(rbac::cluster_role(WATCHER_ROLE, rbac::rules(plane))),
        json!(rbac::bus_users(users)),
        cluster_role(REQUESTER_ROLE, requester),
    ]
}

/// Installs or upgrades the kinds and roles.
pub async fn install(api: &Api, plane: &DnsLabel, settings: &Settings) -> anyhow::Result<()> {
    claim(api, plane).await?;
    // Berth's admin is all-powerful only where Berth runs the servers. Elsewhere it is a requester in `default`.
    let default = DnsLabel::fixed("default");
    let (watcher, admin_role, admin_namespace) = match settings.planes.get(plane) {
        Some(Hosting::Own) => (user(WATCHER_ROLE), "cluster-admin", None),
        _ => (account(WATCHER_ACCOUNT), REQUESTER_ROLE, Some(&default)),
    };
    let mut objects = crd::for_plane(plane);
    let definitions: Vec<_> = objects
        .iter()
        .map(|crd| Resource::CRDS.object("", crd["metadata"]["name"].as_str().unwrap_or_default()))
        .collect();
    objects.extend(super::identity::policies(plane));
    if plane.is_platform() {
        let is_own = settings.planes.get(plane) == Some(&Hosting::Own);
        objects.extend(super::tenancy::objects());
        objects.extend(views::rights(if is_own { user(views::ROLE) } else { account(views::NAME) }));
    }
    objects.extend(roles(plane, settings.users_of(plane)));
    objects.extend(WATCHER_ROLES.map(|role| binding(role, None, role, json!([watcher]))));
    objects.push(binding(
        ADMIN_BINDING,
        admin_namespace,
        admin_role,
        json!([user(&format!("{}{ADMIN}", well_known::BUS_USER_PREFIX))]),
    ));
    let discovery = Discovery::default();
    for object in objects {
        let name = format!("{} {}", object["kind"], object["metadata"]["name"]);
        discovery.apply(api, object).await.with_context(|| format!("cannot install {name} in plane {plane}"))?;
    }
    try_join_all(definitions.iter().map(|definition| api.established(definition))).await?;
    Ok(())
}

/// Fails if a namespace is a space, whose members can read its Secrets.
pub async fn refuse_space(api: &Api, namespace: &str) -> anyhow::Result<()> {
    let found = api.get(&Resource::NAMESPACES.object("", namespace)).await?.unwrap_or_default();
    if found["metadata"]["labels"][well_known::ACCOUNT].is_string() {
        bail!("the namespace {namespace} is a space, whose members can read its Secrets. Choose another");
    }
    Ok(())
}

/// Writes an own plane's kubeconfigs unless they lead to these URLs already and are not due.
pub fn write_kubeconfigs(home: &Home, plane: &DnsLabel, admin_url: &str, watcher_url: &str) -> anyhow::Result<()> {
    let servers = home.control_plane(plane);
    let admin = (well_known::ADMIN_USER, Some("system:masters"), admin_url);
    let files = [
        (home.kubeconfig(plane), admin),
        (home.plane_folder(plane).join("kubeconfig"), admin),
        (home.watcher_kubeconfig(plane), (WATCHER_ROLE, None, watcher_url)),
    ];
    for (file, (user, group, url)) in files {
        let login = servers.login_at(url.into(), user, group)?;
        let old = std::fs::read(&file).ok().and_then(|old| Login::parse(&old).ok());
        if old.is_none_or(|old| (&old.server, &old.ca) != (&login.server, &login.ca) || lifetime::is_login_due(&old)) {
            files::write(&file, login.to_yaml(&format!("berth-{plane}"), user))?;
        }
    }
    Ok(())
}

/// Starts an own plane's servers unless they run, and installs into it.
pub async fn start(
    home: &Home,
    plane: &DnsLabel,
    settings: &Settings,
    release: &Kubernetes,
    listen: &Listen,
    port: Option<u16>,
) -> anyhow::Result<Api> {
    let servers = home.control_plane(plane);
    let api = servers.start_api(release, listen, port).await.with_context(|| format!("plane {plane}"))?;
    // First, so that the garbage collector knows the kinds from its start.
    install(&api, plane, settings).await?;
    servers.start_controllers(&api, release, Flavour::Plane).await.with_context(|| format!("plane {plane}"))?;
    Ok(api)
}

/// Makes a service account with a token that lasts until the account is deleted.
pub async fn account_login(api: &Api, name: &str) -> anyhow::Result<Login> {
    let (mut metadata, discovery) =
        (json!({"name": name, "namespace": well_known::SYSTEM_NAMESPACE}), Discovery::default());
    discovery.apply(api, json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
    metadata["annotations"] = json!({"kubernetes.io/service-account.name": name});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token", "metadata": metadata});
    for _ in 0..300 {
        if let Some(token) = secret_entries(&discovery.apply(api, secret.clone()).await?).0.remove("token") {
            return Ok(api.endpoint().with_token(token));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    bail!("the plane gave the service account {name} no token. Does its controller manager run?")
}

/// Undoes [`account_login`].
pub async fn remove_account(api: &Api, name: &str) -> anyhow::Result<()> {
    for resource in [Resource::SECRETS, Resource::ACCOUNTS] {
        api.delete(&resource.object(well_known::SYSTEM_NAMESPACE, name), json!({})).await?;
    }
    Ok(())
}

/// Marks an API server as this plane, and fails if it is another. Two watchers would give each request two clusters.
pub async fn claim(api: &Api, plane: &DnsLabel) -> anyhow::Result<()> {
    let path = Resource::NAMESPACES.object("", well_known::SYSTEM_NAMESPACE);
    let old = api.get(&path).await.with_context(|| format!("plane {plane}"))?.unwrap_or_default();
    if let Some(other) = old["metadata"]["labels"][PLANE_MARK].as_str().filter(|other| *other != &**plane) {
        bail!(
            "this API server is the plane {other}, as the label {PLANE_MARK} on its namespace {} says",
            well_known::SYSTEM_NAMESPACE
        );
    }
    let mut marked = namespace(well_known::SYSTEM_NAMESPACE);
    marked["metadata"]["labels"] = json!({PLANE_MARK: plane});
    Ok(api.apply(&path, &marked).await.map(drop)?)
}

/// A ClusterRole.
pub(super) fn cluster_role(name: &str, rules: Vec<Value>) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}
