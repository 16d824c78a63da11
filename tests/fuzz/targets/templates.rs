//! Fuzzes parameter substitution, both in Templates and in the manifest driver. A substituted value must never change
//! the document's structure, and the output's size must be bounded.

#![cfg_attr(fuzzing, no_main)]

// Included by path, because the provider crate keeps this module private, and depending on that crate would bring a
// Docker client into the build.
#[path = "../../../services/provider/src/drivers/template.rs"]
mod driver;

use std::collections::HashSet;

use berth_model::{
    Object, Spec,
    kinds::{Argument, ObjectTemplate, TemplateInstanceSpec},
    manifest::{self, MAX_ADDED, Manifest},
};
use berth_tenancy::render::{
    Context, render,
    substitute::{ParameterValue, Substituter},
};
use serde_json::{Value, json};

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));

/// A private-use character that is substituted in place of a value, to show where values end up in the output.
const MARK: &str = "\u{e000}";

/// The input's last line is the parameter value that a user gives. The lines before it are the template, which is
/// checked both as plain text and as a file of manifests.
pub(crate) fn check(bytes: &[u8]) {
    let input = String::from_utf8_lossy(bytes).replace(MARK, "");
    let (text, given) = input.trim_end_matches('\n').rsplit_once('\n').unwrap_or((&input, ""));
    let given = &given.replace("\\n", "\n");
    check_as_text(text, given);
    check_as_default(text);
    for document in manifest::documents(text.as_bytes()).unwrap_or_default() {
        for fill in [fill_as_template, fill_as_driver] {
            if let Some(filled) = fill(&document, given) {
                assert_eq!(shape(&filled), shape(&document));
            }
        }
        if let Some(template) = stored(template_of(document)) {
            check_as_template(&template, given);
        }
    }
}

/// Makes a Template from any document, because few mutated inputs are still valid Templates. An object of another kind
/// becomes the Template's only manifest, and a document without a kind becomes the values of its Helm chart.
fn template_of(document: Value) -> Value {
    let resources = match document["kind"].as_str() {
        Some("Template") => return document,
        Some(_) => json!({"manifests": [document]}),
        None => {
            let repository = json!({"name": "a", "repoUrl": "https://charts.example"});
            json!({"helm": {"values": document.to_string(), "chart": {"repository": repository}}})
        }
    };
    let parameters = json!([{"name": "A", "value": "{a: [1]}"}, {"name": "NAME", "value": "a"}]);
    json!({"metadata": {"name": "a"}, "parameters": parameters, "resources": resources})
}

/// Substitutes as a Template does. Every parameter with an upper-case name gets the given value.
fn fill_as_template(template: &Value, given: &str) -> Option<Value> {
    let look_up = |name: &str| Ok((name == name.to_uppercase()).then(|| ParameterValue::Given(given.into())));
    Substituter::new(look_up).fill(template.clone(), "").ok()
}

/// Substitutes as the manifest driver does. The parameters that the examples use get the given value.
fn fill_as_driver(template: &Value, given: &str) -> Option<Value> {
    let values = ["A", "CPU", "NAME", "VERSION"].map(|name| (name.to_owned(), json!(given))).into_iter().collect();
    driver::Substituter::new(values).fill(template).ok()
}

/// A value's structure: its maps, keys and lists, with null in place of each scalar.
fn shape(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(shape).collect(),
        Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), shape(field))).collect(),
        _ => Value::Null,
    }
}

fn printed(scalar: Value) -> String {
    assert!(scalar.is_string() || scalar.is_number() || scalar.is_boolean(), "{scalar}");
    scalar.as_str().map_or_else(|| scalar.to_string(), str::to_owned)
}

fn check_as_text(text: &str, given: &str) {
    for fill in [fill_as_template, fill_as_driver] {
        assert_eq!(fill(&json!("${{A}}"), given).map(printed).as_deref(), Some(given));
        // Every value must end up in the same places as the marker, unchanged, and must not itself be searched for
        // placeholders.
        let marked = fill(&json!(text), MARK).map(printed);
        let expected = marked.filter(|marked| marked.matches(MARK).count() * given.len() <= MAX_ADDED);
        assert_eq!(fill(&json!(text), given).map(printed), expected.map(|marked| marked.replace(MARK, given)));
    }
    assert_eq!(fill_as_driver(&json!(text.replace("${", "$${")), given), Some(json!(text)));
    if !text.contains("$${") && !text.starts_with("${{") {
        assert_eq!(Substituter::new(|_: &str| Ok(None)).fill(json!(text), ""), Ok(json!(text)));
    }
}

/// A value's size: the bytes of its strings and keys, plus one for each scalar, map and list.
fn size(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields.iter().map(|(key, field)| key.len() + size(field)).sum(),
        _ => 0,
    }
}

/// Checks the size limit with the text as a parameter's default. Only defaults are parsed as YAML, so only they can
/// grow through aliases.
fn check_as_default(text: &str) {
    let template = json!(["${{A}}", "${{A}}"]);
    if let Ok(filled) =
        Substituter::new(|_: &str| Ok(Some(ParameterValue::Default(text.into())))).fill(template.clone(), "")
    {
        assert!(size(&filled) <= size(&template) + MAX_ADDED);
        assert_eq!(filled[0], filled[1]);
    }
}

fn stored<S: Spec>(mut object: Value) -> Option<Object<S>> {
    object.get_mut("metadata")?.as_object_mut()?.insert("uid".into(), json!("uid"));
    Object::from_platform(&object).ok()
}

/// Checks that for any Template and any value, the rendered objects are valid, distinct, and in the space's namespace.
fn check_as_template(template: &ObjectTemplate, given: &str) {
    let owner = json!({"metadata": {"name": "shop", "labels": {"a": given}, "annotations": {"a": given}}});
    let (space, account) = (stored(owner.clone()).unwrap(), stored(owner).unwrap());
    // An empty value stands for giving no arguments, so that the parameters' defaults are used.
    let names = template.spec.parameters.iter().filter(|_| !given.is_empty()).map(|parameter| parameter.name.clone());
    let parameters = names.map(|name| Argument { name, value: given.into() }).collect();
    let instance = TemplateInstanceSpec { parameters, ..Default::default() };
    for (account, is_mandatory) in [(None, false), (Some(&account), true)] {
        let context = Context { space: &space, account, instance: &instance, is_mandatory };
        let Ok(rendered) = render(template, &context) else { continue };
        let mut seen = HashSet::new();
        for manifest in rendered.objects.into_iter().map(Manifest::new) {
            assert_eq!((manifest.check(), manifest.namespace()), (Ok(()), Some("shop")));
            assert!(seen.insert([manifest.group(), manifest.kind(), manifest.name()].map(str::to_owned)));
        }
        if let Some(chart) = rendered.chart {
            assert!(serde_json::from_str::<Value>(&chart.values).unwrap().is_object(), "{}", chart.values);
        }
    }
}
