//! Finds the line and column of a field that a server has complained about.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

use super::text;
use crate::deprecated;

/// A line and a column.
type Position = (u64, u64);

/// The children of one YAML value. Each has its path segment (`.key` or `[0]`), the position of its key, and its own
/// children.
#[derive(Default)]
struct PositionTree(Vec<(String, Option<Position>, PositionTree)>);

/// Returns a function from a document's number and a path such as `.spec.roles[0].name` to a line and column.
pub fn locate(bytes: &[u8]) -> impl Fn(usize, &str) -> Option<Position> + use<> {
    let yaml = text::decode(bytes).map(deprecated::json_as_yaml).ok().filter(|yaml| yaml.keeps_lines);
    let documents = yaml.and_then(|yaml| text::parse::<Option<PositionTree>>(&yaml.text).ok());
    let documents: Vec<PositionTree> = documents.unwrap_or_default().0.into_iter().flatten().collect();
    move |document, path| documents.get(document)?.find(path)
}

impl PositionTree {
    /// A key may contain dots, so the path cannot be split in advance. Every child whose segment is a prefix of it is
    /// tried.
    fn find(&self, path: &str) -> Option<Position> {
        self.0.iter().find_map(|(segment, position, children)| match path.strip_prefix(segment)? {
            "" => *position,
            rest => children.find(rest),
        })
    }
}

impl<'de> Deserialize<'de> for PositionTree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars_have_no_keys {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for PositionTree {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars_have_no_keys!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_unit(),
        visit_none()
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push((format!("[{}]", self.0.len()), None, item));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, Self>()? {
            self.0.push((format!(".{}", key.value), Some((key.referenced.line(), key.referenced.column())), value));
        }
        Ok(self)
    }
}
