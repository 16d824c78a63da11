//! Objects in a management cluster, such as Cluster API's or Kamaji's, and the kubeconfig Secret that follows them.

use anyhow::{Context as _, ensure};
use berth_kube::{Api, Discovery, Login, Path, Resource, secret_entries};
use berth_model::{
    Key,
    kinds::{Cluster, ManifestConfig, ProviderConfig, SecretKey},
    manifest::Manifest,
    version,
};
use serde_json::{Map, Value, json};

use super::{Driver, Made, Operation, Order, Progress, template};

/// Label: the identity of the cluster that an object was made for.
const OWNER_MARK: &str = "berth.dev/makes-cluster";

pub(super) struct Management<'a> {
    pub config: &'a ManifestConfig,
}

fn values(order: &Order) -> Map<String, Value> {
    let wanted = order.cluster.spec.version();
    let offered = order
        .offered
        .iter()
        .map(|offer| &*offer.version)
        .find(|offer| wanted.is_none_or(|wanted| version::satisfies(offer, wanted)));
    let mut values = order.parameters.clone();
    values.insert("NAME".into(), order.identity.into());
    values.extend(offered.or(wanted).map(|version| ("VERSION".into(), version.trim_start_matches('v').into())));
    values
}

fn is_own(object: &Value, order: &Order) -> bool {
    object["metadata"]["labels"][OWNER_MARK] == order.identity
}

impl Management<'_> {
    /// Renders and locates every object before any is touched.
    async fn prepare(&self, order: &Order<'_>) -> anyhow::Result<(Api, Vec<(Path, Manifest)>)> {
        let secret = &self.config.management_secret_ref;
        let api = Api::new(&order.source_login(&format!("{}/{}", secret.namespace, secret.name))?).await?;
        let (values, discovery, mut objects) = (values(order), Discovery::default(), Vec::new());
        for (index, object) in self.config.objects.iter().enumerate() {
            let about = || format!("manifest.objects[{index}]");
            let mut manifest =
                Manifest::new(template::fill(&Value::Object(object.clone()), &values).with_context(about)?);
            let (path, _) = discovery.locate(&api, &manifest).await.with_context(about)?;
            let labels = &mut manifest.object["metadata"]["labels"];
            ensure!(labels.is_null() || labels.is_object(), "{}: metadata.labels is not a map", about());
            labels[OWNER_MARK] = order.identity.into();
            objects.push((path, manifest));
        }
        Ok((api, objects))
    }
}

impl Driver for Management<'_> {
    fn ensure<'a>(&'a self, order: &'a Order) -> Operation<'a, Made> {
        Box::pin(async {
            let (api, objects) = self.prepare(order).await?;
            for (path, manifest) in &objects {
                let name = format!("{} {}", manifest.kind(), manifest.name());
                ensure!(
                    api.get(path).await?.is_none_or(|old| is_own(&old, order)),
                    "{name} exists in the management cluster and is not this cluster's. Put ${{NAME}} in its name"
                );
                api.apply(path, &manifest.object)
                    .await
                    .with_context(|| format!("the management cluster refuses {name}"))?;
            }
            let (SecretKey { namespace, name, key }, values) = (&self.config.kubeconfig_secret, values(order));
            let (namespace, name) = (template::fill_text(namespace, &values)?, template::fill_text(name, &values)?);
            let secret = api.get(&Resource::SECRETS.object(&namespace, &name)).await?;
            let Some(kubeconfig) = secret.and_then(|secret| secret_entries(&secret).0.remove(key)) else {
                return Ok(Progress::Waiting(format!(
                    "waiting for the key {key} of the Secret {namespace}/{name} in the management cluster"
                )));
            };
            let login =
                Login::parse(kubeconfig.as_bytes()).with_context(|| format!("the Secret {namespace}/{name}"))?;
            // The Secret often appears before the API server does.
            Ok(match Api::new(&login).await?.probe().await {
                Ok(()) => Progress::Done(Made { login, public_url: None }),
                Err(fault) => Progress::Waiting(format!("waiting for the new cluster: {fault}")),
            })
        })
    }

    /// Last to first, each only when the one after it is gone: a controller may need the earlier ones to clean up.
    fn delete<'a>(&'a self, order: &'a Order) -> Operation<'a, ()> {
        Box::pin(async {
            let (api, objects) = self.prepare(order).await?;
            for (path, manifest) in objects.iter().rev() {
                let Some(old) = api.get(path).await?.filter(|old| is_own(old, order)) else { continue };
                if old["metadata"]["deletionTimestamp"].is_null() {
                    api.delete(path, json!({"uid": old["metadata"]["uid"]})).await?;
                }
                if api.get(path).await?.is_some() {
                    return Ok(Progress::Waiting(format!(
                        "waiting until {} {} has left the management cluster",
                        manifest.kind(),
                        manifest.name()
                    )));
                }
            }
            Ok(Progress::Done(()))
        })
    }

    fn remark(&self) -> &'static str {
        "made through a management cluster"
    }

    fn source<'a>(&self, _: &'a Cluster, config: &'a ProviderConfig) -> anyhow::Result<Option<&'a Key>> {
        Ok(Some(&config.key))
    }
}
