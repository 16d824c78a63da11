//! Finds the line and column of a field that a server has complained about.

use std::{collections::HashMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

use super::text;

/// The line and column of every key, by path.
#[derive(Default)]
struct Places(HashMap<String, (u64, u64)>);

/// Returns a function from a document's number and a path such as `.spec.roles[0].name` to a line and column.
pub fn locate(bytes: &[u8]) -> impl Fn(usize, &str) -> Option<(u64, u64)> + use<> {
    let documents = text::decode(bytes).and_then(|text| text::yaml::<Option<Places>>(&text));
    let documents: Vec<Places> = documents.unwrap_or_default().into_iter().flatten().collect();
    move |document, path| documents.get(document)?.0.get(path).copied()
}

impl Places {
    fn nest(&mut self, prefix: &str, inner: Self) {
        self.0.extend(inner.0.into_iter().map(|(path, place)| (format!("{prefix}{path}"), place)));
    }
}

impl<'de> Deserialize<'de> for Places {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars_have_no_keys {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Places {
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
        let mut index = 0;
        while let Some(item) = items.next_element()? {
            self.nest(&format!("[{index}]"), item);
            index += 1;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, Self>()? {
            let path = format!(".{}", key.value);
            self.nest(&path, value);
            self.0.insert(path, (key.referenced.line(), key.referenced.column()));
        }
        Ok(self)
    }
}
