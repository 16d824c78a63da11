//! From a Template and an instance's parameters to the objects for one space. Pure.

pub mod substitute;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

use berth_model::{kinds::*, manifest, marks, names};
use regex_lite::RegexBuilder;
use serde_json::{Value, json};
use substitute::{Filler, Meaning};

const MOST_PARAMETERS: usize = 256;
/// Matching takes time in proportion to the product of these two.
const MOST_VALIDATED_BYTES: usize = 16 << 10;
const LARGEST_PATTERN: usize = 32 << 10;

/// Whom a Template is rendered for.
pub struct Context<'a> {
    /// The space that gets the objects.
    pub space: &'a Space,
    /// Its account, if it has one.
    pub account: Option<&'a Account>,
    /// The instance, with its parameters.
    pub instance: &'a TemplateInstanceSpec,
    /// Whether the Account has chosen it, and not a member.
    pub is_mandatory: bool,
}

/// What a Template gives for one space.
pub struct Rendered {
    /// Its manifests, filled in and confined to the space.
    pub objects: Vec<Value>,
    /// With its release's name, and its values filled in.
    pub chart: Option<Helm>,
}

/// Why a Template does not render, with one of kiosk's reasons.
#[derive(Debug)]
pub struct Fault {
    /// The reason, for programs.
    pub reason: &'static str,
    /// The place and the cause, for people.
    pub message: String,
}

fn because(reason: &'static str) -> impl Fn(String) -> Fault {
    move |message| Fault { reason, message: names::abridge(&message) }
}

/// Checks the parameters, and fills them in. A chart is left for Helm to render.
pub fn render(template: &ObjectTemplate, context: &Context) -> Result<Rendered, Fault> {
    let TemplateSpec { parameters, resources } = &template.spec;
    if let Some(author) = template.meta.annotation(marks::AUTHOR).filter(|_| context.is_mandatory) {
        let message = format!(
            "{author} can change it, so it cannot be mandatory. Check it, and remove its annotation {}",
            marks::AUTHOR
        );
        return Err(Fault { reason: "TemplateNotTrusted", message });
    }
    validate(parameters, &context.instance.parameters).map_err(because("ErrorValidatingParameters"))?;
    let markings = [context.space.markings(context.account), context.space.members_markings()];
    let mut filler = Filler::new(|name: &str| context.meaning(name, parameters, &markings));
    let mut objects = Vec::new();
    for (index, object) in resources.manifests.iter().enumerate() {
        let place = format!("resources.manifests[{index}]");
        objects.push((place.clone(), filler.fill(json!(object), &place).map_err(because("ErrorReplaceParameters"))?));
    }
    let objects = confine(objects, context.space.key.name(), context.is_mandatory);
    let objects = objects.map_err(because("ErrorConvertingManifest"))?;
    let Some(mut chart) = resources.helm.clone() else { return Ok(Rendered { objects, chart: None }) };

    let values = check_chart(&chart).map_err(|fault| because("ErrorHelm")(format!("resources.helm.{fault}")))?;
    chart.values = filler.fill(values, "resources.helm.values").map_err(because("ErrorReplaceParameters"))?.to_string();
    if chart.release_name.is_empty() {
        chart.release_name = template.key.name().into();
    }
    Ok(Rendered { objects, chart: Some(chart) })
}

/// Returns the chart's values.
fn check_chart(helm: &Helm) -> Result<Value, String> {
    let Repository { name, repo_url, .. } = &helm.chart.repository;
    if name.is_empty() || name.contains('/') {
        return Err("chart.repository.name: the chart's name is needed, without a slash".into());
    }
    if !repo_url.starts_with("https://") && !repo_url.starts_with("http://") {
        return Err("chart.repository.repoUrl: an http or https URL is needed".into());
    }
    match &mut manifest::documents(helm.values.as_bytes()).map_err(|fault| format!("values: {fault}"))?[..] {
        [] => Ok(json!({})),
        [values @ Value::Object(_)] => Ok(values.take()),
        _ => Err("values: must be one map".into()),
    }
}

fn validate(parameters: &[Parameter], arguments: &[Argument]) -> Result<(), String> {
    if parameters.len().max(arguments.len()) > MOST_PARAMETERS {
        return Err(format!("a Template and its instance may each have {MOST_PARAMETERS} parameters"));
    }
    let mut validated = 0;
    for (index, Argument { name, value }) in arguments.iter().enumerate() {
        let at = |fault: String| format!("the instance's spec.parameters[{index}]: {fault}");
        let Some(Parameter { validation, .. }) = parameters.iter().find(|parameter| parameter.name == *name) else {
            let known: Vec<&str> = parameters.iter().map(|parameter| &*parameter.name).collect();
            return Err(at(format!("there is no parameter {name:?}, only {known:?}")));
        };
        if validation.is_empty() {
            continue;
        }
        validated += value.len();
        if validated > MOST_VALIDATED_BYTES {
            return Err(at(format!("the values with a validation may have {MOST_VALIDATED_BYTES} bytes together")));
        }
        let pattern = RegexBuilder::new(validation).size_limit(LARGEST_PATTERN).build();
        let pattern = pattern.map_err(|fault| format!("the validation of {name}: {fault}"))?;
        if !pattern.is_match(value) {
            return Err(at(format!("{:?} for {name} does not match {validation}", format!("{value:.80}"))));
        }
    }
    let is_given = |parameter: &Parameter| arguments.iter().any(|argument| argument.name == parameter.name);
    match parameters.iter().find(|parameter| parameter.required && !is_given(parameter)) {
        Some(missing) => {
            Err(format!("the parameter {} is required. Add it to the instance's spec.parameters", missing.name))
        }
        None => Ok(()),
    }
}

impl Context<'_> {
    fn meaning(&self, name: &str, parameters: &[Parameter], markings: &[Markings]) -> Result<Option<Meaning>, String> {
        if let Some(value) = self.built_in(name, markings)? {
            return Ok(Some(Meaning::Given(value)));
        }
        let given = self.instance.parameters.iter().find(|argument| argument.name == name);
        let default = || parameters.iter().find(|parameter| parameter.name == name);
        Ok(given
            .map(|argument| Meaning::Given(argument.value.clone()))
            .or_else(|| Some(Meaning::Default(default()?.value.clone()))))
    }

    /// `markings` are the space's, those that count most first.
    fn built_in(&self, name: &str, markings: &[Markings]) -> Result<Option<String>, String> {
        let account =
            || self.account.ok_or_else(|| format!("${{{name}}} has no value, since the space has no account"));
        let mut parts = name.splitn(4, '.');
        let words: Vec<String> = parts.by_ref().take(3).map(str::to_ascii_lowercase).collect();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let (owner, sort, key) = match (&words[..], parts.next()) {
            (["namespace"], _) => return Ok(Some(self.space.key.name().into())),
            (["account"], _) => return Ok(Some(account()?.key.name().into())),
            ([owner @ ("namespace" | "account"), "metadata", sort @ ("labels" | "annotations")], Some(key)) => {
                (*owner, *sort, key)
            }
            _ => return Ok(None),
        };
        let find = |labels: &BTreeMap<String, String>, annotations: &BTreeMap<String, String>| {
            if sort == "labels" { labels } else { annotations }.get(key).cloned()
        };
        let value = if owner == "account" {
            account().map(|account| find(&account.meta.labels, &account.meta.annotations))?
        } else {
            markings.iter().find_map(|markings| find(&markings.labels, &markings.annotations))
        };
        value.map(Some).ok_or_else(|| format!("${{{name}}} has no value: the {owner}'s {sort} lack {key}"))
    }
}

/// Puts objects, each with its place for messages, into a space. Only the worker knows which kinds have no namespace.
pub(crate) fn confine(
    objects: impl IntoIterator<Item = (String, Value)>,
    space: &str,
    is_mandatory: bool,
) -> Result<Vec<Value>, String> {
    let (mut confined, mut seen) = (Vec::new(), HashSet::new());
    for (place, object) in objects {
        for manifest in manifest::flatten(object).map_err(|fault| format!("{place}: {fault}"))? {
            let (kind, name) = (manifest.kind(), manifest.name());
            manifest.check().map_err(|fault| format!("{place}: {fault}"))?;
            if let Some(other) = manifest.namespace().filter(|other| *other != space && !is_mandatory) {
                return Err(format!(
                    "{place}: {kind} {name} names the namespace {other:?}, and may only be in {space}"
                ));
            }
            if kind == "ResourceQuota" && name.starts_with(crate::quota::PREFIX) {
                return Err(format!(
                    "{place}: names that start with {} are kept for an account's quotas",
                    crate::quota::PREFIX
                ));
            }
            if !seen.insert((manifest.group().to_owned(), kind.to_owned(), name.to_owned())) {
                return Err(format!("{place}: {kind} {name} is there twice"));
            }
            let mut object = manifest.object;
            object["metadata"]["namespace"] = json!(space);
            confined.push(object);
        }
    }
    Ok(confined)
}
