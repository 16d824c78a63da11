use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::SecretKey;
use crate::{Key, Kind, Time};

/// Objects, or a Helm chart, to put into spaces. Its fields are at the top of the object: it has no spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TemplateSpec {
    /// The parameters that a TemplateInstance can set.
    pub parameters: Vec<Parameter>,
    /// The objects to create.
    pub resources: Resources,
}

/// A parameter that a TemplateInstance can set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Parameter {
    /// Its name, as in ${NAME}.
    pub name: String,
    /// Its default.
    pub value: String,
    /// Whether an instance must give it.
    pub required: bool,
    /// A regular expression that a value must match. It is not anchored, so it may match any part of the value.
    pub validation: String,
}

/// The objects that a template creates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    /// Objects, whose strings may hold parameters.
    pub manifests: Vec<Map<String, Value>>,
    /// A Helm chart. Its objects come after those of manifests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helm: Option<Helm>,
}

/// A Helm chart and its values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Helm {
    /// The release's name; the Template's or the Bundle's if absent.
    pub release_name: String,
    /// The values as YAML, whose strings may hold parameters.
    pub values: String,
    /// Further values, as for --set.
    pub set_values: Vec<SetValue>,
    /// The chart.
    pub chart: Chart,
}

impl Helm {
    /// Checks its fields, and returns its parsed values.
    pub fn check(&self) -> Result<Value, String> {
        let Repository { name, repo_url, .. } = &self.chart.repository;
        if name.is_empty() || name.contains('/') {
            return Err("chart.repository.name: the chart's name is needed, without a slash".into());
        }
        if !["https://", "http://", "oci://"].iter().any(|scheme| repo_url.starts_with(scheme)) {
            return Err("chart.repository.repoUrl: an http, https or oci URL is needed".into());
        }
        match &mut crate::manifest::documents(self.values.as_bytes()).map_err(|error| format!("values: {error}"))?[..] {
            [] => Ok(Value::Object(Default::default())),
            [values @ Value::Object(_)] => Ok(values.take()),
            _ => Err("values: must be one map".into()),
        }
    }
}

/// One value, as for --set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SetValue {
    /// Its path.
    pub name: String,
    /// The value.
    pub value: String,
    /// Uses --set-string.
    #[serde(default)]
    pub force_string: bool,
}

/// Where a chart comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Chart {
    /// A chart repository.
    pub repository: Repository,
}

/// A chart in a repository.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Repository {
    /// The chart's name.
    pub name: String,
    /// The repository's http, https or oci URL.
    pub repo_url: String,
    /// Reaches an oci repository without TLS.
    #[serde(rename = "plainHTTP", skip_serializing_if = "std::ops::Not::not")]
    pub plain_http: bool,
    /// The chart's version; the newest if absent.
    pub version: String,
    /// The entry of a Secret in the platform plane that holds the user's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<SecretKey>,
    /// The entry of a Secret in the platform plane that holds the password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<SecretKey>,
}

/// Applies a Template's objects to the space that has the same name as this object's namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TemplateInstanceSpec {
    /// The Template's name.
    pub template: String,
    /// If true, the objects are updated whenever the Template changes.
    pub sync: bool,
    /// Values for its parameters.
    pub parameters: Vec<Argument>,
}

/// The value of a parameter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Argument {
    /// The parameter.
    pub name: String,
    /// The value.
    pub value: String,
}

impl TemplateInstanceSpec {
    /// The key of the Template; `None` if the name is not valid.
    pub fn template_key(&self) -> Option<Key> {
        Key::platform(Kind::Template, "", &self.template).ok()
    }
}

/// The status of a TemplateInstance, with the same fields as in kiosk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TemplateInstanceStatus {
    /// Deployed or Failed; empty while it is pending.
    pub status: String,
    /// A machine-readable reason for the failure.
    pub reason: Option<String>,
    /// A human-readable description of the failure.
    pub message: Option<String>,
    /// The resourceVersion of the Template that was rendered.
    pub template_resource_version: Option<String>,
    /// When Berth observed that its objects were applied.
    pub observed_at: Option<Time>,
    /// The objects that were last applied, without Secrets' values: YAML, compressed with gzip, in base64.
    pub template_manifests: Option<String>,
}
