//! Finds out how an API server reaches the Service behind an APIService.
//!
//! With `--enable-aggregator-routing`, which k3s sets, the API server dials the Service's endpoints, and so cannot use
//! a Service of type ExternalName (an *alias*). No API reports that flag, and testing it with an APIService would block
//! namespace deletion for as long as the APIService is unavailable. Admission webhooks are routed in the same way, so
//! this registers a temporary webhook behind an alias, and triggers it with a dry run. The webhook matches no other
//! request.

use std::time::Duration;

use anyhow::bail;
use berth_kube::{Api, Path, Resource};
use berth_model::{json::to_value, well_known::SYSTEM_NAMESPACE};
use k8s_openapi::{
    api::{
        admissionregistration::v1::{
            RuleWithOperations, ServiceReference, ValidatingWebhook, ValidatingWebhookConfiguration,
            WebhookClientConfig,
        },
        core::v1::{ConfigMap, Service, ServiceSpec},
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, Preconditions},
};

const NAME: &str = "berth-routing-check";
/// The webhook's name, and the label that it selects.
const WEBHOOK: &str = "routing-check.berth.dev";
const ATTEMPTS: u32 = 100;
const PAUSE: Duration = Duration::from_millis(100);

/// An ExternalName Service in Berth's namespace that points to a host.
pub(super) fn alias(name: &str, host: &str) -> Service {
    let spec =
        ServiceSpec { type_: Some("ExternalName".into()), external_name: Some(host.into()), ..ServiceSpec::default() };
    Service { metadata: metadata(name), spec: Some(spec), status: None }
}

/// The metadata of an object in Berth's namespace.
pub(super) fn metadata(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), namespace: Some(SYSTEM_NAMESPACE.into()), ..ObjectMeta::default() }
}

/// Whether the API server can route to this host through an ExternalName Service. No server needs to be listening on
/// the host.
pub(super) async fn follows_aliases(api: &Api, host: &str, port: u16) -> anyhow::Result<bool> {
    let (service, webhook) = (alias(NAME, host), webhook(port));
    let result = async {
        api.apply_as(&service).await?;
        api.apply_as(&webhook).await?;
        call_webhook(api).await
    };
    let result = result.await;
    // Ignore errors: a leftover webhook matches no real object, and the next check deletes it.
    for path in [Path::of(&webhook), Path::of(&service)] {
        let _ = api.delete_if(&path, Preconditions::default()).await;
    }
    result
}

async fn call_webhook(api: &Api) -> anyhow::Result<bool> {
    let metadata = ObjectMeta { labels: Some([(WEBHOOK.into(), NAME.into())].into()), ..metadata(NAME) };
    let object = to_value(ConfigMap { metadata, ..ConfigMap::default() });
    let dry_run = Resource::CONFIG_MAPS.within(SYSTEM_NAMESPACE).with("dryRun", "All");
    for _ in 0..ATTEMPTS {
        // The API server's caches take a moment to see the webhook, and then its Service.
        match api.create(&dry_run, &object).await.map_err(|error| error.to_string()) {
            Ok(_) => {}
            Err(error) if error.contains(&format!("service {NAME:?} not found")) => {}
            Err(error) if error.contains(WEBHOOK) => return Ok(!error.contains("unsupported service type")),
            Err(error) => bail!(error),
        }
        tokio::time::sleep(PAUSE).await;
    }
    bail!("it does not call admission webhooks")
}

fn webhook(port: u16) -> ValidatingWebhookConfiguration {
    let one = |item: &str| Some(vec![item.to_owned()]);
    let service =
        ServiceReference { name: NAME.into(), namespace: SYSTEM_NAMESPACE.into(), port: Some(port.into()), path: None };
    let webhook = ValidatingWebhook {
        name: WEBHOOK.into(),
        client_config: WebhookClientConfig { service: Some(service), ..WebhookClientConfig::default() },
        rules: Some(vec![RuleWithOperations {
            api_groups: one(""),
            api_versions: one("v1"),
            resources: one("configmaps"),
            operations: one("CREATE"),
            scope: None,
        }]),
        object_selector: Some(LabelSelector {
            match_labels: Some([(WEBHOOK.into(), NAME.into())].into()),
            match_expressions: None,
        }),
        admission_review_versions: vec!["v1".into()],
        side_effects: "None".into(),
        timeout_seconds: Some(2),
        ..ValidatingWebhook::default()
    };
    let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
    ValidatingWebhookConfiguration { metadata, webhooks: Some(vec![webhook]) }
}
