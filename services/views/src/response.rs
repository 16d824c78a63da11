//! Builds responses in the formats that Kubernetes' clients ask for: objects, metadata alone, or a table.

use std::convert::Infallible;

use berth_kube::ObjectExt;
use berth_model::json::{Document, to_value};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Serialize;
use serde_json::Value;

use crate::{
    columns::cells,
    error::ApiError,
    kind::{ViewKind, api_version},
};

const META: &str = "meta.k8s.io/v1";

pub(crate) type Response = http::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// Streams one line of JSON for each value, as a watch does.
pub(crate) fn lines(code: u16, values: impl Stream<Item = Value> + Send + 'static) -> Response {
    let frames = values.map(|value| Ok(Frame::data(Bytes::from(format!("{value}\n")))));
    let response = http::Response::builder().status(code).header(CONTENT_TYPE, "application/json");
    response.body(StreamBody::new(frames).boxed_unsync()).unwrap_or_default()
}

pub(crate) fn json(code: u16, value: &Value) -> Response {
    lines(code, futures::stream::iter([value.clone()]))
}

impl From<ApiError> for Response {
    fn from(error: ApiError) -> Self {
        json(error.code, &to_value(error.into_status()))
    }
}

/// One line of a watch.
pub(crate) fn watch_event(change: &str, object: impl Serialize) -> Value {
    #[derive(Serialize)]
    struct Event<'a, Object> {
        r#type: &'a str,
        object: Object,
    }
    to_value(Event { r#type: change, object })
}

fn only_metadata(api_version: &str, kind: &str, object: &Value) -> Value {
    to_value(Document::metadata_only(api_version, kind, object.object_meta()))
}

fn partial_object_metadata(object: &Value) -> Value {
    only_metadata(META, "PartialObjectMetadata", object)
}

/// The object for a BOOKMARK event, built from the one that the watch on the stored kind has delivered.
pub(crate) fn bookmark(kind: ViewKind, stored: &Value) -> Value {
    only_metadata(&api_version(), kind.name(), stored)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List {
    api_version: String,
    kind: String,
    metadata: ListMeta,
    items: Vec<Value>,
}

/// Kubernetes' Table, for which `k8s-openapi` has no type.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Table {
    api_version: &'static str,
    kind: &'static str,
    metadata: ListMeta,
    column_definitions: Vec<Column>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Column {
    name: &'static str,
    r#type: &'static str,
    format: &'static str,
    description: &'static str,
    /// kubectl shows a column with a priority above 0 only with `-o wide`.
    priority: i32,
}

#[derive(Serialize)]
struct Row {
    cells: Vec<Value>,
    object: Value,
}

/// The format that a client asks for in its `Accept` header.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Objects,
    Metadata,
    /// Each row carries its whole object if `has_objects` is set, and otherwise only the metadata.
    Table {
        has_objects: bool,
    },
}

impl Format {
    pub fn of(accept: &str, has_objects: bool) -> Self {
        let first = accept.split(',').find(|accepted| accepted.trim().starts_with("application/json"));
        match first.and_then(|first| first.split(';').find_map(|part| part.trim().strip_prefix("as="))) {
            Some("Table") => Self::Table { has_objects },
            Some("PartialObjectMetadata" | "PartialObjectMetadataList") => Self::Metadata,
            _ => Self::Objects,
        }
    }

    /// One object in this format.
    pub fn one(self, kind: ViewKind, object: Value) -> Value {
        match self {
            // A deletion may be answered with a Status.
            _ if object.kind() == "Status" => object,
            Self::Objects => object,
            Self::Metadata => partial_object_metadata(&object),
            Self::Table { .. } => {
                let version = object.resource_version().unwrap_or_default().to_owned();
                self.many(kind, vec![object], &version)
            }
        }
    }

    /// A list in this format, with this resourceVersion.
    pub fn many(self, kind: ViewKind, objects: Vec<Value>, version: &str) -> Value {
        let metadata = ListMeta { resource_version: Some(version.into()), ..ListMeta::default() };
        match self {
            Self::Objects => to_value(List {
                api_version: api_version(),
                kind: format!("{}List", kind.name()),
                metadata,
                items: objects,
            }),
            Self::Metadata => {
                let items = objects.iter().map(partial_object_metadata).collect();
                to_value(List { api_version: META.into(), kind: "PartialObjectMetadataList".into(), metadata, items })
            }
            Self::Table { has_objects } => {
                let column = |(name, _)| Column {
                    name,
                    r#type: "string",
                    format: if name == "Name" { "name" } else { "" },
                    description: "",
                    priority: i32::from(name == "Message"),
                };
                let row = |object: Value| Row {
                    cells: cells(kind, &object).into_iter().map(|(_, cell)| cell).collect(),
                    object: if has_objects { object } else { partial_object_metadata(&object) },
                };
                let column_definitions = cells(kind, &Value::Null).into_iter().map(column).collect();
                let rows = objects.into_iter().map(row).collect();
                to_value(Table { api_version: META, kind: "Table", metadata, column_definitions, rows })
            }
        }
    }
}
