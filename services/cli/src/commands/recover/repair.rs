//! `berth adopt`, `berth destroy`, `berth force-delete` and `berth confirm`.

use std::path::PathBuf;

use anyhow::ensure;
use berth_install::StateFolder;
use berth_model::{DnsLabel, kinds::Cluster};
use berth_recover::repair::{self, Admin, AdminOptions, AdoptOptions, Destruction, ForcedDeletion, ObjectName, brake};

use crate::ui;

#[derive(clap::Args)]
struct AdminArgs {
    /// The object's namespace [default: the one that has an object of this name]
    #[arg(short, long)]
    namespace: Option<DnsLabel>,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// The platform plane's admin kubeconfig [default: the one in the state folder]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The admin's bus context [default: bus.json in the state folder]
    #[arg(long, env = "BERTH_BUS", value_name = "FILE")]
    bus: Option<PathBuf>,
}

impl AdminArgs {
    async fn connect(self, state: &StateFolder) -> anyhow::Result<Admin<'_>> {
        let Self { namespace, reason, kubeconfig, bus } = self;
        Admin::connect(state, AdminOptions { namespace, reason, kubeconfig, bus }).await
    }
}

/// Keep something that `berth get orphans` lists
///
/// A stray, which is a real cluster that no Cluster manages, gets its Cluster back. A Cluster is unbound from its
/// missing requests, and stays until it is deleted or is bound to a new request. A space is assigned to an Account, and
/// is recreated if the plane has lost it. A tenant's namespace or a Delivery's objects stay in their cluster, and Berth
/// stops managing them.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth adopt stray/dev-x1y2-4fq7zkna-m2c8wd5e --request mine --purpose dev
  berth adopt cluster/dev-x1y2
  berth adopt space/payments --account finance")]
pub struct Adopt {
    /// KIND/NAME, where KIND is stray, cluster, access, delivery or space
    orphan: ObjectName,
    /// For a cluster: make a ClusterRequest, NAME or NAMESPACE/NAME, that holds it
    #[arg(long, value_name = "NAME")]
    request: Option<String>,
    /// That request's plane
    #[arg(long, default_value = "platform", requires = "request")]
    plane: DnsLabel,
    /// That request's purpose [default: the Cluster's first]
    #[arg(long, requires = "request")]
    purpose: Option<String>,
    /// For a space: its new Account [default: the Account with the same name as its old one]
    #[arg(long, value_name = "NAME", conflicts_with = "request")]
    account: Option<String>,
    /// For a stray: the name of its original Cluster [default: the one recorded in the stray, if any]
    #[arg(long = "as", value_name = "NAMESPACE/NAME")]
    cluster: Option<String>,
    /// For a stray: its Cluster's profile [default: the one that it was made with]
    #[arg(long)]
    profile: Option<String>,
    #[command(flatten)]
    admin: AdminArgs,
}

impl Adopt {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let Self { orphan, request, plane, purpose, account, cluster, profile, admin } = self;
        let options = AdoptOptions { request, plane, purpose, account, cluster, profile };
        ui::done(repair::adopt(&admin.connect(state).await?, &orphan, &options).await?);
        Ok(())
    }
}

/// Remove something that `berth get orphans` lists, with its data
///
/// An object that still has its owner is refused. Without --yes, it only says what would be removed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth destroy stray/dev-x1y2-4fq7zkna-m2c8wd5e --yes
  berth destroy space/payments --yes")]
pub struct Destroy {
    /// KIND/NAME, where KIND is stray, cluster, access, delivery or space
    orphan: ObjectName,
    /// Carry it out. Without this, nothing is changed
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

impl Destroy {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let admin = self.admin.connect(state).await?;
        let destruction = Destruction::plan(&admin, &self.orphan).await?;
        ensure!(self.yes, "this would remove {}. Nothing was changed; add --yes to go on", destruction.description);
        let is_gone = destruction.execute(&admin).await?;
        ui::done(if is_gone {
            "it is gone"
        } else {
            "the services carry it out; `berth get orphans` shows what is left"
        });
        Ok(())
    }
}

/// Finish a Cluster's deletion without its real cluster, and list what stays behind
///
/// It is for a cluster that will not come back. Its requests, spaces, grants and credential are deleted from the
/// planes, and nothing is removed from the cluster itself. Without --yes, it only says what would happen.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth force-delete cluster/prod-eu --yes --reason 'the site was closed'")]
pub struct ForceDelete {
    /// cluster/NAME
    cluster: ObjectName,
    /// Carry it out. Without this, nothing is changed
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

impl ForceDelete {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let admin = self.admin.connect(state).await?;
        let deletion = ForcedDeletion::plan(&admin, &self.cluster).await?;
        let Cluster { key, status, .. } = &deletion.cluster;
        ui::waiting(format!("{key} says: {}", status.message()));
        ui::acting(format!("with it go {}", deletion.removed().join(", ")));
        ui::data(ui::printable(format!("Left behind:\n  {}", deletion.left_behind().join("\n  "))))?;
        ensure!(self.yes, "nothing was changed. Add --yes to go on");
        deletion.execute(&admin).await?;
        ui::done(format!("{key} is gone"));
        Ok(())
    }
}

/// Confirm a mass deletion, so that the clusters that the brake holds are destroyed
///
/// The brake pauses their teardown when unusually many are deleted at once. Without a cluster or --all, this lists
/// them. To keep one, run `berth force-delete` on it and adopt the stray.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth confirm\n  berth confirm cluster/prod-eu\n  berth confirm --all --reason 'the move is done'"
)]
pub struct Confirm {
    /// cluster/NAME
    #[arg(conflicts_with = "all")]
    clusters: Vec<ObjectName>,
    /// Every cluster that the brake holds now
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

impl Confirm {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let admin = self.admin.connect(state).await?;
        let mut clusters = Vec::new();
        for name in &self.clusters {
            clusters.push(brake::deleted_cluster(&admin, name).await?);
        }
        if self.clusters.is_empty() {
            clusters = brake::held_clusters(&admin).await?;
            if clusters.is_empty() {
                ui::done("the brake holds no cluster");
            } else if !self.all {
                let line = |cluster: &Cluster| format!("cluster/{}/{}", cluster.key.namespace(), cluster.key.name());
                return ui::data(clusters.iter().map(line).collect::<Vec<_>>().join("\n"));
            }
        }
        for cluster in &clusters {
            brake::confirm(&admin, cluster).await?;
            ui::done(format!("{} will be destroyed", cluster.key));
        }
        Ok(())
    }
}
