//! The options of a cluster's servers that a profile may set.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Feature gates, runtime config and admission plugins. The servers themselves refuse a name that they do not know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServerOptions {
    /// The feature gates for the API server, the controller manager, the scheduler and the kubelets.
    pub feature_gates: BTreeMap<String, bool>,
    runtime_config: BTreeMap<String, Switch>,
    admission_plugins: AdmissionPlugins,
}

/// A boolean, which may also be written as a string. Both are accepted because the configuration files of kind
/// (Kubernetes in Docker) have these values in quotes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "it must be true or false")]
enum Switch {
    Plain(bool),
    Quoted(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AdmissionPlugins {
    enable: Vec<String>,
    disable: Vec<String>,
}

fn flag(name: &str, items: Vec<String>) -> Option<String> {
    (!items.is_empty()).then(|| format!("--{name}={}", items.join(",")))
}

impl ServerOptions {
    /// The names of these options among a profile's parameters.
    pub const PARAMETERS: [&str; 3] = ["featureGates", "runtimeConfig", "admissionPlugins"];

    /// Reads these options from a profile's parameters, and ignores all other parameters.
    pub fn read(parameters: &Map<String, Value>) -> anyhow::Result<Self> {
        let options: Self = serde_path_to_error::deserialize(Value::Object(parameters.clone()))?;
        let AdmissionPlugins { enable, disable } = &options.admission_plugins;
        for name in options.feature_gates.keys().chain(options.runtime_config.keys()).chain(enable).chain(disable) {
            let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "./-".contains(c));
            ensure!(is_name, "{name:?} is not the name of one feature gate, API or admission plugin");
        }
        for (name, switch) in &options.runtime_config {
            ensure!(
                !matches!(switch, Switch::Quoted(text) if text.parse::<bool>().is_err()),
                "runtimeConfig.{name}: it must be true or false"
            );
        }
        Ok(options)
    }

    pub(crate) fn gates_flag(&self) -> Option<String> {
        flag("feature-gates", self.feature_gates.iter().map(|(name, is_on)| format!("{name}={is_on}")).collect())
    }

    pub(crate) fn api_server_flags(&self) -> impl Iterator<Item = String> {
        let setting = |(name, switch): (&String, &Switch)| match switch {
            Switch::Plain(is_on) => format!("{name}={is_on}"),
            Switch::Quoted(is_on) => format!("{name}={is_on}"),
        };
        [
            self.gates_flag(),
            flag("runtime-config", self.runtime_config.iter().map(setting).collect()),
            flag("enable-admission-plugins", self.admission_plugins.enable.clone()),
            flag("disable-admission-plugins", self.admission_plugins.disable.clone()),
        ]
        .into_iter()
        .flatten()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mistake_is_named_and_never_becomes_a_flag() {
        for (parameters, cause) in [
            (json!({"featureGates": {"A": "yes"}}), "featureGates.A"),
            (json!({"featureGates": {"A=true,B": true}}), "not the name"),
            (json!({"runtimeConfig": {"api/all": "true,b=false"}}), "true or false"),
            (json!({"admissionPlugins": {"enabled": ["A"]}}), "unknown field"),
        ] {
            let error = ServerOptions::read(parameters.as_object().unwrap()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
