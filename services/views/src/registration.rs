//! Registers the views service with the platform plane: its APIService, and the rights that it needs there.

use std::{convert::Infallible, time::Duration};

use berth_kube::{Api, Path, Resource};
use berth_model::{Kind, kinds::*};
use berth_runtime::{Backoff, Health};
use k8s_openapi::{
    ByteString,
    api::rbac::v1::PolicyRule,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
    kube_aggregator::pkg::apis::apiregistration::v1::{APIService, APIServiceSpec, ServiceReference},
};
use serde_json::json;

use crate::front_proxy::PROXY_SETTINGS;

/// The APIService's name.
pub const API_SERVICE: &str = "v1alpha1.tenancy.kiosk.sh";

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const HEALTH_COMPONENT: &str = "registration";

/// The APIService that routes to the views service through this Service. `authority` is the PEM certificate of the CA
/// that has signed its serving certificate.
pub fn api_service(service: &Ref, port: u16, authority: &str) -> APIService {
    let spec = APIServiceSpec {
        group: Some(VIEWS.into()),
        version: Some(VERSION.into()),
        // Higher than the CRDs' priority, so that `kubectl get accounts` means the filtered view and not the stored
        // kind.
        group_priority_minimum: 10_000,
        version_priority: 10,
        service: Some(ServiceReference {
            namespace: Some(service.namespace.clone()),
            name: Some(service.name.clone()),
            port: Some(port.into()),
        }),
        ca_bundle: Some(ByteString(authority.into())),
        insecure_skip_tls_verify: None,
    };
    let metadata = ObjectMeta { name: Some(API_SERVICE.into()), ..ObjectMeta::default() };
    APIService { metadata, spec: Some(spec), status: None }
}

/// The rights that the views service needs in the platform plane, and no more.
pub fn rules() -> Vec<PolicyRule> {
    let rule = |group: &str, resource: &str, verbs: &[&str]| PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(vec![resource.into()]),
        verbs: verbs.iter().map(|&verb| verb.into()).collect(),
        ..PolicyRule::default()
    };
    let named = |rule, name: &str| PolicyRule { resource_names: Some(vec![name.into()]), ..rule };
    let all = ["get", "list", "watch", "create", "update", "patch", "delete"];
    vec![
        rule("", "namespaces", &["get", "list", "watch", "create", "patch", "delete"]),
        rule(KIOSK, "accounts", &all),
        rule(KIOSK, "accounts/status", &["patch"]),
        rule(Kind::Cluster.group(), Kind::Cluster.plural(), &["list", "watch"]),
        rule(KIOSK, Kind::AccountQuota.plural(), &["get", "list", "watch"]),
        rule(Kind::SchedulerConfig.group(), Kind::SchedulerConfig.plural(), &["get", "list", "watch"]),
        rule("authorization.k8s.io", "subjectaccessreviews", &["create"]),
        named(rule("", "configmaps", &["get"]), PROXY_SETTINGS),
        named(rule("apiregistration.k8s.io", "apiservices", &["patch"]), API_SERVICE),
    ]
}

/// Checks that the plane's API server can reach the views service, and if it cannot, makes the API server try again.
///
/// Once an aggregated API has failed, the API server retries only every half minute, so this API would stay unavailable
/// that long after a restart. Any change to the APIService makes it retry at once, so this writes an annotation.
pub(crate) async fn keep_available(api: impl Fn() -> Option<Api>, health: Option<&Health>) -> Infallible {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(30));
    let report = |ready: Result<(), String>| health.inspect(|health| health.set_ready(HEALTH_COMPONENT, ready));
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
                CHECK_INTERVAL
            }
            Ok(None) => backoff.fail(),
            Err(_) => {
                let touch = json!({"metadata": {"annotations": {"berth.dev/views-up": chrono::Utc::now()}}});
                match api.merge(&Resource::API_SERVICES.object("", API_SERVICE), &touch).await {
                    Ok(_) => backoff.fail(),
                    Err(_) => Duration::from_millis(500),
                }
            }
        };
        let missing = || format!("the plane has no APIService {API_SERVICE}");
        report(
            served
                .map_err(|error| format!("the plane does not reach views: {error}"))
                .and_then(|served| served.map(drop).ok_or_else(missing)),
        );
        tokio::time::sleep(pause).await;
    }
}
