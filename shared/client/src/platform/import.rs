//! Adding a cluster that exists already.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, bail, ensure};
use berth_kube::{Api, Login, ObjectExt, Path, Resource};
use berth_model::{
    Key, Kind,
    kinds::{Cluster, ClusterSpec, LocalRef, SchedulerConfig, SchedulerConfigSpec, Tenancy},
    names, well_known,
};
use k8s_openapi::{
    ByteString,
    api::core::v1::{Namespace, Secret},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::connection::Platform;
use crate::{
    manifests::{annotated, manifest},
    progress::Progress,
};

/// The ClusterProfile of the import driver.
const PROFILE: &str = "import";
const POLL: Duration = Duration::from_millis(100);

/// The settings to put on the Cluster object of an imported cluster.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The purposes whose requests may be placed on it. If this is empty, an existing Cluster keeps its current
    /// purposes.
    pub purposes: Vec<String>,
    /// Labels to add.
    pub labels: BTreeMap<String, String>,
}

impl Platform {
    /// Adds a cluster as a Shared one, or replaces an imported one's credentials, and waits until it is Ready. `login`
    /// must have admin rights in that cluster. Returns the Cluster's key.
    pub async fn import(
        &self,
        namespace: &str,
        name: &str,
        login: &Login,
        options: &ImportOptions,
    ) -> anyhow::Result<Key> {
        let key = Key::platform(Kind::Cluster, namespace, name)?;
        let stored = self.api.get(&Resource::NAMESPACES.object("", namespace)).await?;
        ensure!(
            stored.is_none_or(|namespace| namespace.label(well_known::ACCOUNT).is_none()),
            "the namespace {namespace} is a space, whose members can read its Secrets. Choose another"
        );
        let existing = self.cluster(&key).await?;
        ensure!(
            existing.as_ref().is_none_or(|cluster| cluster.spec.profile == PROFILE),
            "{key} exists and is not imported. Choose another name"
        );
        self.warn_of_unusable_purposes(&options.purposes).await?;
        if existing.is_some() {
            check_not_refused(login).await?;
        } else if options.purposes.is_empty() {
            self.report(Progress::Warning("with no --purpose, only an AccessPolicy gives access to it".into()));
        }

        self.report(Progress::Step(format!("importing {} as {key}", login.server)));
        let secret = match existing.as_ref().and_then(|cluster| cluster.spec.cluster_configs.first()) {
            Some(secret) => secret.name.clone(),
            None => format!("{}.import-{}", names::shorten(name, 200), names::hash(&[name])),
        };
        self.store_kubeconfig(namespace, &secret, login).await?;
        // The annotation makes the worker try the new credentials at once.
        let metadata =
            ObjectMeta { labels: Some(options.labels.clone()), ..annotated([(well_known::OPERATION, "reconcile")]) };
        let spec = ClusterSpec {
            profile: PROFILE.into(),
            tenancy: existing.as_ref().map_or(Tenancy::Shared, |cluster| cluster.spec.tenancy),
            purposes: options.purposes.clone(),
            cluster_configs: vec![LocalRef { name: secret.clone() }],
            ..ClusterSpec::default()
        };
        let cluster = manifest(&key, metadata, spec)?;
        if existing.is_some() {
            self.api.merge(&Path::from(&key), &cluster).await?;
        } else {
            let created = self.api.create(&Resource::from(Kind::Cluster).within(namespace), &cluster).await?;
            // Make the Cluster the owner of the kubeconfig's Secret, so that the plane's garbage collector deletes the
            // Secret when the Cluster is gone.
            let owner = OwnerReference {
                api_version: Kind::Cluster.api_version(),
                kind: Kind::Cluster.name().into(),
                name: name.into(),
                uid: created.uid().context("the plane has given the Cluster no uid")?.into(),
                ..OwnerReference::default()
            };
            let patch = json!({"metadata": {"ownerReferences": [owner]}});
            self.api.merge(&Resource::SECRETS.object(namespace, &secret), &patch).await?;
        }
        self.wait_until_ready(&key).await?;
        Ok(key)
    }

    async fn cluster(&self, key: &Key) -> anyhow::Result<Option<Cluster>> {
        Ok(self.api.get(&key.into()).await?.as_ref().map(Cluster::from_platform).transpose()?)
    }

    async fn warn_of_unusable_purposes(&self, purposes: &[String]) -> anyhow::Result<()> {
        let config = self.api.get(&Path::from(&SchedulerConfigSpec::key())).await?;
        let config = config.and_then(|config| SchedulerConfig::from_platform(&config).ok());
        let offered = config.map(|config| config.spec.purpose_mappings).unwrap_or_default();
        for purpose in purposes {
            if offered.get(purpose).is_none_or(|offered| offered.template.spec.tenancy != Tenancy::Shared) {
                self.report(Progress::Warning(format!(
                    "the SchedulerConfig has no Shared purpose {purpose:?}, so no request for it will be placed here"
                )));
            }
        }
        Ok(())
    }

    /// Writes the Secret, and makes its namespace if that is missing.
    async fn store_kubeconfig(&self, namespace: &str, name: &str, login: &Login) -> anyhow::Result<()> {
        let named = |name: &str| ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
        self.api.apply_as(&Namespace { metadata: named(namespace), ..Namespace::default() }).await?;
        let secret = Secret {
            metadata: ObjectMeta { namespace: Some(namespace.into()), ..named(name) },
            type_: Some("Opaque".into()),
            data: Some([("kubeconfig".into(), ByteString(login.to_yaml("cluster", "admin").into_bytes()))].into()),
            ..Secret::default()
        };
        self.api.apply_as(&secret).await?;
        Ok(())
    }

    async fn wait_until_ready(&self, key: &Key) -> anyhow::Result<()> {
        let started = Instant::now();
        loop {
            let cluster = self.cluster(key).await?.context("the Cluster was deleted")?;
            if cluster.status.is_ready() && cluster.is_observed() {
                return Ok(());
            }
            if started.elapsed() > self.timeout {
                let cause = Some(cluster.status.message()).filter(|cause| !cause.is_empty());
                bail!("{key} is stored but not Ready: {}", cause.unwrap_or("no worker serves the profile import"));
            }
            sleep(POLL).await;
        }
    }
}

/// Fails if the cluster answers 401 to this login, so that working credentials are not replaced with broken ones. A
/// cluster that cannot be reached from here passes, because the workers may still reach it.
async fn check_not_refused(login: &Login) -> anyhow::Result<()> {
    let answer = Api::new(login).await?.with_timeout(Duration::from_secs(3)).get(&Path::fixed("/api")).await;
    let is_refused = answer.is_err_and(|error| error.code() == Some(401));
    ensure!(!is_refused, "{} refuses this kubeconfig, so the old one stays", login.server);
    Ok(())
}
