//! `berth request` and `berth release`.

use super::lease::{Lease, LeaseArgs, RequestArgs};
use crate::ui;
use berth_install::Home;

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
    desired: RequestArgs,
    #[command(flatten)]
    lease: LeaseArgs,
}

impl Request {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let (name, mut lease) = (&self.name, Lease::open(home, &self.lease, &self.name).await?);
        let acquired = tokio::select! {
            acquired = lease.acquire(&self.desired) => acquired,
            _ = berth_runtime::stop_signal()? => Err(anyhow::anyhow!("interrupted")),
        };
        if acquired.is_err() && lease.exists().await {
            ui::waiting(format!("{name} stays: ask again to go on, or give it back with `berth release {name}`"));
        }
        ui::data(acquired?)
    }
}

/// Give a cluster and its access back
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth release mine")]
pub struct Release {
    /// The request's name
    name: String,
    /// Return before the access is revoked and the cluster is gone
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    lease: LeaseArgs,
}

impl Release {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let (name, mut lease) = (&self.name, Lease::open(home, &self.lease, &self.name).await?);
        match lease.release(!self.no_wait).await? {
            false => {
                ui::waiting(format!("nothing to release: there is no ClusterRequest {}/{name}", lease.namespace()))
            }
            true if self.no_wait => ui::done(format!("{name} is being released")),
            true => ui::done(format!("released {name}")),
        }
        Ok(())
    }
}
