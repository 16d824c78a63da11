//! How the plane and its clients come to know of views: its APIService, its rights and its discovery documents.

use std::{convert::Infallible, time::Duration};

use berth_kube::{Api, Path, Resource};
use berth_model::{Kind, crd, kinds::*};
use berth_runtime::{Backoff, Health};
use serde_json::{Value, json};

use crate::{sight::Sort, wire};

/// The APIService's name.
pub const API_SERVICE: &str = "v1alpha1.tenancy.kiosk.sh";
/// The ConfigMap in kube-system in which an API server says how it calls aggregated APIs.
pub(crate) const PROXY_SETTINGS: &str = "extension-apiserver-authentication";
const CHECK: Duration = Duration::from_secs(5);
const PART: &str = "registration";

/// The APIService for views behind a Service, whose certificate this authority (as PEM) has signed.
pub fn api_service(service: &Ref, port: u16, authority: &str) -> Value {
    // Above the CRDs, so that `accounts` alone means the filtered ones.
    let spec = json!({
        "group": VIEWS,
        "version": VERSION,
        "groupPriorityMinimum": 10_000,
        "versionPriority": 10,
        "service": {"namespace": service.namespace, "name": service.name, "port": port},
        "caBundle": data_encoding::BASE64.encode(authority.as_bytes()),
    });
    json!({"apiVersion": Resource::API_SERVICES.api_version, "kind": "APIService", "metadata": {"name": API_SERVICE}, "spec": spec})
}

/// The rights that views needs in the platform plane, and no more.
pub fn rules() -> Vec<Value> {
    let rule = |group: &str, resource: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    let named = |mut rule: Value, name: &str| {
        rule["resourceNames"] = json!([name]);
        rule
    };
    let all = ["get", "list", "watch", "create", "update", "patch", "delete"];
    vec![
        rule("", "namespaces", &["get", "list", "watch", "create", "patch", "delete"]),
        rule(KIOSK, "accounts", &all),
        rule(KIOSK, "accounts/status", &["patch"]),
        rule(Kind::Cluster.group(), Kind::Cluster.plural(), &["list", "watch"]),
        rule("authorization.k8s.io", "subjectaccessreviews", &["create"]),
        named(rule("", "configmaps", &["get"]), PROXY_SETTINGS),
        named(rule("apiregistration.k8s.io", "apiservices", &["patch"]), API_SERVICE),
    ]
}

/// The discovery or OpenAPI document at a path.
pub(crate) fn document(path: &str) -> Option<Value> {
    let own = format!("apis/{}", wire::api_version());
    let resource = |sort: Sort| {
        let verbs: &[&str] = match sort {
            Sort::Clusters => &["get", "list", "watch"],
            _ => &["get", "list", "watch", "create", "update", "patch", "delete"],
        };
        json!({"name": sort.plural(), "singularName": sort.kind().to_ascii_lowercase(), "kind": sort.kind(), "namespaced": false, "verbs": verbs})
    };
    Some(match path.strip_prefix("/openapi/v3") {
        Some("") => json!({"paths": {&own: {"serverRelativeURL": format!("/openapi/v3/{own}")}}}),
        Some(rest) if rest == format!("/{own}") => open_api(&own),
        None if path == format!("/{own}") => {
            json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": wire::api_version(), "resources": Sort::ALL.map(resource)})
        }
        _ => return None,
    })
}

/// Enough for `kubectl explain`, and for kubectl to leave validation to the server.
fn open_api(own: &str) -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    let cluster = json!({"type": "object", "description": "Its Cluster; the best one if absent.", "properties": {"name": text("Its name."), "namespace": text("Its namespace.")}});
    let space = json!({"account": text("Its Account. A user with one account need not name it."), "cluster": cluster});
    let space = json!({"type": "object", "description": "A namespace in one of the fleet's clusters.", "properties": {"spec": {"type": "object", "properties": space}}});
    let mut document = json!({"openapi": "3.0.0", "info": {"title": VIEWS, "version": VERSION}});
    for (sort, mut schema) in [(Sort::Spaces, space), (Sort::Accounts, crd::account_schema())] {
        let kind = json!({"group": VIEWS, "version": VERSION, "kind": sort.kind()});
        let parameters = json!([{"name": "fieldValidation", "in": "query", "schema": {"type": "string"}}]);
        let patch = json!({"parameters": parameters, "requestBody": {"content": {"application/merge-patch+json": {}}}, "x-kubernetes-group-version-kind": kind});
        document["paths"][format!("/{own}/{}/{{name}}", sort.plural())] = json!({"patch": patch});
        schema["x-kubernetes-group-version-kind"] = json!([kind]);
        document["components"]["schemas"][format!("sh.kiosk.tenancy.{VERSION}.{}", sort.kind())] = schema;
    }
    document
}

/// The plane tries a missing views again only every half minute. Any change to the APIService makes it try at once.
pub(crate) async fn keep(api: impl Fn() -> Option<Api>, health: Option<&Health>) -> Infallible {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(30));
    let report = |ready: Result<(), String>| health.inspect(|health| health.set_ready(PART, ready));
    report(Err("starting".into()));
    loop {
        let Some(api) = api() else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let served = api.get(&Path::fixed("/apis").join(VIEWS).join(VERSION)).await;
        let pause = match &served {
            Ok(Some(_)) => {
                backoff.reset();
                CHECK
            }
            Ok(None) => backoff.fail(),
            Err(_) => {
                let note = json!({"metadata": {"annotations": {"berth.dev/views-up": chrono::Utc::now()}}});
                match api.merge(&Resource::API_SERVICES.object("", API_SERVICE), &note).await {
                    Ok(_) => backoff.fail(),
                    Err(_) => Duration::from_millis(500),
                }
            }
        };
        let missing = || format!("the plane has no APIService {API_SERVICE}");
        report(
            served
                .map_err(|fault| format!("the plane does not reach views: {fault}"))
                .and_then(|served| served.map(drop).ok_or_else(missing)),
        );
        tokio::time::sleep(pause).await;
    }
}
