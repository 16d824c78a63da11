//! `berth generate`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use berth_model::{DnsLabel, crd, manifest};
use serde_json::{Value, json};

const NOTICE: &str = "Written by `berth generate`. Change the Rust source instead.";

/// Write the CRDs, the chart's copy of the watcher's RBAC rules, and the kinds' reference pages
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth generate deploy --docs docs")]
pub struct Generate {
    /// The folder to write crds/ and helm/berth/files/ into
    folder: PathBuf,
    /// The folder to write kinds/ into
    #[arg(long, value_name = "FOLDER")]
    docs: Option<PathBuf>,
}

impl Generate {
    pub fn run(self) -> anyhow::Result<()> {
        let write_yaml = |path: String, document: &Value| {
            write(&self.folder.join(path), format!("# {NOTICE}\n{}", manifest::to_yaml(document)))
        };
        let crds = crd::for_plane(&DnsLabel::platform());
        for crd in &crds {
            write_yaml(format!("crds/{}.yaml", text(&crd["metadata"]["name"])), crd)?;
        }
        let rules = |plane| berth_watcher::rbac::rules(&DnsLabel::fixed(plane));
        write_yaml(
            "helm/berth/files/watcher-rules.yaml".into(),
            &json!({"platform": rules("platform"), "tenant": rules("tenant")}),
        )?;
        let Some(docs) = &self.docs else { return Ok(()) };
        let mut index = format!("<!-- {NOTICE} -->\n# Kinds\n\n| Kind | Group | Meaning |\n|---|---|---|\n");
        for crd in crds.iter().map(|crd| &crd["spec"]) {
            let (names, about) = (&crd["names"], &crd["versions"][0]["schema"]["openAPIV3Schema"]["description"]);
            let (kind, file) = (text(&names["kind"]), format!("{}.md", text(&names["singular"])));
            index += &format!("| [{kind}]({file}) | `{}` | {} |\n", text(&crd["group"]), prose(about));
            write(&docs.join("kinds").join(file), page(crd))?;
        }
        write(&docs.join("kinds/README.md"), index)
    }
}

fn write(file: &Path, text: String) -> anyhow::Result<()> {
    fs::create_dir_all(file.with_file_name(""))
        .and_then(|()| fs::write(file, text))
        .with_context(|| format!("cannot write {}", file.display()))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A description as one line of Markdown, in which nothing is markup.
fn prose(value: &Value) -> String {
    let escape = |c: char| ["|*<$".contains(c).then_some('\\'), Some(if c == '\n' { ' ' } else { c })];
    text(value).chars().flat_map(escape).flatten().collect()
}

/// One kind's reference page, from its CRD's spec.
fn page(crd: &Value) -> String {
    let (names, version) = (&crd["names"], &crd["versions"][0]);
    let schema = &version["schema"]["openAPIV3Schema"];
    let short = names["shortNames"].as_array().into_iter().flatten();
    let called: Vec<String> =
        [&names["plural"]].into_iter().chain(short).map(|name| format!("`{}`", text(name))).collect();
    let mut page = format!(
        "<!-- {NOTICE} -->\n# {}\n\n{}\n\n| apiVersion | Scope | Names |\n|---|---|---|\n| `{}/{}` | {} | {} |\n",
        text(&names["kind"]),
        prose(&schema["description"]),
        text(&crd["group"]),
        text(&version["name"]),
        text(&crd["scope"]),
        called.join(", ")
    );
    let (mut wanted, mut observed) = (String::new(), String::new());
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        match &**name {
            "apiVersion" | "kind" | "metadata" => {}
            "status" => rows(name, field, &mut observed),
            "spec" => rows(name, field, &mut wanted),
            _ => row(name, field, false, &mut wanted),
        }
    }
    let rules = schema["properties"]["spec"]["x-kubernetes-validations"].as_array().into_iter().flatten();
    let rules: String = rules.map(|rule| format!("- {}\n", prose(&rule["message"]))).collect();
    let header = "| Field | Type | Meaning |\n|---|---|---|\n";
    for (heading, header, body) in [("Fields", header, wanted), ("Rules", "", rules), ("Status", header, observed)] {
        if !body.is_empty() {
            page += &format!("\n## {heading}\n\n{header}{body}");
        }
    }
    page
}

/// The rows for all that is within a field.
fn rows(path: &str, schema: &Value, into: &mut String) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        row(&format!("{path}.{name}"), field, is_required && !path.starts_with("status"), into);
    }
    for (within, step) in [("items", "[]"), ("additionalProperties", ".<name>")] {
        if schema[within].is_object() {
            rows(&format!("{path}{step}"), &schema[within], into);
        }
    }
}

fn row(path: &str, field: &Value, is_required: bool, into: &mut String) {
    let default = field["default"].as_str().map(|default| format!(", default `{default}`")).unwrap_or_default();
    let rules = field["x-kubernetes-validations"].as_array().into_iter().flatten();
    let rules: String = rules.map(|rule| format!(" Rule: {}.", prose(&rule["message"]))).collect();
    let required = if is_required { ", required" } else { "" };
    *into += &format!("| `{path}` | {}{required}{default} | {}{rules} |\n", sort(field), prose(&field["description"]));
    rows(path, field, into);
}

fn sort(field: &Value) -> String {
    match (text(&field["type"]), field["enum"].as_array()) {
        (_, Some(choices)) => {
            choices.iter().map(|choice| format!("`{}`", text(choice))).collect::<Vec<_>>().join(" or ")
        }
        ("array", _) => format!("list of {}", sort(&field["items"])),
        ("object", _) if field["additionalProperties"].is_object() => {
            format!("map of {}", sort(&field["additionalProperties"]))
        }
        ("string", _) if field["format"] == "date-time" => "time".into(),
        ("", _) => "any".into(),
        (other, _) => other.into(),
    }
}
