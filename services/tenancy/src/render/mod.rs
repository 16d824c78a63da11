//! Renders a Template, with an instance's parameters, into the objects for one space. It does no I/O.

pub mod substitute;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use berth_model::{Explanation, Reason, kinds::*, manifest, names, well_known};
use regex_lite::RegexBuilder;
use serde_json::Value;
use substitute::{ParameterValue, Substituter};

const MAX_PARAMETERS: usize = 256;
/// The most bytes of parameter values that are matched against validation patterns, for one instance in all. Matching
/// takes time in proportion to a value's length times its pattern's size. Without a limit on both, one instance could
/// block the whole service.
const MAX_VALIDATED_BYTES: usize = 16 << 10;
const MAX_PATTERN_BYTES: usize = 32 << 10;

/// The space, account and instance for which a Template is rendered.
pub struct Context<'a> {
    /// The space that gets the objects.
    pub space: &'a Space,
    /// Its account, if it has one.
    pub account: Option<&'a Account>,
    /// The instance, with its parameters.
    pub instance: &'a TemplateInstanceSpec,
    /// Whether the Account requires this instance in each of its spaces. Otherwise a member has created it.
    pub is_mandatory: bool,
}

/// The result of rendering a Template for one space.
pub struct Rendered {
    /// Its manifests, filled in and confined to the space.
    pub objects: Vec<Value>,
    /// Its chart, if it has one, with the release's name and the values filled in.
    pub chart: Option<Helm>,
}

/// Why a Template does not render, with one of kiosk's reasons.
#[derive(Debug)]
pub struct RenderError {
    /// The reason, for programs.
    pub reason: Reason,
    /// The path of the field and the cause, for people.
    pub message: Explanation,
}

fn with_reason(reason: Reason) -> impl FnOnce(String) -> RenderError {
    move |message| RenderError { reason, message: names::abridge(&message).into() }
}

/// Checks the parameters, and fills them in. A chart is left for Helm to render.
pub fn render(template: &ObjectTemplate, context: &Context) -> Result<Rendered, RenderError> {
    let TemplateSpec { parameters, resources } = &template.spec;
    if let Some(author) = template.meta.annotation(well_known::AUTHOR).filter(|_| context.is_mandatory) {
        let message = Explanation::new(
            format!("{author} can change it, so it cannot be mandatory"),
            format!("Check it, and remove its annotation {}", well_known::AUTHOR),
        );
        return Err(RenderError { reason: Reason::TemplateNotTrusted, message });
    }
    validate(parameters, &context.instance.parameters).map_err(with_reason(Reason::ErrorValidatingParameters))?;
    let is_given = |parameter: &Parameter| context.instance.parameters.iter().any(|given| given.name == parameter.name);
    if let Some(missing) = parameters.iter().find(|parameter| parameter.required && !is_given(parameter)) {
        let cause = names::abridge(&format!("the parameter {} is required", missing.name));
        let message = Explanation::new(cause, "Add it to the instance's spec.parameters");
        return Err(RenderError { reason: Reason::ErrorValidatingParameters, message });
    }
    let metadata = [context.space.markings(context.account), context.space.members_markings()];
    let mut substituter = Substituter::new(|name: &str| context.look_up(name, parameters, &metadata));
    let mut objects = Vec::new();
    for (index, object) in resources.manifests.iter().enumerate() {
        let path = format!("resources.manifests[{index}]");
        objects.push((
            path.clone(),
            substituter.fill(object.clone().into(), &path).map_err(with_reason(Reason::ErrorReplaceParameters))?,
        ));
    }
    let objects = manifest::confine(objects, context.space.key.name(), context.is_mandatory);
    let objects = objects.map_err(with_reason(Reason::ErrorConvertingManifest))?;
    let Some(mut chart) = resources.helm.clone() else { return Ok(Rendered { objects, chart: None }) };

    let values = chart.check().map_err(|error| with_reason(Reason::ErrorHelm)(format!("resources.helm.{error}")))?;
    chart.values = substituter
        .fill(values, "resources.helm.values")
        .map_err(with_reason(Reason::ErrorReplaceParameters))?
        .to_string();
    if chart.release_name.is_empty() {
        chart.release_name = template.key.name().into();
    }
    Ok(Rendered { objects, chart: Some(chart) })
}

fn validate(parameters: &[Parameter], arguments: &[Argument]) -> Result<(), String> {
    if parameters.len().max(arguments.len()) > MAX_PARAMETERS {
        return Err(format!("a Template and its instance may each have {MAX_PARAMETERS} parameters"));
    }
    let mut validated = 0;
    for (index, Argument { name, value }) in arguments.iter().enumerate() {
        let at = |error: String| format!("the instance's spec.parameters[{index}]: {error}");
        let Some(Parameter { validation, .. }) = parameters.iter().find(|parameter| parameter.name == *name) else {
            let known: Vec<&str> = parameters.iter().map(|parameter| &*parameter.name).collect();
            return Err(at(format!("there is no parameter {name:?}, only {known:?}")));
        };
        if validation.is_empty() {
            continue;
        }
        validated += value.len();
        if validated > MAX_VALIDATED_BYTES {
            return Err(at(format!("the values with a validation may have {MAX_VALIDATED_BYTES} bytes together")));
        }
        let pattern = RegexBuilder::new(validation).size_limit(MAX_PATTERN_BYTES).build();
        let pattern = pattern.map_err(|error| format!("the validation of {name}: {error}"))?;
        if !pattern.is_match(value) {
            return Err(at(format!("{:?} for {name} does not match {validation}", format!("{value:.80}"))));
        }
    }
    Ok(())
}

impl Context<'_> {
    /// What `${name}` stands for: a built-in name, else the instance's argument, else the Template's default.
    fn look_up(
        &self,
        name: &str,
        parameters: &[Parameter],
        metadata: &[MetadataTemplate],
    ) -> Result<Option<ParameterValue>, String> {
        if let Some(value) = self.built_in(name, metadata)? {
            return Ok(Some(ParameterValue::Given(value)));
        }
        let given = self.instance.parameters.iter().find(|argument| argument.name == name);
        let default = || parameters.iter().find(|parameter| parameter.name == name);
        Ok(given
            .map(|argument| ParameterValue::Given(argument.value.clone()))
            .or_else(|| Some(ParameterValue::Default(default()?.value.clone()))))
    }

    /// The value of a built-in name such as `${NAMESPACE}`; `None` if the name is not one. `metadata` holds the space's
    /// labels and annotations, and the first entry that has a key wins.
    fn built_in(&self, name: &str, metadata: &[MetadataTemplate]) -> Result<Option<String>, String> {
        let account =
            || self.account.ok_or_else(|| format!("${{{name}}} has no value, since the space has no account"));
        let mut parts = name.splitn(4, '.');
        let words: Vec<String> = parts.by_ref().take(3).map(str::to_ascii_lowercase).collect();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let (owner, field, key) = match (&words[..], parts.next()) {
            (["namespace"], _) => return Ok(Some(self.space.key.name().into())),
            (["account"], _) => return Ok(Some(account()?.key.name().into())),
            ([owner @ ("namespace" | "account"), "metadata", field @ ("labels" | "annotations")], Some(key)) => {
                (*owner, *field, key)
            }
            _ => return Ok(None),
        };
        let find = |labels: &BTreeMap<String, String>, annotations: &BTreeMap<String, String>| {
            if field == "labels" { labels } else { annotations }.get(key).cloned()
        };
        let value = if owner == "account" {
            account().map(|account| find(&account.meta.labels, &account.meta.annotations))?
        } else {
            metadata.iter().find_map(|metadata| find(&metadata.labels, &metadata.annotations))
        };
        value.map(Some).ok_or_else(|| format!("${{{name}}} has no value: the {owner}'s {field} lack {key}"))
    }
}
