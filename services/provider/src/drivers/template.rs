//! Fills in `${NAME}` in an object's strings. It works on the parsed object and not on its text, so a value cannot
//! inject YAML or JSON syntax.

use anyhow::{Context as _, bail, ensure};
use berth_model::manifest::MAX_ADDED;
use serde_json::{Map, Value};

/// Fills in one template, which may have several objects.
pub(super) struct Substituter {
    values: Map<String, Value>,
    added: usize,
}

impl Substituter {
    pub fn new(values: Map<String, Value>) -> Self {
        Self { values, added: 0 }
    }

    /// `${KEY}` becomes the value as text, a string that is just `${{KEY}}` becomes the value itself, and `$${` becomes
    /// a literal `${`.
    pub fn fill(&mut self, template: &Value) -> anyhow::Result<Value> {
        Ok(match template {
            Value::String(text) => match text.strip_prefix("${{").and_then(|text| text.strip_suffix("}}")) {
                Some(key) => self.look_up(key)?.clone(),
                None => self.fill_text(text)?.into(),
            },
            Value::Array(items) => items.iter().map(|item| self.fill(item)).collect::<anyhow::Result<_>>()?,
            Value::Object(fields) => Value::Object(
                fields
                    .iter()
                    .map(|(key, field)| Ok((key.clone(), self.fill(field)?)))
                    .collect::<anyhow::Result<_>>()?,
            ),
            other => other.clone(),
        })
    }

    pub fn fill_text(&mut self, mut text: &str) -> anyhow::Result<String> {
        let mut filled = String::new();
        while let Some((before, after)) = text.split_once("${") {
            filled += before;
            if before.ends_with('$') {
                filled += "{";
                text = after;
                continue;
            }
            let Some((key, rest)) = after.split_once('}') else { bail!("a ${{ is never closed in {text:?}") };
            match self.look_up(key)? {
                Value::String(value) => filled += value,
                value => filled += &value.to_string(),
            }
            text = rest;
        }
        Ok(filled + text)
    }

    fn look_up(&mut self, key: &str) -> anyhow::Result<&Value> {
        let value = self.values.get(key).with_context(|| {
            format!(
                "the template uses ${{{key}}}, and only these have a value: {}",
                self.values.keys().cloned().collect::<Vec<_>>().join(", ")
            )
        })?;
        self.added += value.as_str().map_or_else(|| value.to_string().len(), str::len);
        ensure!(self.added <= MAX_ADDED, "the parameters add more than {MAX_ADDED} bytes");
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_stay_values() {
        let values = json!({"NAME": "a\nkind: Secret ${n}", "n": 3}).as_object().unwrap().clone();
        let fill = |template| Substituter::new(values.clone()).fill(&template);
        let filled = fill(json!({"x": ["${NAME}-${n}", "${{n}}", "$${n}", 1]})).unwrap();
        assert_eq!(filled, json!({"x": ["a\nkind: Secret ${n}-3", 3, "${n}", 1]}));
        assert!(fill(json!("${other}")).unwrap_err().to_string().contains("${other}"));
        assert!(fill(json!("${n")).unwrap_err().to_string().contains("never closed"));
    }

    #[test]
    fn all_objects_of_a_template_share_one_limit() {
        let large = "x".repeat(MAX_ADDED / 2 - 4);
        for (value, text) in [(json!(large), "${A}"), (json!([large]), "${A}"), (json!([large]), "${{A}}")] {
            let mut substituter = Substituter::new(Map::from_iter([("A".into(), value)]));
            assert!(substituter.fill(&json!([text, text])).is_ok());
            assert!(substituter.fill(&json!(text)).unwrap_err().to_string().contains("more than 1048576 bytes"));
        }
    }
}
