//! The discovery and OpenAPI documents, from which clients learn this API's kinds.

use berth_model::{crd, kinds::*};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use serde_json::{Value, json};

use crate::{
    kind::{ViewKind, api_version},
    objects::to_json,
};

/// The document at a path; `None` if the path is not that of one.
pub(crate) fn document(path: &str) -> Option<Value> {
    let own = format!("apis/{}", api_version());
    Some(match path.strip_prefix("/openapi/v3") {
        Some("") => json!({"paths": {&own: {"serverRelativeURL": format!("/openapi/v3/{own}")}}}),
        Some(rest) if rest == format!("/{own}") => open_api(&own),
        None if path == format!("/{own}") => {
            to_json(APIResourceList { group_version: api_version(), resources: ViewKind::ALL.map(resource).into() })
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

/// The minimal OpenAPI document that kubectl needs: schemas for `kubectl explain`, and the parameter `fieldValidation`,
/// which tells it to leave validation to the server.
fn open_api(own: &str) -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    let space = json!({
        "type": "object",
        "description": "A namespace in one of the fleet's clusters.",
        "properties": {"spec": {"type": "object", "properties": {
            "account": text("Its Account. A user with one account need not name it."),
            "cluster": {
                "type": "object",
                "description": "Its Cluster; the best one if absent.",
                "properties": {"name": text("Its name."), "namespace": text("Its namespace.")},
            },
        }}},
    });
    let mut document = json!({"openapi": "3.0.0", "info": {"title": VIEWS, "version": VERSION}});
    for (kind, mut schema) in [(ViewKind::Spaces, space), (ViewKind::Accounts, crd::account_schema())] {
        let group_version_kind = json!({"group": VIEWS, "version": VERSION, "kind": kind.name()});
        document["paths"][format!("/{own}/{}/{{name}}", kind.plural())] = json!({"patch": {
            "parameters": [{"name": "fieldValidation", "in": "query", "schema": {"type": "string"}}],
            "requestBody": {"content": {"application/merge-patch+json": {}}},
            "x-kubernetes-group-version-kind": group_version_kind,
        }});
        schema["x-kubernetes-group-version-kind"] = vec![group_version_kind].into();
        document["components"]["schemas"][format!("sh.kiosk.tenancy.{VERSION}.{}", kind.name())] = schema;
    }
    document
}
