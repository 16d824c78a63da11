//! The discovery and OpenAPI documents, from which clients learn this API's kinds.

use std::sync::LazyLock;

use berth_model::{crd, json::to_value, manifest};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use serde_json::{Value, json};

use crate::kind::{ViewKind, api_version};

/// Two OpenAPI documents: the index at `/openapi/v3`, and this API's schema, which is served below that path.
static OPEN_API: LazyLock<Vec<Value>> =
    LazyLock::new(|| manifest::documents(include_bytes!("../openapi.yaml")).expect("openapi.yaml parses"));
const ACCOUNT_SCHEMA: &str = "sh.kiosk.tenancy.v1alpha1.Account";

/// The discovery or OpenAPI document at a path; `None` for any other path.
pub(crate) fn document(path: &str) -> Option<Value> {
    let api_path = format!("apis/{}", api_version());
    Some(match path.strip_prefix("/openapi/v3") {
        Some("") => OPEN_API[0].clone(),
        Some(rest) if rest == format!("/{api_path}") => open_api(),
        None if path == format!("/{api_path}") => {
            to_value(APIResourceList { group_version: api_version(), resources: ViewKind::ALL.map(resource).into() })
        }
        _ => return None,
    })
}

fn resource(kind: ViewKind) -> APIResource {
    let verbs: &[&str] = match kind {
        ViewKind::Clusters | ViewKind::Quotas | ViewKind::Purposes => &["get", "list", "watch"],
        ViewKind::Spaces | ViewKind::Accounts => &["get", "list", "watch", "create", "update", "patch", "delete"],
    };
    APIResource {
        name: kind.plural().into(),
        singular_name: kind.name().to_ascii_lowercase(),
        kind: kind.name().into(),
        namespaced: false,
        verbs: verbs.iter().map(|&verb| verb.into()).collect(),
        ..APIResource::default()
    }
}

fn open_api() -> Value {
    let mut document = OPEN_API[1].clone();
    let schemas = json!({"components": {"schemas": {ACCOUNT_SCHEMA: crd::account_schema()}}});
    json_patch::merge(&mut document, &schemas);
    document
}
