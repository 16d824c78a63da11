//! Fills in `${NAME}` in an object's strings. It works on parsed values, so no value can add structure.

use anyhow::{Context as _, bail};
use serde_json::{Map, Value};

/// `${KEY}` becomes the value as text, a string that is just `${{KEY}}` becomes the value itself, and `$${` is `${`.
pub(super) fn fill(template: &Value, values: &Map<String, Value>) -> anyhow::Result<Value> {
    Ok(match template {
        Value::String(text) => match text.strip_prefix("${{").and_then(|text| text.strip_suffix("}}")) {
            Some(key) => look_up(values, key)?.clone(),
            None => fill_text(text, values)?.into(),
        },
        Value::Array(items) => items.iter().map(|item| fill(item, values)).collect::<anyhow::Result<_>>()?,
        Value::Object(fields) => Value::Object(
            fields.iter().map(|(key, field)| Ok((key.clone(), fill(field, values)?))).collect::<anyhow::Result<_>>()?,
        ),
        other => other.clone(),
    })
}

pub(super) fn fill_text(mut text: &str, values: &Map<String, Value>) -> anyhow::Result<String> {
    let mut filled = String::new();
    while let Some((before, after)) = text.split_once("${") {
        filled += before;
        if before.ends_with('$') {
            filled += "{";
            text = after;
            continue;
        }
        let Some((key, rest)) = after.split_once('}') else { bail!("a ${{ is never closed in {text:?}") };
        match look_up(values, key)? {
            Value::String(value) => filled += value,
            value => filled += &value.to_string(),
        }
        text = rest;
    }
    Ok(filled + text)
}

fn look_up<'a>(values: &'a Map<String, Value>, key: &str) -> anyhow::Result<&'a Value> {
    values.get(key).with_context(|| {
        format!(
            "the template uses ${{{key}}}, and only these have a value: {}",
            values.keys().cloned().collect::<Vec<_>>().join(", ")
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_stay_values() {
        let values = json!({"NAME": "a\nkind: Secret ${n}", "n": 3}).as_object().unwrap().clone();
        let filled = fill(&json!({"x": ["${NAME}-${n}", "${{n}}", "$${n}", 1]}), &values).unwrap();
        assert_eq!(filled, json!({"x": ["a\nkind: Secret ${n}-3", 3, "${n}", 1]}));
        assert!(fill(&json!("${other}"), &values).unwrap_err().to_string().contains("${other}"));
        assert!(fill(&json!("${n"), &values).unwrap_err().to_string().contains("never closed"));
    }
}
