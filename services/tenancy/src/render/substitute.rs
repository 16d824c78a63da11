//! Substitutes kiosk's `${NAME}` and `${{NAME}}`.
//!
//! It works on parsed values and in one pass. Substituting in the YAML text would let a parameter's value add fields or
//! objects, and a second pass would let it refer to other parameters.

use berth_model::manifest::{self, MAX_ADDED};
use serde_json::Value;

/// The value of a parameter, and where it came from.
pub enum ParameterValue {
    /// An instance's argument or a built-in value. Someone other than the Template's author may have chosen it, so it
    /// is never parsed as a list or a map.
    Given(String),
    /// The Template's own default, which may be a list or a map.
    Default(String),
}

/// Substitutes names, and limits how many bytes that adds in all.
pub struct Substituter<LookUp> {
    look_up: LookUp,
    added: usize,
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
}

/// Turns text into a number or a boolean, but only if that prints as the same text. Otherwise the version `1.10` would
/// become `1.1`.
fn scalar(text: String) -> Value {
    let parsed = serde_json::from_str(&text).ok().filter(|value: &Value| value.is_number() || value.is_boolean());
    let printed = parsed.as_ref().map(Value::to_string);
    parsed.filter(|_| printed.as_ref() == Some(&text)).unwrap_or(text.into())
}

impl<LookUp: Fn(&str) -> Result<Option<ParameterValue>, String>> Substituter<LookUp> {
    /// `look_up` returns a name's value, or `None` for a name that must not be substituted.
    pub fn new(look_up: LookUp) -> Self {
        Self { look_up, added: 0 }
    }

    /// Substitutes in every string of a value, but not in keys. An error starts with `path` and the path within the
    /// value.
    pub fn fill(&mut self, mut value: Value, path: &str) -> Result<Value, String> {
        self.fill_within(&mut value).map(|()| value).map_err(|error| format!("{path}{error}"))
    }

    /// Substitutes in place. The path to a field is built only while an error is returned through the recursion.
    /// Building it for every value would take quadratic time under a long key.
    fn fill_within(&mut self, value: &mut Value) -> Result<(), String> {
        match value {
            Value::String(text) => *value = self.fill_string(text).map_err(|error| format!(": {error}"))?,
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.fill_within(item).map_err(|error| format!("[{index}]{error}"))?;
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.fill_within(field).map_err(|error| format!(".{key}{error}"))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn add(&mut self, bytes: usize) -> Result<(), String> {
        self.added += bytes;
        if self.added > MAX_ADDED {
            return Err(format!("the parameters add more than {MAX_ADDED} bytes"));
        }
        Ok(())
    }

    fn meaning(&mut self, name: &str) -> Result<Option<ParameterValue>, String> {
        let meaning = (self.look_up)(name)?;
        if let Some(ParameterValue::Given(text) | ParameterValue::Default(text)) = &meaning {
            self.add(text.len())?;
        }
        Ok(meaning)
    }

    fn fill_string(&mut self, text: &str) -> Result<Value, String> {
        let sole_name = text.strip_prefix("${{").and_then(|rest| rest.strip_suffix("}}")).filter(|name| is_name(name));
        let Some(name) = sole_name else { return self.fill_text(text).map(Value::String) };
        Ok(match self.meaning(name)? {
            None => format!("${{{name}}}").into(),
            Some(ParameterValue::Default(text))
                if text.contains(['[', '{', '\n', '"']) || text.contains(": ") || text.starts_with("- ") =>
            {
                let parsed = manifest::documents_with_size(text.as_bytes());
                let (mut documents, parsed_size) = parsed.map_err(|error| format!("the default of {name}: {error}"))?;
                // The default's text is counted already. Count what parsing has added too, since YAML aliases can
                // expand a short text into a huge value.
                self.add(parsed_size.saturating_sub(text.len()))?;
                documents.pop().unwrap_or_default()
            }
            Some(ParameterValue::Given(text) | ParameterValue::Default(text)) => scalar(text),
        })
    }

    fn fill_text(&mut self, mut text: &str) -> Result<String, String> {
        let mut filled = String::new();
        while let Some((before, after)) = text.split_once("${") {
            filled += before;
            let length = after.find(|c: char| !is_name(c.encode_utf8(&mut [0; 4]))).unwrap_or(after.len());
            let (name, rest) = after.split_at(length);
            let Some(rest) = rest.strip_prefix('}').filter(|_| !name.is_empty()) else {
                filled += "${";
                text = after;
                continue;
            };
            text = rest;
            if before.ends_with('$') {
                filled += &format!("{{{name}}}");
                continue;
            }
            match self.meaning(name)? {
                Some(ParameterValue::Given(value) | ParameterValue::Default(value)) => filled += &value,
                None => filled += &format!("${{{name}}}"),
            }
        }
        Ok(filled + text)
    }
}
