//! Parses an HTTP request to this API.

use std::collections::BTreeMap;

use berth_kube::Path;
use berth_model::{
    kinds::{VERSION, VIEWS},
    manifest,
};
use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::DeleteOptions;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    discovery,
    error::ApiError,
    front_proxy::{Caller, FrontProxy},
    kind::ViewKind,
    response::Format,
};

/// The content type of server-side apply.
pub(crate) const APPLY: &str = "application/apply-patch+yaml";

pub(crate) enum Route {
    /// A discovery or OpenAPI document.
    Document(Value),
    /// A collection, or one object of it.
    Objects(ViewKind, Option<String>),
}

pub(crate) struct ApiRequest {
    pub caller: Caller,
    pub method: Method,
    pub route: Route,
    pub format: Format,
    pub content_type: String,
    pub body: Value,
    /// The body of a DELETE. It is empty for other methods.
    pub delete_options: DeleteOptions,
    query: BTreeMap<String, String>,
}

fn route(path: &str) -> Option<Route> {
    if let Some(document) = discovery::document(path) {
        return Some(Route::Document(document));
    }
    let rest = path.strip_prefix(&format!("/apis/{VIEWS}/{VERSION}/"))?;
    let (plural, name) = rest.split_once('/').map_or((rest, None), |(plural, name)| (plural, Some(name)));
    let kind = ViewKind::ALL.into_iter().find(|kind| kind.plural() == plural)?;
    name.is_none_or(|name| !name.contains('/')).then(|| Route::Objects(kind, name.map(Into::into)))
}

impl ApiRequest {
    pub async fn read(request: Request<Incoming>, front_proxy: &FrontProxy) -> Result<Self, ApiError> {
        let (head, body) = request.into_parts();
        let caller = front_proxy.caller(&head.headers).ok_or_else(|| ApiError::new(401, "the call names no user"))?;
        let route =
            route(head.uri.path().trim_end_matches('/')).ok_or_else(|| ApiError::new(404, "there is no such path"))?;
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let query: BTreeMap<String, String> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let too_large =
            |_| ApiError::new(413, format!("the body is cut off, or has more than {} bytes", manifest::MAX_BYTES));
        let bytes = Limited::new(body, manifest::MAX_BYTES).collect().await.map_err(too_large)?.to_bytes();
        let body = match serde_json::from_slice(&bytes) {
            Ok(body) => body,
            Err(_) => manifest::documents(&bytes).map_err(|error| ApiError::new(400, error))?.pop().unwrap_or_default(),
        };
        let delete_options = match head.method {
            Method::DELETE => Option::deserialize(&body)
                .map_err(|error| ApiError::new(400, format!("the body is not DeleteOptions: {error}")))?,
            _ => None,
        };
        let format = Format::of(header(ACCEPT), query.get("includeObject").is_some_and(|include| include == "Object"));
        let content_type = header(CONTENT_TYPE).split(';').next().unwrap_or_default().into();
        Ok(Self {
            caller,
            method: head.method,
            route,
            format,
            content_type,
            body,
            delete_options: delete_options.unwrap_or_default(),
            query,
        })
    }

    /// A query parameter; empty if it is absent.
    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub fn flag(&self, name: &str) -> bool {
        ["true", "1"].contains(&self.parameter(name))
    }

    pub fn is_dry_run(&self) -> bool {
        !self.parameter("dryRun").is_empty()
            || self.delete_options.dry_run.as_ref().is_some_and(|stages| !stages.is_empty())
    }

    /// Adds the named query parameters of this request, if it has them, to a path in the plane.
    pub fn with_query_parameters(&self, path: Path, names: &[&'static str]) -> Path {
        names
            .iter()
            .filter_map(|name| Some((name, self.query.get(*name)?)))
            .fold(path, |path, (name, value)| path.with(name, value))
    }
}
