//! `berth request` and `berth release`.

use std::time::Duration;

use berth_client::{Client, ClusterOptions, GrantedCluster};
use berth_install::StateFolder;
use berth_kube::ObjectExt;
use berth_model::{Kind, kinds::Endpoint, well_known};

use crate::{client::RequestArgs, merge, ui};

/// What sort of cluster is wanted.
#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The purpose, such as dev or shared
    #[arg(long)]
    purpose: String,
    /// Release it this long after its creation, such as 30m or 8h
    #[arg(long, value_parser = ui::parse_duration)]
    pub ttl: Option<Duration>,
    /// The Kubernetes version, such as 1.34
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// Labels that the cluster must have, such as region=eu,gpu
    #[arg(long, value_name = "SELECTOR")]
    cluster_labels: Option<String>,
    /// The Account to make it for, whose quota and templates then apply
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// Let these users ask for access to the cluster too. An empty value stops sharing it
    #[arg(long, value_name = "USER", value_delimiter = ',')]
    share: Option<Vec<String>>,
    /// Start the cluster from this snapshot of the same namespace
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,
    /// A label for the request. Repeat it for more
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    #[arg(skip)]
    pub lease: Option<Duration>,
}

fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    berth_model::Selector::check_label(key, value).map(|()| (key.into(), value.into()))
}

impl ClusterArgs {
    /// Requests the cluster, waits for it, and prints on stderr what was granted.
    pub async fn request(&self, client: &Client, name: &str) -> anyhow::Result<GrantedCluster> {
        let mut options = ClusterOptions::new(&self.purpose);
        (options.ttl, options.lease) = (self.ttl, self.lease);
        (options.snapshot, options.labels) = (self.snapshot.clone(), self.labels.iter().cloned().collect());
        (options.account, options.shared_with) = (self.account.clone(), self.share.clone());
        options.kubernetes_version = self.kubernetes_version.clone();
        options.cluster_labels = self.cluster_labels.clone();
        let cluster = client.request_cluster(name, &options).await?;
        ui::done(format!("granted {}", cluster.description));
        for Endpoint { name, url } in &cluster.endpoints {
            ui::done(format!("its port {name} is published at {url}"));
        }
        if let Some(time) = cluster.expires_at {
            ui::done(format!("this kubeconfig works until {}", time.format("%F %H:%M UTC")));
        }
        Ok(cluster)
    }
}

/// Request a cluster and admin access, wait, and print a kubeconfig
///
/// On a Shared cluster the access is to a namespace of your own. Whether pods run there, and the addresses of any
/// published ports, are printed on stderr. The kubeconfig lasts for the --ttl (at most a day), or else an hour; the
/// same command prints a fresh one.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth request mine --purpose dev > mine.kubeconfig
  berth request review-42 --purpose shared --ttl 8h > review.kubeconfig")]
pub struct Request {
    /// A name for the request
    name: String,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Add its context to your own kubeconfig, in place of printing it. `berth release` removes it
    #[arg(long)]
    merge: bool,
    #[command(flatten)]
    client: RequestArgs,
}

impl Request {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let (name, client) = (&self.name, self.client.connect(state).await?);
        let kubeconfig = tokio::select! {
            cluster = self.cluster.request(&client, name) => cluster.map(|cluster| cluster.kubeconfig),
            _ = berth_runtime::stop_signal()? => Err(anyhow::anyhow!("interrupted")),
        };
        if kubeconfig.is_err() && is_own(&client, name).await {
            ui::waiting(format!("{name} stays: ask again to go on, or give it back with `berth release {name}`"));
        }
        if self.merge { merge::add(&client, name, &kubeconfig?) } else { ui::data(kubeconfig?) }
    }
}

/// Whether there is a ClusterRequest of this name, and it is not someone else's.
async fn is_own(client: &Client, name: &str) -> bool {
    let (request, user) = (
        client.fetch(Kind::ClusterRequest, client.namespace(), name).await.object,
        client.user().await.unwrap_or_default(),
    );
    request.is_some_and(|request| {
        request.annotation(well_known::REQUESTER).is_none_or(|owner| well_known::is_same_user(owner, &user))
    })
}

/// Give a cluster and its access back, or revoke access that you have asked for
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth release mine")]
pub struct Release {
    /// The request's name
    name: String,
    /// Return before the access is revoked and the cluster is gone
    #[arg(long)]
    no_wait: bool,
    /// Release it even if it is someone else's. The audit log names you
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    client: RequestArgs,
}

impl Release {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let (name, client) = (&self.name, self.client.connect(state).await?);
        if self.force {
            client.mark_forced_release(name).await?;
        }
        let existed = if self.no_wait { client.start_release(name).await? } else { client.release(name).await? };
        match existed {
            false => {
                ui::waiting(format!("nothing to release: there is no ClusterRequest {}/{name}", client.namespace()))
            }
            true if self.no_wait => ui::done(format!("{name} is being released")),
            true => ui::done(format!("released {name}")),
        }
        merge::remove(&client, name)
    }
}
