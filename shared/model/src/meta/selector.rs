//! Label selectors.

use std::{collections::BTreeMap, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::meta::dns::check_subdomain;

/// Selects objects by their labels. An empty selector selects all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Selector {
    /// Labels that must have exactly these values.
    pub match_labels: BTreeMap<String, String>,
    /// Further requirements, all of which must hold.
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| {
                let value = labels.get(&requirement.key);
                let listed = value.is_some_and(|value| requirement.values.contains(value));
                match requirement.operator {
                    Operator::In => listed,
                    Operator::NotIn => !listed,
                    Operator::Exists => value.is_some(),
                    Operator::DoesNotExist => value.is_none(),
                }
            })
    }

    /// Label pairs for looking up candidates in an index: every object that the selector matches has at least one of
    /// them. The list is empty if the selector requires no particular value.
    pub fn index_labels(&self) -> Vec<(&str, &str)> {
        if let Some((key, value)) = self.match_labels.first_key_value() {
            return vec![(key, value)];
        }
        let listed = self.match_expressions.iter().find(|requirement| requirement.operator == Operator::In);
        listed.iter().flat_map(|listed| listed.values.iter().map(|value| (&*listed.key, &**value))).collect()
    }

    /// A selector with the requirements of both. If both have the same key in `matchLabels`, the value in `other` is
    /// used.
    pub fn and(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both.match_labels.extend(other.match_labels.clone());
        both.match_expressions.extend(other.match_expressions.clone());
        both
    }

    /// Validates the selector by Kubernetes' rules.
    pub fn check(&self) -> Result<(), String> {
        self.match_labels.iter().try_for_each(|(key, value)| Self::check_label(key, value))?;
        self.match_expressions.iter().try_for_each(|Requirement { key, operator, values }| {
            Self::check_label(key, "")?;
            values.iter().try_for_each(|value| Self::check_label(key, value))?;
            match (operator, values.is_empty()) {
                (Operator::In | Operator::NotIn, true) => Err(format!("{operator:?} on {key:?} needs values")),
                (Operator::Exists | Operator::DoesNotExist, false) => {
                    Err(format!("{operator:?} on {key:?} takes no values"))
                }
                _ => Ok(()),
            }
        })
    }

    /// Validates a label by Kubernetes' rules.
    pub fn check_label(key: &str, value: &str) -> Result<(), String> {
        let is_value = |text: &str| {
            text.len() <= 63
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && text.trim_matches(['-', '_', '.']) == text
        };
        let (prefix, name) = key.split_once('/').unwrap_or(("x", key));
        if check_subdomain(prefix).is_err() || name.is_empty() || !is_value(name) {
            return Err(format!("{key:?} is not a valid label key"));
        }
        if !is_value(value) {
            return Err(format!("{value:?} is not a valid value for the label {key}"));
        }
        Ok(())
    }
}

/// Reads kubectl's form: `a=b,c!=d,e,!f,g in (h,i)`.
impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = c == '(' || (in_list && c != ')');
            c == ',' && !in_list
        });
        let match_expressions = terms.map(str::trim).filter(|term| !term.is_empty()).map(requirement).collect();
        let selector = Self { match_expressions, ..Self::default() };
        selector.check().map(|()| selector)
    }
}

fn requirement(term: &str) -> Requirement {
    let signs = [
        ("!=", Operator::NotIn),
        ("==", Operator::In),
        ("=", Operator::In),
        (" notin ", Operator::NotIn),
        (" in ", Operator::In),
    ];
    for (sign, operator) in signs {
        if let Some((key, values)) = term.split_once(sign) {
            let values = values.trim().trim_start_matches('(').trim_end_matches(')');
            let values = values.split(',').map(|value| value.trim().into()).collect();
            return Requirement { key: key.trim().into(), operator, values };
        }
    }
    match term.strip_prefix('!') {
        Some(key) => Requirement { key: key.trim().into(), operator: Operator::DoesNotExist, values: vec![] },
        None => Requirement { key: term.into(), operator: Operator::Exists, values: vec![] },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_read_as_in_kubectl() {
        let labels = BTreeMap::from([("a".into(), "1".into()), ("x.io/b".into(), "2".into())]);
        for (text, matches) in [
            ("", true),
            ("a=1, x.io/b==2", true),
            ("a=2", false),
            ("a!=1", false),
            ("c!=1,!c,a", true),
            ("a in (0, 1),x.io/b notin (3,4)", true),
            ("a in (2,3)", false),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap().matches(&labels), matches, "{text}");
        }
        for bad in ["a: b", "=b", "a=b=c", "a b"] {
            assert!(bad.parse::<Selector>().is_err(), "{bad}");
        }
    }
}
