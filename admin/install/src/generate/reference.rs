//! Writes a reference page in Markdown for each kind, from its CRD's schema.

use std::path::Path;

use anyhow::Context as _;
use berth_model::{DnsLabel, crd};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionSpec, JSONSchemaProps as Schema, JSONSchemaPropsOrArray,
    JSONSchemaPropsOrBool,
};

use super::output::{NOTICE, write};

/// Writes `kinds/` into a folder such as `docs`.
pub fn write_reference(folder: &Path) -> anyhow::Result<()> {
    let mut index = format!("<!-- {NOTICE} -->\n# Kinds\n\n| Kind | Group | Meaning |\n|---|---|---|\n");
    for crd in crd::for_plane(&DnsLabel::platform()) {
        let crd = serde_json::from_value::<CustomResourceDefinition>(crd)?.spec;
        let kind = &crd.names.kind;
        let version = crd.versions.first().with_context(|| format!("{kind} has no version"))?;
        let schema = version.schema.as_ref().and_then(|schema| schema.open_api_v3_schema.as_ref());
        let schema = schema.with_context(|| format!("{kind} has no schema"))?;
        let file = format!("{}.md", kind.to_lowercase());
        index += &format!("| [{kind}]({file}) | `{}` | {} |\n", crd.group, escape(schema.description.as_deref()));
        write(&folder.join("kinds").join(file), page(&crd, &version.name, schema))?;
    }
    write(&folder.join("kinds/README.md"), index)
}

fn page(crd: &CustomResourceDefinitionSpec, version: &str, schema: &Schema) -> String {
    let names = [&crd.names.plural].into_iter().chain(crd.names.short_names.iter().flatten());
    let mut page = format!(
        "<!-- {NOTICE} -->\n# {}\n\n{}\n\n| apiVersion | Scope | Names |\n|---|---|---|\n| `{}/{version}` | {} | {} |\n",
        crd.names.kind,
        escape(schema.description.as_deref()),
        crd.group,
        crd.scope,
        names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
    );
    let (mut fields, mut rules, mut status) = (String::new(), String::new(), String::new());
    for (name, field) in schema.properties.iter().flatten() {
        match &**name {
            "apiVersion" | "kind" | "metadata" => {}
            "status" => add_nested_rows(name, field, &mut status),
            "spec" => {
                add_nested_rows(name, field, &mut fields);
                rules.extend(rule_messages(field).map(|message| format!("- {message}\n")));
            }
            // A Template has its fields at the top level, not under `spec`.
            _ => add_row(name, field, false, &mut fields),
        }
    }
    let header = "| Field | Type | Meaning |\n|---|---|---|\n";
    for (heading, header, body) in [("Fields", header, fields), ("Rules", "", rules), ("Status", header, status)] {
        if !body.is_empty() {
            page += &format!("\n## {heading}\n\n{header}{body}");
        }
    }
    page
}

/// Adds a table row for a field, and one for each field within it.
fn add_row(path: &str, field: &Schema, is_required: bool, table: &mut String) {
    let default = field.default.as_ref().and_then(|default| default.0.as_str());
    let default = default.map(|default| format!(", default `{default}`")).unwrap_or_default();
    let required = if is_required { ", required" } else { "" };
    let mut meaning = escape(field.description.as_deref());
    meaning.extend(rule_messages(field).map(|message| format!(" Rule: {message}.")));
    *table += &format!("| `{path}` | {}{required}{default} | {meaning} |\n", type_name(field));
    add_nested_rows(path, field, table);
}

/// Adds a table row for each field within an object, a list's items or a map's values.
fn add_nested_rows(path: &str, schema: &Schema, table: &mut String) {
    for (name, field) in schema.properties.iter().flatten() {
        // Users do not write the status, so it does not help them to know what is required there.
        let is_required = schema.required.iter().flatten().any(|required| required == name);
        add_row(&format!("{path}.{name}"), field, is_required && !path.starts_with("status"), table);
    }
    if let Some(items) = list_items(schema) {
        add_nested_rows(&format!("{path}[]"), items, table);
    }
    if let Some(values) = map_values(schema) {
        add_nested_rows(&format!("{path}.<name>"), values, table);
    }
}

fn list_items(schema: &Schema) -> Option<&Schema> {
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &schema.items { Some(items) } else { None }
}

fn map_values(schema: &Schema) -> Option<&Schema> {
    if let Some(JSONSchemaPropsOrBool::Schema(values)) = &schema.additional_properties { Some(values) } else { None }
}

/// The messages of a field's CEL validation rules.
fn rule_messages(field: &Schema) -> impl Iterator<Item = String> {
    field.x_kubernetes_validations.iter().flatten().map(|rule| escape(rule.message.as_deref()))
}

fn type_name(field: &Schema) -> String {
    if let Some(choices) = &field.enum_ {
        let choices = choices.iter().map(|choice| format!("`{}`", choice.0.as_str().unwrap_or_default()));
        return choices.collect::<Vec<_>>().join(" or ");
    }
    match (field.type_.as_deref(), map_values(field)) {
        (Some("array"), _) => format!("list of {}", list_items(field).map_or("any".into(), type_name)),
        (Some("object"), Some(values)) => format!("map of {}", type_name(values)),
        (Some("string"), _) if field.format.as_deref() == Some("date-time") => "time".into(),
        (other, _) => other.unwrap_or("any").into(),
    }
}

/// Puts text on one line, and escapes the characters that Markdown would read as markup.
fn escape(text: Option<&str>) -> String {
    let escaped = |c: char| ["|*<$".contains(c).then_some('\\'), Some(if c == '\n' { ' ' } else { c })];
    text.unwrap_or_default().chars().flat_map(escaped).flatten().collect()
}
