//! The messages of OTLP's trace service, in its JSON encoding. Only the fields that Berth sends are declared.

use serde::Serialize;

/// `SPAN_KIND_INTERNAL`.
pub(crate) const INTERNAL: u8 = 1;
/// `STATUS_CODE_ERROR`.
pub(crate) const ERROR: u8 = 2;

/// The body of a POST to `/v1/traces`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ExportRequest<'a> {
    resource_spans: [ResourceSpans<'a>; 1],
}

impl<'a> ExportRequest<'a> {
    /// The spans of the process that these attributes describe.
    pub fn new(attributes: &'a [KeyValue], spans: &'a [Span]) -> Self {
        let scope_spans = [ScopeSpans { scope: Scope { name: "berth" }, spans }];
        Self { resource_spans: [ResourceSpans { resource: Resource { attributes }, scope_spans }] }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ResourceSpans<'a> {
    resource: Resource<'a>,
    scope_spans: [ScopeSpans<'a>; 1],
}

#[derive(Serialize)]
struct Resource<'a> {
    attributes: &'a [KeyValue],
}

#[derive(Serialize)]
struct ScopeSpans<'a> {
    scope: Scope,
    spans: &'a [Span],
}

#[derive(Serialize)]
struct Scope {
    name: &'static str,
}

/// Ids are in hex, and times are decimal numbers in strings.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Span {
    pub trace_id: String,
    pub span_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_span_id: Option<String>,
    pub name: String,
    pub kind: u8,
    pub start_time_unix_nano: String,
    pub end_time_unix_nano: String,
    pub attributes: Vec<KeyValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

#[derive(Serialize)]
pub(crate) struct Status {
    pub code: u8,
    pub message: String,
}

/// An attribute.
#[derive(Serialize)]
pub(crate) struct KeyValue {
    key: &'static str,
    value: AnyValue,
}

#[derive(Serialize)]
enum AnyValue {
    #[serde(rename = "stringValue")]
    Text(String),
}

impl KeyValue {
    pub fn new(key: &'static str, value: impl Into<String>) -> Self {
        Self { key, value: AnyValue::Text(value.into()) }
    }
}
