//! The `manifest` driver. It applies objects, such as Cluster API's or Kamaji's, in a management cluster, and waits for
//! the kubeconfig Secret that their controller writes.

use anyhow::{Context as _, ensure};
use berth_kube::{Api, Discovery, Login, ObjectExt, Resource, secret_entries};
use berth_model::{
    Key,
    json::{to_text, to_value},
    kinds::{Cluster, ManifestConfig, ProviderConfig, SecretKey},
    manifest::Manifest,
    version, well_known,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Driver, DriverInput, FOOTPRINT, Operation, Progress, Provisioned, Removal, found, template::Substituter};
use crate::options::Options;

/// Label: the identity of the cluster that an object was made for.
const OWNER_LABEL: &str = "berth.dev/makes-cluster";

pub(super) struct Management<'a> {
    pub config: &'a ManifestConfig,
    pub options: &'a Options,
}

fn values(input: &DriverInput) -> Map<String, Value> {
    // Prefer the version that the cluster already runs. Otherwise a cluster that asks for no version would be upgraded
    // whenever the first version in its profile changes.
    let running = input.cluster.meta.label(well_known::RUNNING_VERSION);
    let kept_version = running.filter(|running| input.version.is_none_or(|wanted| version::satisfies(running, wanted)));
    let wanted = kept_version.or(input.version);
    let offered = input
        .offered
        .iter()
        .map(|offer| &*offer.version)
        .find(|offer| wanted.is_none_or(|wanted| version::satisfies(offer, wanted)));
    let mut values = input.parameters.clone();
    values.insert("NAME".into(), input.identity.into());
    values.extend(offered.or(wanted).map(|version| ("VERSION".into(), version.trim_start_matches('v').into())));
    values
}

fn is_own(object: &Value, input: &DriverInput) -> bool {
    object.label(OWNER_LABEL) == Some(input.identity)
}

/// An entry in the [`FOOTPRINT`] annotation: a manifest with only the fields that identify its object.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ObjectName {
    api_version: String,
    kind: String,
    metadata: NameAndNamespace,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct NameAndNamespace {
    name: String,
    namespace: Option<String>,
}

/// Appends the entries of `more` that are not yet in `names`.
fn add_new(names: &mut Vec<ObjectName>, more: Vec<ObjectName>) {
    for name in more {
        if !names.contains(&name) {
            names.push(name);
        }
    }
}

impl Management<'_> {
    /// The names of all objects that were ever applied for a cluster, oldest first. They come from the footprint and
    /// not from the template, which may have changed since. The worker's own record is merged in, because a Cluster
    /// that was restored from a backup may lack the latest names.
    fn applied(&self, input: &DriverInput) -> Vec<ObjectName> {
        let parse = |footprint: Option<&str>| serde_json::from_str(footprint.unwrap_or_default()).unwrap_or_default();
        let mut names: Vec<ObjectName> = parse(input.cluster.meta.annotation(FOOTPRINT));
        add_new(&mut names, parse(found::recorded_footprint(&self.options.folder, input.identity).as_deref()));
        names
    }

    /// The names of the objects in the present template.
    fn wanted(&self, input: &DriverInput) -> anyhow::Result<Vec<ObjectName>> {
        let name = |manifest: &Manifest| ObjectName {
            api_version: manifest.api_version().into(),
            kind: manifest.kind().into(),
            metadata: NameAndNamespace {
                name: manifest.name().into(),
                namespace: manifest.namespace().map(Into::into),
            },
        };
        Ok(self.render(input)?.iter().map(name).collect())
    }

    async fn connect(&self, input: &DriverInput<'_>) -> anyhow::Result<Api> {
        let secret = &self.config.management_secret_ref;
        Api::new(&input.source_login(&format!("{}/{}", secret.namespace, secret.name))?).await
    }

    fn render(&self, input: &DriverInput) -> anyhow::Result<Vec<Manifest>> {
        let mut substituter = Substituter::new(values(input));
        let mut render = |object: &Map<String, Value>| {
            let mut manifest = Manifest::new(substituter.fill(&Value::Object(object.clone()))?);
            ensure!(!manifest.name().is_empty(), "metadata.name is missing");
            let labels = &mut manifest.object["metadata"]["labels"];
            ensure!(labels.is_null() || labels.is_object(), "metadata.labels is not a map");
            labels[OWNER_LABEL] = input.identity.into();
            Ok(manifest)
        };
        self.config
            .objects
            .iter()
            .enumerate()
            .map(|(index, object)| render(object).with_context(|| format!("manifest.objects[{index}]")))
            .collect()
    }
}

impl Driver for Management<'_> {
    fn ensure<'a>(&'a self, input: &'a DriverInput) -> Operation<'a, Provisioned> {
        Box::pin(async {
            let (api, discovery) = (self.connect(input).await?, Discovery::default());
            for manifest in self.render(input)? {
                let name = format!("{} {}", manifest.kind(), manifest.name());
                let (path, _) = &discovery.locate(&api, &manifest).await.with_context(|| name.clone())?;
                ensure!(
                    api.get(path).await?.is_none_or(|old| is_own(&old, input)),
                    "{name} exists in the management cluster and is not this cluster's. Put ${{NAME}} in its name"
                );
                api.apply(path, &manifest.object)
                    .await
                    .with_context(|| format!("the management cluster refuses {name}"))?;
            }
            let SecretKey { namespace, name, key } = &self.config.kubeconfig_secret;
            let mut substituter = Substituter::new(values(input));
            let (namespace, name) = (substituter.fill_text(namespace)?, substituter.fill_text(name)?);
            let secret = api.get(&Resource::SECRETS.object(&namespace, &name)).await?;
            let Some(kubeconfig) = secret.and_then(|secret| secret_entries(&secret).0.remove(key)) else {
                return Ok(Progress::Waiting(
                    format!("waiting for the key {key} of the Secret {namespace}/{name} in the management cluster")
                        .into(),
                ));
            };
            let login =
                Login::parse(kubeconfig.as_bytes()).with_context(|| format!("the Secret {namespace}/{name}"))?;
            // The Secret often appears before the API server does.
            Ok(match Api::new(&login).await?.probe().await {
                Ok(()) => Progress::Done(Provisioned::new(login, None)),
                Err(error) => Progress::Waiting(format!("waiting for the new cluster: {error}").into()),
            })
        })
    }

    /// Deletes the objects in reverse order, and each only once the previous one is gone. A controller may need the
    /// earlier objects to clean up the later ones.
    fn delete<'a>(&'a self, input: &'a DriverInput) -> Operation<'a, Removal> {
        Box::pin(async {
            let (discovery, mut names, mut removal) =
                (Discovery::default(), self.applied(input), Removal::NothingFound);
            // A Cluster that was created to adopt an existing cluster may have no footprint yet, so fall back to the
            // template. If that does not render, it cannot have created anything.
            if names.is_empty() {
                names = self.wanted(input).unwrap_or_default();
            }
            for manifest in names.into_iter().rev().map(|name| Manifest::new(to_value(name))) {
                let api = self.connect(input).await?;
                let (path, _) = &match discovery.locate(&api, &manifest).await {
                    // The management cluster does not serve this kind, so there is no such object to delete.
                    Err(error) if matches!(error.code(), Some(400 | 404)) => continue,
                    located => located?,
                };
                let Some(old) = api.get(path).await?.filter(|old| is_own(old, input)) else { continue };
                removal = Removal::Removed;
                if !old.is_deleting() {
                    api.delete_if(path, Preconditions { uid: old.uid().map(Into::into), resource_version: None })
                        .await?;
                }
                if api.get(path).await?.is_some() {
                    return Ok(Progress::Waiting(
                        format!(
                            "waiting until {} {} has left the management cluster",
                            manifest.kind(),
                            manifest.name()
                        )
                        .into(),
                    ));
                }
            }
            Ok(Progress::Done(removal))
        })
    }

    fn footprint(&self, input: &DriverInput) -> anyhow::Result<Option<String>> {
        let mut names = self.applied(input);
        add_new(&mut names, self.wanted(input)?);
        Ok(Some(to_text(names)))
    }

    fn description(&self) -> &'static str {
        "made through a management cluster"
    }

    fn source<'a>(&self, _: &'a Cluster, config: &'a ProviderConfig) -> anyhow::Result<Option<&'a Key>> {
        Ok(Some(&config.key))
    }
}
