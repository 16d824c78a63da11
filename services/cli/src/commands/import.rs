//! `berth import`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context as _, bail, ensure};
use berth_kube::{Api, Discovery, Login, Path, Resource, secret_object};
use berth_model::{
    DnsLabel, Key, Kind, Secret,
    kinds::{Cluster, SchedulerConfigSpec},
    names, well_known,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::ui;
use berth_install::{Home, plane};

const PROFILE: &str = "import";

/// Add an existing cluster, or replace its credentials
///
/// It becomes a Shared cluster. Deleting its Cluster takes out only what Berth put in.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth import prod-eu --kubeconfig prod-eu.kubeconfig --purpose shared
  kubectl config view --minify --flatten | berth import lab --kubeconfig - --label region=eu")]
pub struct Import {
    /// A name for the Cluster
    name: String,
    /// The cluster's admin kubeconfig, with inline credentials, or - for stdin
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// A purpose whose requests may be placed on it
    #[arg(long = "purpose", value_name = "PURPOSE")]
    purposes: Vec<String>,
    /// A label for the Cluster
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// The Cluster's namespace
    #[arg(short, long, default_value = "clusters")]
    namespace: DnsLabel,
    /// The platform plane's admin kubeconfig [default: the one in the state folder]
    #[arg(long, value_name = "FILE")]
    platform_kubeconfig: Option<PathBuf>,
    /// How long to wait for it to be Ready
    #[arg(long, default_value = "30s", value_parser = ui::parse_duration)]
    timeout: Duration,
}

fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    berth_model::Selector::check_label(key, value).map(|()| (key.into(), value.into()))
}

impl Import {
    /// It goes straight to the plane, because an event on the bus would store the credential.
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let key = Key::platform(Kind::Cluster, &self.namespace, &self.name)?;
        let login =
            Login::parse(&ui::read_input(&self.kubeconfig)?).with_context(|| self.kubeconfig.display().to_string())?;
        let (api, path) =
            (home.admin(&DnsLabel::platform(), self.platform_kubeconfig.as_deref()).await?, Path::from(&key));
        plane::refuse_space(&api, &self.namespace).await?;
        let old = api.get(&path).await?;
        ensure!(
            old.as_ref().is_none_or(|old| old["spec"]["profile"] == PROFILE),
            "{key} exists and is not imported. Choose another name"
        );
        let named = old.as_ref().and_then(|old| old["spec"]["clusterConfigs"][0]["name"].as_str());
        let secret = named.map_or_else(
            || format!("{}.import-{}", names::shorten(&self.name, 200), names::hash(&[&self.name])),
            Into::into,
        );

        let config = api.get(&Path::from(&SchedulerConfigSpec::key())).await?.unwrap_or_default();
        for purpose in self
            .purposes
            .iter()
            .filter(|purpose| config["spec"]["purposeMappings"][purpose]["template"]["spec"]["tenancy"] != "Shared")
        {
            ui::waiting(format!(
                "the SchedulerConfig has no Shared purpose {purpose:?}, so no request for it will be placed here"
            ));
        }
        if self.purposes.is_empty() && old.is_none() {
            ui::waiting("with no --purpose, only an AccessPolicy gives access to it");
        }
        if old.is_some() {
            // Only a refusal counts, since the workers may be the only ones who can reach it.
            let tried = Api::new(&login).await?.with_timeout(Duration::from_secs(3)).get(&Path::fixed("/api")).await;
            let is_refused = tried.is_err_and(|error| error.code() == Some(401));
            ensure!(!is_refused, "{} refuses this kubeconfig, so the old one stays", login.server);
        }
        ui::acting(format!("importing {} as {key}", login.server));
        let discovery = Discovery::default();
        discovery.apply(&api, plane::namespace(&self.namespace)).await?;
        let entries = Secret([("kubeconfig".into(), login.to_yaml("cluster", "admin"))].into());
        discovery.apply(&api, secret_object(json!({"name": secret, "namespace": self.namespace}), &entries)).await?;
        let labels: serde_json::Map<_, _> =
            self.labels.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
        let mut cluster = json!({
            "apiVersion": Kind::Cluster.api_version(),
            "kind": Kind::Cluster.name(),
            "metadata": {"name": self.name, "labels": labels, "annotations": {well_known::OPERATION: "reconcile"}},
            "spec": {"profile": PROFILE, "clusterConfigs": [{"name": secret}]},
        });
        if !self.purposes.is_empty() {
            cluster["spec"]["purposes"] = json!(self.purposes);
        }
        if old.is_some() {
            api.merge(&path, &cluster).await?;
        } else {
            cluster["spec"]["tenancy"] = json!("Shared");
            let uid =
                api.create(&Resource::from(Kind::Cluster).within(&self.namespace), &cluster).await?["metadata"]["uid"]
                    .take();
            // So that the credential goes with the Cluster.
            let owner =
                json!({"apiVersion": cluster["apiVersion"], "kind": cluster["kind"], "name": self.name, "uid": uid});
            api.merge(
                &Resource::SECRETS.object(&self.namespace, &secret),
                &json!({"metadata": {"ownerReferences": [owner]}}),
            )
            .await?;
        }
        self.await_ready(&api, &key).await
    }

    async fn await_ready(&self, api: &Api, key: &Key) -> anyhow::Result<()> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let cluster = Cluster::from_platform(&api.get(&key.into()).await?.context("the Cluster was deleted")?)?;
            if cluster.status.is_ready() && cluster.is_observed() {
                ui::done(format!("{key} is Ready"));
                return Ok(());
            }
            if Instant::now() > deadline {
                let cause = Some(cluster.status.message()).filter(|cause| !cause.is_empty());
                bail!("{key} is stored but not Ready: {}", cause.unwrap_or("no worker serves the profile import"));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}
