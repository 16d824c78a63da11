//! kiosk's `${NAME}`. It works on parsed values, in one pass, so that no value can add structure or a reference.

use serde_json::Value;

/// The most text that parameters may add to one template.
pub const MOST_ADDED: usize = 1 << 20;

/// What a name stands for.
pub enum Meaning {
    /// Text that someone other than the Template's author may have chosen.
    Given(String),
    /// The Template's own default, which may be a list or a map.
    Default(String),
}

/// Fills in names.
pub struct Filler<LookUp> {
    look_up: LookUp,
    added: usize,
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
}

/// A number or a boolean, if it prints as it was written. Anything else stays text.
fn scalar(text: String) -> Value {
    let parsed = serde_json::from_str(&text).ok().filter(|value: &Value| value.is_number() || value.is_boolean());
    let printed = parsed.as_ref().map(Value::to_string);
    parsed.filter(|_| printed.as_ref() == Some(&text)).unwrap_or(text.into())
}

impl<LookUp: Fn(&str) -> Result<Option<Meaning>, String>> Filler<LookUp> {
    /// `look_up` gives `None` for a name that is to stay as it is.
    pub fn new(look_up: LookUp) -> Self {
        Self { look_up, added: 0 }
    }

    /// Fills in every string of a value, but no key. An error starts with the place, which `path` begins.
    pub fn fill(&mut self, value: &Value, path: &str) -> Result<Value, String> {
        Ok(match value {
            Value::String(text) => self.fill_string(text).map_err(|fault| format!("{path}: {fault}"))?,
            Value::Array(items) => {
                let items = items.iter().enumerate().map(|(index, item)| self.fill(item, &format!("{path}[{index}]")));
                items.collect::<Result<_, _>>()?
            }
            Value::Object(fields) => {
                let field = |(key, field): (&String, _)| Ok((key.clone(), self.fill(field, &format!("{path}.{key}"))?));
                Value::Object(fields.iter().map(field).collect::<Result<_, String>>()?)
            }
            other => other.clone(),
        })
    }

    fn meaning(&mut self, name: &str) -> Result<Option<Meaning>, String> {
        let meaning = (self.look_up)(name)?;
        if let Some(Meaning::Given(text) | Meaning::Default(text)) = &meaning {
            self.added += text.len();
        }
        if self.added > MOST_ADDED {
            return Err(format!("the parameters add more than {MOST_ADDED} bytes"));
        }
        Ok(meaning)
    }

    fn fill_string(&mut self, text: &str) -> Result<Value, String> {
        let whole = text.strip_prefix("${{").and_then(|rest| rest.strip_suffix("}}")).filter(|name| is_name(name));
        let Some(name) = whole else { return self.fill_text(text).map(Value::String) };
        Ok(match self.meaning(name)? {
            None => format!("${{{name}}}").into(),
            Some(Meaning::Default(text))
                if text.contains(['[', '{', '\n', '"']) || text.contains(": ") || text.starts_with("- ") =>
            {
                let parsed = berth_model::manifest::documents(text.as_bytes());
                parsed.map_err(|fault| format!("the default of {name}: {fault}"))?.pop().unwrap_or_default()
            }
            Some(Meaning::Given(text) | Meaning::Default(text)) => scalar(text),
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
                Some(Meaning::Given(value) | Meaning::Default(value)) => filled += &value,
                None => filled += &format!("${{{name}}}"),
            }
        }
        Ok(filled + text)
    }
}
