//! `berth access`.

use std::time::Duration;

use anyhow::ensure;
use berth_client::{GrantFilter, Platform, Review};
use berth_install::StateFolder;
use berth_model::{
    DnsLabel,
    kinds::{Access, AccessSpec, Oidc, phase},
};
use serde::Serialize;

use crate::{
    client::{RequestArgs, connect_platform},
    ui::{self, Output},
};

/// See, approve, deny and revoke access
#[derive(clap::Subcommand)]
pub enum AccessCommand {
    /// Show who can reach which cluster now
    #[command(after_help = "Examples:\n  berth access list\n  berth access list --cluster clusters/prod-eu -o json")]
    List {
        #[command(flatten)]
        filter: Filter,
        /// The form of the list
        #[arg(short, long, default_value = "text")]
        output: Output,
    },
    /// Approve an AccessRequest as it now stands
    #[command(after_help = "Example:\n  berth access approve debug --namespace payments --reason \"incident 42\"")]
    Approve(Decision),
    /// Deny an AccessRequest that waits for approval
    #[command(
        after_help = "Example:\n  berth access deny debug --namespace payments --reason \"ask for view instead\""
    )]
    Deny(Decision),
    /// End grants and delete their AccessRequests, by request, cluster or namespace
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
    /// Only requests in this plane
    #[arg(long)]
    plane: Option<DnsLabel>,
    /// The platform plane's admin kubeconfig [default: the one in the state folder]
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
            Self::List { filter, output } => {
                let (platform, filter) = filter.connect(state).await?;
                print_grants(&platform.grants(&filter).await?, output)
            }
            Self::Approve(decision) => decision.run(state, true).await,
            Self::Deny(decision) => decision.run(state, false).await,
            Self::Revoke { name, filter, reason, timeout } => {
                ensure!(
                    name.is_some() || filter.cluster.is_some() || filter.namespace.is_some(),
                    "say what to revoke: a request's name, --cluster or --namespace"
                );
                let (platform, mut filter) = filter.connect(state).await?;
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
    async fn connect(self, state: &StateFolder) -> anyhow::Result<(Platform, GrantFilter)> {
        let mut filter = GrantFilter::default();
        (filter.cluster, filter.namespace, filter.plane) = (self.cluster, self.namespace, self.plane);
        Ok((connect_platform(state, self.kubeconfig.as_deref()).await?, filter))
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

fn print_grants(grants: &[Access], output: Output) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct List<'a> {
        items: Vec<Item<'a>>,
    }
    #[derive(Serialize)]
    struct Item<'a> {
        name: &'a str,
        namespace: &'a str,
        spec: &'a AccessSpec,
        state: &'a str,
    }
    if output == Output::Json {
        let items = grants.iter().map(|access| Item {
            name: access.key.name(),
            namespace: access.key.namespace(),
            spec: &access.spec,
            state: describe_state(access),
        });
        return ui::data(serde_json::to_string_pretty(&List { items: items.collect() })?);
    }
    let mut rows = vec![["CLUSTER", "PLANE", "REQUEST", "USER", "RIGHTS", "POLICY", "ENDS", "STATE"].map(String::from)];
    for access in grants {
        rows.push(row(access).map(|cell| if cell.is_empty() { "-".into() } else { ui::cell(cell) }));
    }
    ui::data(ui::table(&rows))
}

fn describe_state(access: &Access) -> &str {
    match &*access.status.phase {
        _ if access.meta.is_deleting() => "Revoking",
        "" => phase::PENDING,
        phase => phase,
    }
}

fn row(access: &Access) -> [String; 8] {
    let AccessSpec { cluster, request, token, oidc, policy, expires_at, .. } = &access.spec;
    let rights = token.clone().or_else(|| oidc.as_ref().map(Oidc::rights)).unwrap_or_default();
    let at = |what: &str, namespace: &Option<String>| {
        namespace.as_ref().map_or(what.into(), |namespace| format!("{what}@{namespace}"))
    };
    let rights: Vec<String> = rights
        .role_refs
        .iter()
        .map(|role| at(&role.name, &role.namespace))
        .chain(rights.permissions.iter().map(|own| at("(rules)", &own.namespace)))
        .collect();
    let subjects = oidc.iter().flat_map(|oidc| {
        oidc.role_bindings.iter().flat_map(|binding| &binding.subjects).map(|subject| oidc.bound_name(subject))
    });
    let users: Vec<String> = request.user.iter().cloned().chain(subjects).collect();
    let ends = expires_at.map(|end| end.format("%FT%TZ").to_string()).unwrap_or_default();
    [
        format!("{}/{cluster}", access.key.namespace()),
        request.plane.clone(),
        format!("{}/{}", request.namespace, request.name),
        users.join(","),
        rights.join(","),
        policy.clone().unwrap_or("(default)".into()),
        ends,
        describe_state(access).into(),
    ]
}
