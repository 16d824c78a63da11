//! A card is one list on the page. It is filtered and truncated on the server, so the browser's work does not grow with
//! the fleet.

use std::collections::HashMap;

use berth_inspect::{Health, ObjectStatus, names::ObjectRef};
use berth_model::Key;
use serde::Serialize;

/// How many rows a card has until the page asks for more.
const DEFAULT_ROWS: usize = 8;
const MAX_ROWS: usize = 500;

/// Something that a card may list.
pub(crate) struct Entry<T> {
    pub key: Key,
    pub status: ObjectStatus,
    pub item: T,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Card<Fields> {
    total: usize,
    /// How many entries are healthy: neither stuck nor waiting.
    fine: usize,
    /// How many match the filter.
    matching: usize,
    /// Whether the card already has [`MAX_ROWS`] rows, so that the page cannot get more by asking.
    is_full: bool,
    rows: Vec<Row<Fields>>,
}

#[derive(Serialize)]
struct Row<Fields> {
    object: ObjectRef,
    #[serde(rename = "state")]
    status: ObjectStatus,
    #[serde(flatten)]
    fields: Fields,
}

/// The query parameters of the page's request. `q` is the filter. A parameter named after a card sets how many rows
/// that card shows.
pub(crate) struct CardQuery<'a> {
    parameters: &'a HashMap<String, String>,
    filter: String,
}

impl<'a> CardQuery<'a> {
    pub fn new(parameters: &'a HashMap<String, String>) -> Self {
        Self { parameters, filter: parameters.get("q").map(|text| text.trim().to_lowercase()).unwrap_or_default() }
    }

    /// Lists the least healthy entries first, and otherwise keeps their order.
    ///
    /// The filter searches an entry's key, its status and its `keywords`. `fields` is called only for the rows that are
    /// sent, so it may be slow.
    pub fn card<T, Fields>(
        &self,
        name: &str,
        mut entries: Vec<Entry<T>>,
        keywords: impl Fn(&T) -> String,
        fields: impl Fn(T) -> Fields,
    ) -> Card<Fields> {
        let total = entries.len();
        let fine = entries.iter().filter(|entry| entry.status.health >= Health::Unknown).count();
        if !self.filter.is_empty() {
            entries.retain(|Entry { key, status, item }| {
                let text = format!("{} {key} {} {}", key.plane(), status.summary(), keywords(item));
                text.to_lowercase().contains(&self.filter)
            });
        }
        entries.sort_by_key(|entry| entry.status.health);
        let row_limit = self
            .parameters
            .get(name)
            .and_then(|row_limit| row_limit.parse().ok())
            .unwrap_or(DEFAULT_ROWS)
            .min(MAX_ROWS);
        let matching = entries.len();
        let row = |Entry { key, status, item }| Row { object: (&key).into(), status, fields: fields(item) };
        Card {
            total,
            fine,
            matching,
            is_full: row_limit == MAX_ROWS,
            rows: entries.into_iter().take(row_limit).map(row).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_model::Kind;

    use super::*;

    fn card(parameter: &str, value: &str) -> Card<usize> {
        let entry = |number| Entry {
            key: Key::platform(Kind::Cluster, "default", &format!("c{number}")).unwrap(),
            status: ObjectStatus::new(if number == 700 { Health::Stuck } else { Health::Fine }, "", ""),
            item: number,
        };
        let parameters = HashMap::from([(parameter.into(), value.into())]);
        CardQuery::new(&parameters).card("clusters", (0..1000).map(entry).collect(), |_| String::new(), |item| item)
    }

    #[test]
    fn the_worst_row_survives_the_cut_and_no_query_lifts_the_limit() {
        assert_eq!(card("clusters", "3").rows.iter().map(|row| row.fields).collect::<Vec<_>>(), [700, 0, 1]);
        let all = card("clusters", "9999");
        assert_eq!((all.rows.len(), all.is_full), (MAX_ROWS, true));
        let filtered = card("q", " C99");
        assert_eq!((filtered.total, filtered.fine, filtered.matching, filtered.rows.len()), (1000, 999, 11, 8));
    }
}
