//! The drivers and purposes that a new installation starts with.

use anyhow::Context as _;
use berth_kube::{Api, Resource};
use berth_model::{Kind, well_known};
use serde_json::{Value, json};

/// The ProviderConfig, and its profile, for clusters with one node.
const NODE_PROFILE: &str = "docker-node";
/// Label on such clusters. It keeps new tenants of `shared` off an older cluster that has no node.
const HAS_NODES: &str = "berth.dev/nodes";

/// The driver for clusters without nodes.
#[derive(Clone, Copy)]
pub enum Driver {
    Local,
    Docker,
}

impl Driver {
    /// Also the name of its ProviderConfig and of its profile.
    fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Docker => "docker",
        }
    }
}

fn purpose(profile: &str, is_shared: bool) -> Value {
    let tenancy = if is_shared { "Shared" } else { "Exclusive" };
    let mut purpose = json!({"template": {"metadata": {"namespace": "clusters", "labels": {}}, "spec": {"profile": profile, "tenancy": tenancy}}});
    if is_shared {
        purpose["template"]["metadata"]["labels"][well_known::SPACES] = json!("true");
        purpose["tenancyCount"] = json!(20);
    }
    purpose
}

/// Creates an object, unless one of its name exists.
async fn create(api: &Api, kind: Kind, name: &str, spec: Value) -> anyhow::Result<()> {
    let object =
        json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": name}, "spec": spec});
    match api.create(&Resource::from(kind).within(""), &object).await {
        Err(error) if error.code() != Some(409) => {
            Err(error).with_context(|| format!("cannot install the first {}", kind.name()))
        }
        _ => Ok(()),
    }
}

async fn create_node_profile(api: &Api) -> anyhow::Result<()> {
    let profile = json!({"name": NODE_PROFILE, "parameters": {"nodes": 1, "ports": {"http": 30080}}});
    create(api, Kind::ProviderConfig, NODE_PROFILE, json!({"docker": {}, "profiles": [profile]})).await
}

/// Installs the first drivers and purposes. Whatever exists stays as it is.
pub async fn install(api: &Api, driver: Driver, has_nodes: bool) -> anyhow::Result<()> {
    for name in [driver.name(), "import"] {
        create(api, Kind::ProviderConfig, name, json!({name: {}, "profiles": [{"name": name}]})).await?;
    }
    let profile = if has_nodes { NODE_PROFILE } else { driver.name() };
    let mut purposes = json!({"dev": purpose(profile, false), "shared": purpose(profile, true)});
    if has_nodes {
        create_node_profile(api).await?;
        purposes["api"] = purpose(driver.name(), false);
    }
    create(api, Kind::SchedulerConfig, "default", json!({"purposeMappings": purposes})).await
}

/// Gives `dev` and `shared` a node in an installation of `berth up` that began without, and adds `api`.
/// A purpose to which the admin has given another profile stays as it is.
pub async fn add_nodes(api: &Api) -> anyhow::Result<()> {
    create_node_profile(api).await?;
    let (path, local) = (Resource::from(Kind::SchedulerConfig).object("", "default"), Driver::Local.name());
    let Some(config) = api.get(&path).await? else { return install(api, Driver::Local, true).await };
    let (old, mut changes) = (&config["spec"]["purposeMappings"], json!({}));
    for name in ["dev", "shared"] {
        match old[name]["template"]["spec"]["profile"].as_str() {
            Some(NODE_PROFILE) => {}
            Some(profile) if profile == local => {
                let labels = json!({HAS_NODES: "true"});
                let template = json!({"metadata": {"labels": labels}, "spec": {"profile": NODE_PROFILE}});
                changes[name] = json!({"template": template, "selector": {"matchLabels": labels}});
                berth_terminal::done(format!(
                    "new clusters of the purpose {name} have a node; those that exist stay as they are"
                ));
            }
            _ => berth_terminal::waiting(format!(
                "you have changed the purpose {name}, so it stays. For a node, give it the profile {NODE_PROFILE}"
            )),
        }
    }
    if old["api"].is_null() {
        changes["api"] = purpose(local, false);
    }
    Ok(api.merge(&path, &json!({"spec": {"purposeMappings": changes}})).await.map(drop)?)
}
