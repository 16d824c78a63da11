//! Answers in the forms that Kubernetes' clients ask for.

use std::convert::Infallible;

use berth_model::kinds::{VERSION, VIEWS};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use serde_json::{Value, json};

use crate::sight::Sort;

const META: &str = "meta.k8s.io/v1";

pub(crate) type Answer = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub(crate) fn api_version() -> String {
    format!("{VIEWS}/{VERSION}")
}

/// One line of JSON for each value, as it comes.
pub(crate) fn lines(code: u16, values: impl Stream<Item = Value> + Send + 'static) -> Answer {
    let frames = values.map(|value| Ok(Frame::data(Bytes::from(format!("{value}\n")))));
    let answer = Response::builder().status(code).header(CONTENT_TYPE, "application/json");
    answer.body(StreamBody::new(frames).boxed_unsync()).unwrap_or_default()
}

pub(crate) fn json(code: u16, value: &Value) -> Answer {
    lines(code, futures::stream::iter([value.clone()]))
}

/// A failure, as a Status.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub code: u16,
    reason: &'static str,
    pub message: String,
    details: Value,
}

impl Refusal {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "InternalError",
        };
        Self { code, reason, message: message.into(), details: Value::Null }
    }

    pub fn forbidden(message: impl std::fmt::Display) -> Self {
        Self::new(403, format!("forbidden: {message}"))
    }

    pub fn not_found(sort: Sort, name: &str) -> Self {
        Self::new(404, format!("{}.{VIEWS} {name:?} not found", sort.plural()))
    }

    pub fn exists(message: String) -> Self {
        Self { reason: "AlreadyExists", ..Self::new(409, message) }
    }

    /// kubectl prints the causes of such a refusal, and not its message.
    pub fn invalid(name: &str, field: &str, cause: impl std::fmt::Display) -> Self {
        let details =
            json!({"kind": "Space", "name": name, "causes": [{"field": field, "message": cause.to_string()}]});
        Self { details, ..Self::new(422, format!("Space {name:?} is invalid: {field}: {cause}")) }
    }

    pub fn status(&self) -> Value {
        let Self { code, reason, message, details } = self;
        json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message, "details": details})
    }
}

impl From<berth_kube::Error> for Refusal {
    fn from(fault: berth_kube::Error) -> Self {
        match fault {
            berth_kube::Error::Status { code, message, details } if code != 401 => {
                Self { details, ..Self::new(code, message) }
            }
            other => Self::new(503, format!("views cannot use the platform plane: {other}")),
        }
    }
}

impl From<serde_json::Error> for Refusal {
    fn from(fault: serde_json::Error) -> Self {
        Self::new(500, format!("an object in the platform plane does not parse: {fault}"))
    }
}

impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        json(refusal.code, &refusal.status())
    }
}

/// What a client wants in place of the objects themselves.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Objects,
    Metadata,
    Table { has_objects: bool },
}

fn metadata(object: &Value) -> Value {
    json!({"apiVersion": META, "kind": "PartialObjectMetadata", "metadata": object["metadata"]})
}

impl Form {
    pub fn of(accept: &str, has_objects: bool) -> Self {
        let first =
            accept.split(',').find(|accepted| accepted.trim().starts_with("application/json")).unwrap_or_default();
        match first.split(';').find_map(|part| part.trim().strip_prefix("as=")) {
            Some("Table") => Self::Table { has_objects },
            Some("PartialObjectMetadata" | "PartialObjectMetadataList") => Self::Metadata,
            _ => Self::Objects,
        }
    }

    pub fn one(self, sort: Sort, object: Value) -> Value {
        match self {
            _ if object["kind"] == "Status" => object,
            Self::Objects => object,
            Self::Metadata => metadata(&object),
            Self::Table { .. } => {
                let version = object["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
                self.many(sort, vec![object], &version)
            }
        }
    }

    pub fn many(self, sort: Sort, objects: Vec<Value>, version: &str) -> Value {
        let mut list = match self {
            Self::Objects => {
                json!({"apiVersion": api_version(), "kind": format!("{}List", sort.kind()), "items": objects})
            }
            Self::Metadata => {
                json!({"apiVersion": META, "kind": "PartialObjectMetadataList", "items": objects.iter().map(metadata).collect::<Value>()})
            }
            Self::Table { has_objects } => {
                let column = |(name, _): &(&str, Value)| {
                    let format = if *name == "Name" { "name" } else { "" };
                    json!({"name": name, "type": "string", "format": format, "description": "", "priority": i32::from(*name == "Message")})
                };
                let row = |object: &Value| {
                    let cells: Value = sort.cells(object).into_iter().map(|(_, cell)| cell).collect();
                    json!({"cells": cells, "object": if has_objects { object.clone() } else { metadata(object) }})
                };
                let columns: Value = sort.cells(&Value::Null).iter().map(column).collect();
                json!({"apiVersion": META, "kind": "Table", "columnDefinitions": columns, "rows": objects.iter().map(row).collect::<Value>()})
            }
        };
        list["metadata"] = json!({"resourceVersion": version});
        list
    }
}
