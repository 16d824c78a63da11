//! The ProviderConfigs and purposes that a new installation starts with. They are in this crate's `defaults` folder.

use anyhow::Context as _;
use berth_kube::{Api, ObjectExt, Resource};
use berth_model::{Kind, kinds::SchedulerConfig, manifest};
use serde_json::{Map, Value, json};

const PROVIDER_CONFIGS: &str = include_str!("../../defaults/provider-configs.yaml");
/// The ProviderConfig, and its profile, for the local driver's clusters.
const LOCAL_PROFILE: &str = "local";
/// The ProviderConfig, and its profile, for clusters with one node.
const NODE_PROFILE: &str = "docker-node";
/// Label on the clusters of a purpose that has been given nodes. The purpose's selector requires this label, so that
/// its new tenants are not placed on an older cluster that has no nodes.
const HAS_NODES: &str = "berth.dev/nodes";

/// The type of installation, which decides its initial ProviderConfigs and purposes.
#[derive(Clone, Copy)]
pub enum Defaults {
    /// `berth up`.
    Host,
    /// `berth up --nodes`.
    HostWithNodes,
    /// Docker Compose.
    Compose,
}

impl Defaults {
    fn provider_configs(self) -> &'static [&'static str] {
        match self {
            Self::Host => &[LOCAL_PROFILE, "import"],
            Self::HostWithNodes => &[LOCAL_PROFILE, "import", NODE_PROFILE],
            Self::Compose => &["docker", "import", NODE_PROFILE],
        }
    }

    fn scheduler_config(self) -> anyhow::Result<Value> {
        let file = match self {
            Self::Host => include_str!("../../defaults/purposes-host.yaml"),
            Self::HostWithNodes => include_str!("../../defaults/purposes-host-with-nodes.yaml"),
            Self::Compose => include_str!("../../defaults/purposes-compose.yaml"),
        };
        find(file, "default")
    }

    /// Creates the ProviderConfigs and the SchedulerConfig. An object that already exists is left unchanged.
    pub async fn install(self, api: &Api) -> anyhow::Result<()> {
        for name in self.provider_configs() {
            create(api, Kind::ProviderConfig, &find(PROVIDER_CONFIGS, name)?).await?;
        }
        create(api, Kind::SchedulerConfig, &self.scheduler_config()?).await
    }
}

/// An embedded manifest, as it is written. Passing it through the model's type would add every default value to what
/// the admin sees and edits.
fn find(file: &str, name: &str) -> anyhow::Result<Value> {
    let documents = manifest::documents(file.as_bytes()).map_err(anyhow::Error::msg)?;
    documents.into_iter().find(|object| object.name() == name).with_context(|| format!("there is no default {name}"))
}

/// Creates an object, unless one of its name exists.
async fn create(api: &Api, kind: Kind, object: &Value) -> anyhow::Result<()> {
    match api.create(&Resource::from(kind).within(""), object).await {
        Err(error) if error.code() != Some(409) => {
            Err(error).with_context(|| format!("cannot install the first {}", kind.name()))
        }
        _ => Ok(()),
    }
}

/// Gives the purposes `dev` and `shared` a node in an installation of `berth up` that began without nodes, and adds the
/// purpose `api`. A purpose to which the admin has given another profile stays as it is.
pub async fn add_nodes(api: &Api) -> anyhow::Result<()> {
    create(api, Kind::ProviderConfig, &find(PROVIDER_CONFIGS, NODE_PROFILE)?).await?;
    let path = Resource::from(Kind::SchedulerConfig).object("", "default");
    let Some(config) = api.get(&path).await? else { return Defaults::HostWithNodes.install(api).await };
    let (purposes, mut patch) = (SchedulerConfig::from_platform(&config)?.spec.purpose_mappings, Map::new());
    for name in ["dev", "shared"] {
        match purposes.get(name).map(|purpose| purpose.template.spec.profile.as_str()) {
            Some(NODE_PROFILE) => {}
            Some(LOCAL_PROFILE) => {
                let labels = json!({HAS_NODES: "true"});
                let template = json!({"metadata": {"labels": labels}, "spec": {"profile": NODE_PROFILE}});
                patch.insert(name.into(), json!({"template": template, "selector": {"matchLabels": labels}}));
                berth_terminal::done(format!(
                    "new clusters of the purpose {name} have a node; those that exist stay as they are"
                ));
            }
            _ => berth_terminal::waiting(format!(
                "you have changed the purpose {name}, so it stays. For a node, give it the profile {NODE_PROFILE}"
            )),
        }
    }
    if !purposes.contains_key("api") {
        patch
            .insert("api".into(), Defaults::HostWithNodes.scheduler_config()?["spec"]["purposeMappings"]["api"].take());
    }
    Ok(api.merge(&path, &json!({"spec": {"purposeMappings": patch}})).await.map(drop)?)
}

#[cfg(test)]
mod tests {
    use berth_model::kinds::{ProviderConfigSpec, SchedulerConfigSpec};
    use serde::Deserialize;

    use super::*;

    #[test]
    fn every_first_purpose_is_valid_and_has_its_profile() {
        for defaults in [Defaults::Host, Defaults::HostWithNodes, Defaults::Compose] {
            let configs = defaults.provider_configs().iter().map(|name| find(PROVIDER_CONFIGS, name).unwrap());
            let profiles =
                configs.flat_map(|config| ProviderConfigSpec::deserialize(&config["spec"]).unwrap().profiles);
            let profiles: Vec<String> = profiles.map(|profile| profile.name).collect();
            let spec = SchedulerConfigSpec::deserialize(&defaults.scheduler_config().unwrap()["spec"]).unwrap();
            assert_eq!(spec.check(), Ok(()));
            assert!(spec.purpose_mappings["shared"].is_shared() && !spec.purpose_mappings["dev"].is_shared());
            assert!(spec.purpose_mappings.values().all(|purpose| profiles.contains(&purpose.template.spec.profile)));
        }
    }
}
