//! `berth access`.

use std::time::Duration;

use anyhow::ensure;
use berth_client::{AccessOptions, GrantFilter, Review};
use berth_install::StateFolder;
use berth_model::{
    DnsLabel, Time, history,
    kinds::{Ref, RoleKind, RoleRef},
};

use super::{audit::read_history, grants};

use crate::{
    client::{ClientArgs, RequestArgs, connect_platform},
    ui::{self, Output},
};

/// Ask for, see, approve, deny and revoke access
#[derive(clap::Subcommand)]
pub enum AccessCommand {
    /// Ask for access to a Cluster, which an AccessPolicy must allow. `berth kubeconfig` waits for it, and `berth
    /// release` revokes it
    #[command(after_help = "Example:\n  berth access request debug --cluster prod-eu --role cluster-admin --ttl 1h")]
    Request {
        /// A name for the request
        name: String,
        /// The Cluster, as NAMESPACE/NAME, or a NAME in the namespace clusters
        #[arg(long)]
        cluster: String,
        /// A ClusterRole, or ROLE@NAMESPACE to have it in one namespace only
        #[arg(long = "role", required = true, value_name = "ROLE")]
        roles: Vec<String>,
        /// How long it lasts, counted from its approval if it needs one
        #[arg(long, value_parser = ui::parse_duration)]
        ttl: Option<Duration>,
        #[command(flatten)]
        client: RequestArgs,
    },
    /// Show who can reach which cluster. A user sees the requests that they may list
    #[command(
        after_help = "Examples:\n  berth access list\n  berth access list --pending\n  berth access list --cluster clusters/prod-eu --at 2026-01-27T14:00:00Z -o json"
    )]
    List {
        #[command(flatten)]
        filter: Filter,
        /// Show the grants at a past time, from the audit log: a duration ago, a date or a time
        #[arg(long, value_name = "TIME", value_parser = ui::parse_time, conflicts_with_all = ["pending", "kubeconfig"])]
        at: Option<Time>,
        /// Show the requests that wait for an approver
        #[arg(long)]
        pending: bool,
        /// A bus context [default: bus.json in the state folder]
        #[arg(long, env = "BERTH_BUS", value_name = "FILE")]
        bus: Option<std::path::PathBuf>,
        /// The form of the list
        #[arg(short, long, default_value = "text")]
        output: Output,
    },
    /// Approve an AccessRequest. The approval no longer counts if the request changes
    #[command(after_help = "Example:\n  berth access approve debug --namespace payments --reason \"incident 42\"")]
    Approve(Decision),
    /// Deny an AccessRequest that waits for approval
    #[command(
        after_help = "Example:\n  berth access deny debug --namespace payments --reason \"ask for view instead\""
    )]
    Deny(Decision),
    /// Revoke grants and delete their AccessRequests, by request, user, cluster or namespace
    #[command(
        after_help = "Examples:\n  berth access revoke debug --namespace payments\n  berth access revoke --cluster prod-eu --reason \"a laptop was lost\""
    )]
    Revoke {
        /// One AccessRequest, in the --namespace or else in default
        name: Option<String>,
        #[command(flatten)]
        filter: Filter,
        /// Why, for the audit log
        #[arg(long, default_value = "")]
        reason: String,
        /// How long to wait for the clusters to confirm
        #[arg(long, default_value = "30s", value_parser = ui::parse_duration)]
        timeout: Duration,
    },
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only this Cluster, as NAME or NAMESPACE/NAME
    #[arg(long)]
    cluster: Option<String>,
    /// Only requests in this namespace
    #[arg(short, long)]
    namespace: Option<DnsLabel>,
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only requests in this plane
    #[arg(long)]
    plane: Option<DnsLabel>,
    /// A plane's kubeconfig. Revoking needs the platform plane's admin [default: the one in the state folder]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<std::path::PathBuf>,
}

#[derive(clap::Args)]
pub struct Decision {
    /// The AccessRequest's name
    name: String,
    /// Fail unless the request still has this digest, which its status shows
    #[arg(long)]
    digest: Option<String>,
    /// Why, for the audit log
    #[arg(long, default_value = "")]
    reason: String,
    #[command(flatten)]
    client: RequestArgs,
}

impl AccessCommand {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        match self {
            Self::Request { name, cluster, roles, ttl, client } => {
                let (namespace, cluster) = cluster.split_once('/').unwrap_or(("clusters", &cluster));
                let role = |text: &String| {
                    let (name, namespace) = text
                        .split_once('@')
                        .map_or((&**text, None), |(name, namespace)| (name, Some(namespace.into())));
                    RoleRef { kind: RoleKind::ClusterRole, name: name.into(), namespace }
                };
                let mut options = AccessOptions::new(
                    Ref { namespace: namespace.into(), name: cluster.into() },
                    roles.iter().map(role).collect(),
                );
                options.ttl = ttl;
                client.connect(state).await?.request_access(&name, &options).await?;
                ui::done(format!("{name} is stored. `berth kubeconfig {name}` waits until it is granted"));
                Ok(())
            }
            Self::List { filter, at: Some(time), bus, output, .. } => {
                ensure!(time <= chrono::Utc::now(), "--at must be in the past");
                grants::print_past(
                    &history::grants_at(&read_history(state, bus, time).await?, time),
                    &filter.grants(),
                    output,
                )
            }
            Self::List { filter, pending, bus, output, .. } => {
                match ClientArgs::connect_user(state, bus.clone(), filter.kubeconfig.clone()).await? {
                    Some(client) => grants::print_visible(&client, &filter.grants(), pending, output).await,
                    None if pending => {
                        let context =
                            berth_install::compose::bus::read_context(&bus.unwrap_or_else(|| state.bus_context()))?;
                        grants::print_visible(
                            &berth_client::Client::connect_bus(&context, filter.plane.clone()).await?,
                            &filter.grants(),
                            true,
                            output,
                        )
                        .await
                    }
                    None => grants::print_current(
                        &connect_platform(state, None).await?.grants(&filter.grants()).await?,
                        output,
                    ),
                }
            }
            Self::Approve(decision) => decision.run(state, true).await,
            Self::Deny(decision) => decision.run(state, false).await,
            Self::Revoke { name, filter, reason, timeout } => {
                ensure!(
                    name.is_some() || filter.cluster.is_some() || filter.namespace.is_some() || filter.user.is_some(),
                    "say what to revoke: a request's name, --user, --cluster or --namespace"
                );
                let (platform, mut filter) =
                    (connect_platform(state, filter.kubeconfig.as_deref()).await?, filter.grants());
                // A name means one request, and must not match others of that name in other namespaces or planes.
                if name.is_some() {
                    filter.namespace.get_or_insert(DnsLabel::fixed("default"));
                    filter.plane.get_or_insert(DnsLabel::platform());
                }
                filter.name = name;
                let count = platform.with_timeout(timeout).revoke(&filter, &reason).await?;
                ui::done(format!("grants revoked: {count}"));
                Ok(())
            }
        }
    }
}

impl Filter {
    fn grants(&self) -> GrantFilter {
        let mut filter = GrantFilter::default();
        (filter.cluster, filter.namespace) = (self.cluster.clone(), self.namespace.clone());
        (filter.plane, filter.user) = (self.plane.clone(), self.user.clone());
        filter
    }
}

impl Decision {
    async fn run(self, state: &StateFolder, approves: bool) -> anyhow::Result<()> {
        let (name, client) = (&self.name, self.client.connect(state).await?);
        let mut review = Review::default();
        (review.digest, review.reason) = (self.digest, self.reason);
        let stored = if approves { client.approve(name, &review).await? } else { client.deny(name, &review).await? };
        ui::done(format!("{} {name} as {}", if approves { "approved" } else { "denied" }, stored.approver));
        Ok(())
    }
}
