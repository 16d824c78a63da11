//! Builds a CustomResourceDefinition from a kind's Rust types.

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::*, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Kind, Spec, VERSION};
use crate::{Status, json::to_value};

/// A CRD that is being put together.
pub(super) struct Definition {
    kind: Kind,
    /// The JSON Schema of the whole object.
    pub schema: JSONSchemaProps,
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

pub(super) fn of_type(name: &str) -> JSONSchemaProps {
    JSONSchemaProps { type_: Some(name.into()), ..Default::default() }
}

impl Definition {
    /// A kind with these printer columns, each a heading and a JSONPath.
    pub fn of<S: Spec<Detail: JsonSchema> + JsonSchema>(columns: &[(&str, &str)]) -> Self {
        let spec = structural::<S>();
        let description = spec.description.clone();
        let fields = [
            ("apiVersion", of_type("string")),
            ("kind", of_type("string")),
            ("metadata", of_type("object")),
            ("spec", spec),
            ("status", structural::<Status<S::Detail>>()),
        ];
        let properties = Some(fields.map(|(name, schema)| (name.into(), schema)).into());
        let schema = JSONSchemaProps { description, properties, ..of_type("object") };
        let columns = columns.iter().map(|(name, path)| column(name, path)).collect();
        Self { kind: S::KIND, schema, has_status: true, columns, short_names: &[], selectable: vec![] }
    }

    /// Makes `spec` a required field.
    pub fn needs_spec(mut self) -> Self {
        self.schema.required = Some(vec!["spec".into()]);
        self
    }

    /// The schema of the field at this path. It panics if the kind's types have no such field.
    pub fn field(&mut self, path: &[&str]) -> &mut JSONSchemaProps {
        path.iter().fold(&mut self.schema, |schema, name| {
            let field = schema.properties.as_mut().and_then(|fields| fields.get_mut(*name));
            field.unwrap_or_else(|| panic!("the schema has no field {name}"))
        })
    }

    /// Adds a CEL rule to the field at this path.
    pub fn rule(mut self, path: &[&str], rule: &str, message: &str) -> Self {
        let rule = ValidationRule { rule: rule.into(), message: Some(message.into()), ..Default::default() };
        self.field(path).x_kubernetes_validations.get_or_insert_default().push(rule);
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

    /// Adds the Age column. A kind gets that column by default only if it declares no printer columns.
    pub fn with_age(mut self) -> Self {
        let age = column("Age", ".metadata.creationTimestamp");
        self.columns.push(CustomResourceColumnDefinition { type_: "date".into(), ..age });
        self
    }

    /// The CRD as a manifest.
    pub fn finish(mut self) -> Value {
        if self.has_status {
            self = self.wide("Message", r#".status.conditions[?(@.type=="Ready")].message"#);
        } else if let Some(properties) = &mut self.schema.properties {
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
            schema: Some(CustomResourceValidation { open_api_v3_schema: Some(self.schema) }),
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
        to_manifest(CustomResourceDefinition {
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
        })
    }
}

/// A schema, or a CRD, as JSON. `JSONSchemaProps` holds bounds as floats, so whole numbers are turned back into
/// integers.
pub(super) fn to_manifest(typed: impl Serialize) -> Value {
    fn drop_fractions(value: &mut Value) {
        match value {
            Value::Object(fields) => fields.values_mut().for_each(drop_fractions),
            Value::Array(items) => items.iter_mut().for_each(drop_fractions),
            _ => {
                if let Some(whole) = value.as_f64().filter(|number| number.fract() == 0.0) {
                    *value = (whole as i64).into();
                }
            }
        }
    }
    let mut manifest = to_value(typed);
    drop_fractions(&mut manifest);
    manifest
}

/// A type's schema, in the subset of JSON Schema that Kubernetes calls structural.
fn structural<T: JsonSchema>() -> JSONSchemaProps {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(RecursiveTransform(restrict)).into_generator();
    serde_json::from_value(generator.into_root_schema_for::<T>().to_value())
        .expect("`restrict` leaves only what Kubernetes accepts")
}

/// Rewrites the parts of a schema that `JSONSchemaProps` cannot represent, or that an API server would reject. It works
/// on JSON, because `schemars` offers a schema in no other form.
fn restrict(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("title");
    // `schemars` gives an optional field the types `[T, "null"]`. The API server drops null values, so `T` is enough.
    if let Some(Value::Array(types)) = schema.get("type") {
        schema.insert("type".into(), types[0].clone());
    }
    if let Some(Value::Array(variants)) = schema.remove("oneOf") {
        schema.insert("type".into(), "string".into());
        schema.insert("enum".into(), variants.iter().map(|variant| variant["const"].clone()).collect());
    }
    if schema.get("additionalProperties") == Some(&Value::Bool(true)) {
        schema.remove("additionalProperties");
        schema.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
    if schema.get("format").is_some_and(|format| format == "uint32") {
        schema.insert("format".into(), "int32".into());
        schema.insert("maximum".into(), i32::MAX.into());
    }
    // Keep a default only if it is a non-empty string. The API server writes every default into users' objects, and the
    // others would clutter them.
    if schema.get("default").is_some_and(|default| default.as_str().is_none_or(str::is_empty)) {
        schema.remove("default");
    }
}
