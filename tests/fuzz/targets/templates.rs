//! Both substitutions, a Template's and the manifest driver's: a value stays a value, and the output is bounded.

#![cfg_attr(fuzzing, no_main)]

// By its path, because the provider keeps it private, and would bring a Docker client into the build.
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
    substitute::{Filler, Meaning},
};
use serde_json::{Value, json};

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));

/// Stands for a value, to show where it lands.
const MARK: &str = "\u{e000}";

/// The last line is the value that someone gives. What is before it is tried as text, and as a file of manifests.
pub(crate) fn check(bytes: &[u8]) {
    let input = String::from_utf8_lossy(bytes).replace(MARK, "");
    let (text, given) = input.trim_end_matches('\n').rsplit_once('\n').unwrap_or((&input, ""));
    let given = &given.replace("\\n", "\n");
    as_text(text, given);
    as_default(text);
    for document in manifest::documents(text.as_bytes()).unwrap_or_default() {
        for fill in [for_tenant, for_driver] {
            if let Some(filled) = fill(&document, given) {
                assert_eq!(shape(&filled), shape(&document));
            }
        }
        if let Some(template) = stored(template_of(document)) {
            as_template(&template, given);
        }
    }
}

/// Few mutations leave a Template whole. So another object becomes one's manifest, and the rest a chart's values.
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

/// Every name in upper case has the given value.
fn for_tenant(template: &Value, given: &str) -> Option<Value> {
    let look_up = |name: &str| Ok((name == name.to_uppercase()).then(|| Meaning::Given(given.into())));
    Filler::new(look_up).fill(template.clone(), "").ok()
}

/// The names of the examples have the given value.
fn for_driver(template: &Value, given: &str) -> Option<Value> {
    let values = ["A", "CPU", "NAME", "VERSION"].map(|name| (name.to_owned(), json!(given))).into_iter().collect();
    driver::Filler::new(values).fill(template).ok()
}

/// The maps, keys and lists of a value.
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

fn as_text(text: &str, given: &str) {
    for fill in [for_tenant, for_driver] {
        assert_eq!(fill(&json!("${{A}}"), given).map(printed).as_deref(), Some(given));
        // A value lands where any other would, as it is, and is not read again.
        let marked = fill(&json!(text), MARK).map(printed);
        let expected = marked.filter(|marked| marked.matches(MARK).count() * given.len() <= MAX_ADDED);
        assert_eq!(fill(&json!(text), given).map(printed), expected.map(|marked| marked.replace(MARK, given)));
    }
    assert_eq!(for_driver(&json!(text.replace("${", "$${")), given), Some(json!(text)));
    if !text.contains("$${") && !text.starts_with("${{") {
        assert_eq!(Filler::new(|_: &str| Ok(None)).fill(json!(text), ""), Ok(json!(text)));
    }
}

/// The bytes of its text, and one for each scalar, map and list.
fn size(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields.iter().map(|(key, field)| key.len() + size(field)).sum(),
        _ => 0,
    }
}

/// Only a default is parsed, so only a default can grow by its aliases.
fn as_default(text: &str) {
    let template = json!(["${{A}}", "${{A}}"]);
    if let Ok(filled) = Filler::new(|_: &str| Ok(Some(Meaning::Default(text.into())))).fill(template.clone(), "") {
        assert!(size(&filled) <= size(&template) + MAX_ADDED);
        assert_eq!(filled[0], filled[1]);
    }
}

fn stored<S: Spec>(mut object: Value) -> Option<Object<S>> {
    object.get_mut("metadata")?.as_object_mut()?.insert("uid".into(), json!("uid"));
    Object::from_platform(&object).ok()
}

/// Whatever a Template says and whatever is given, its objects are complete, distinct and in the space.
fn as_template(template: &ObjectTemplate, given: &str) {
    let owner = json!({"metadata": {"name": "shop", "labels": {"a": given}, "annotations": {"a": given}}});
    let (space, account) = (stored(owner.clone()).unwrap(), stored(owner).unwrap());
    // An empty line gives nothing, which leaves the defaults.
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
