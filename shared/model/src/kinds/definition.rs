//! Builds a CustomResourceDefinition from a kind's Rust types.

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::*, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Map, Value, json};

use super::{Kind, Spec, VERSION};
use crate::Status;

/// A CRD that is being put together.
pub(super) struct Definition {
    kind: Kind,
    /// The JSON Schema of the whole object.
    pub schema: Value,
    pub has_status: bool,
    columns: Vec<CustomResourceColumnDefinition>,
    short_names: &'static [&'static str],
    selectable: Vec<SelectableField>,
}

fn column(name: &str, path: &str) -> CustomResourceColumnDefinition {
    CustomResourceColumnDefinition {
        name: name.into(),
        type_: "string".into(),
        json_path: path.into(),
        ..Default::default()
    }
}

impl Definition {
    /// A kind with these printer columns, each a heading and a JSONPath.
    pub fn of<S: Spec<Detail: JsonSchema> + JsonSchema>(columns: &[(&str, &str)]) -> Self {
        let spec = structural::<S>();
        let schema = json!({"type": "object", "description": spec["description"], "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": spec,
            "status": structural::<Status<S::Detail>>(),
        }});
        let columns = columns.iter().map(|(name, path)| column(name, path)).collect();
        Self { kind: S::KIND, schema, has_status: true, columns, short_names: &[], selectable: vec![] }
    }

    /// Refuses an object without a `spec`.
    pub fn needs_spec(mut self) -> Self {
        self.schema["required"] = json!(["spec"]);
        self
    }

    /// Sets the short names for kubectl.
    pub fn short(self, short_names: &'static [&'static str]) -> Self {
        Self { short_names, ..self }
    }

    /// Lets field selectors use these paths.
    pub fn selectable(self, paths: &[&str]) -> Self {
        Self { selectable: paths.iter().map(|path| SelectableField { json_path: path.to_string() }).collect(), ..self }
    }

    /// Adds a column that only `--output wide` shows.
    pub fn wide(mut self, name: &str, path: &str) -> Self {
        self.columns.push(CustomResourceColumnDefinition { priority: Some(10), ..column(name, path) });
        self
    }

    /// Adds the Age column. kubectl shows that by itself only for a kind that declares no printer columns.
    pub fn with_age(mut self) -> Self {
        let age = column("Age", ".metadata.creationTimestamp");
        self.columns.push(CustomResourceColumnDefinition { type_: "date".into(), ..age });
        self
    }

    /// The CRD as a manifest.
    pub fn finish(mut self) -> Value {
        if self.has_status {
            self = self.wide("Message", r#".status.conditions[?(@.type=="Ready")].message"#);
        } else if let Some(properties) = self.schema["properties"].as_object_mut() {
            properties.remove("status");
        }
        let kind = self.kind;
        let version = CustomResourceDefinitionVersion {
            name: VERSION.into(),
            served: true,
            storage: true,
            subresources: Some(CustomResourceSubresources {
                status: self.has_status.then(|| CustomResourceSubresourceStatus(Map::new().into())),
                scale: None,
            }),
            additional_printer_columns: Some(self.columns),
            selectable_fields: Some(self.selectable),
            ..Default::default()
        };
        let names = CustomResourceDefinitionNames {
            kind: kind.name().into(),
            list_kind: Some(format!("{}List", kind.name())),
            singular: Some(kind.name().to_ascii_lowercase()),
            plural: kind.plural().into(),
            short_names: Some(self.short_names.iter().map(|&name| name.into()).collect()),
            categories: Some(vec!["berth".into()]),
        };
        let mut crd = json!(CustomResourceDefinition {
            metadata: ObjectMeta {
                name: Some(format!("{}.{}", kind.plural(), kind.group())),
                labels: Some([("openmcp.cloud/cluster".into(), "platform".into())].into()),
                ..Default::default()
            },
            spec: CustomResourceDefinitionSpec {
                group: kind.group().into(),
                scope: if kind.is_namespaced() { "Namespaced" } else { "Cluster" }.into(),
                names,
                versions: vec![version],
                ..Default::default()
            },
            status: None,
        });
        // The schema is added as JSON, since `JSONSchemaProps` would turn its integer bounds into floats.
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = self.schema;
        crd
    }
}

/// A type's schema, in the subset of JSON Schema that Kubernetes calls structural.
fn structural<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(RecursiveTransform(restrict)).into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

fn restrict(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("title");
    // The API server drops a null, so an optional field needs no second type.
    if let Some(Value::Array(types)) = schema.get("type") {
        schema.insert("type".into(), types[0].clone());
    }
    if let Some(Value::Array(variants)) = schema.remove("oneOf") {
        schema.insert("type".into(), json!("string"));
        schema.insert("enum".into(), variants.iter().map(|variant| variant["const"].clone()).collect());
    }
    if schema.get("additionalProperties") == Some(&json!(true)) {
        schema.remove("additionalProperties");
        schema.insert("x-kubernetes-preserve-unknown-fields".into(), json!(true));
    }
    if schema.get("format") == Some(&json!("uint32")) {
        schema.insert("format".into(), json!("int32"));
        schema.insert("maximum".into(), json!(i32::MAX));
    }
    // Keep a default only if it is a non-empty string. The API server writes every default into users' objects, and the
    // others would clutter them.
    if schema.get("default").is_some_and(|default| default.as_str().is_none_or(str::is_empty)) {
        schema.remove("default");
    }
}
