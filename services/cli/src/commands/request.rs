//! `berth request` and `berth release`.

use super::lease::{Lease, LeaseArgs, Wish};
use crate::{setup::Home, ui};

/// Request a cluster and admin access, wait, and print a kubeconfig
///
/// On a Shared cluster the access is to a namespace of your own. Clusters of the local and docker drivers have no
/// nodes. The kubeconfig lasts for the --ttl (at most a day), or else an hour; the same command prints a fresh one.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth request mine --purpose dev > mine.kubeconfig
  berth request review-42 --purpose shared --ttl 8h > review.kubeconfig")]
pub struct Request {
    /// A name for the request
    name: String,
    #[command(flatten)]
    wish: Wish,
    #[command(flatten)]
    lease: LeaseArgs,
}

impl Request {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        ui::data(Lease::open(home, &self.lease, &self.name).await?.acquire(&self.wish).await?)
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
        let name = &self.name;
        ui::done(match Lease::open(home, &self.lease, name).await?.release(!self.no_wait).await? {
            false => format!("there is no request named {name}; nothing to release"),
            true if self.no_wait => format!("{name} is being released"),
            true => format!("released {name}"),
        });
        Ok(())
    }
}
