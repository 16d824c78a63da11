//! `berth access`.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use berth_bus::events::Action;
use berth_kube::{Api, Resource};
use berth_model::{DnsLabel, Kind, kinds::*, manifest, names, well_known};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::lease::{Lease, LeaseArgs};
use crate::ui::{self, Output};
use berth_install::Home;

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
    Approve(Judge),
    /// Deny an AccessRequest that waits for approval
    #[command(
        after_help = "Example:\n  berth access deny debug --namespace payments --reason \"ask for view instead\""
    )]
    Deny(Judge),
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
pub struct Judge {
    /// The AccessRequest's name
    name: String,
    /// Fail unless the request still has this digest, which its status shows
    #[arg(long)]
    digest: Option<String>,
    /// Why, for the audit log
    #[arg(long, default_value = "")]
    reason: String,
    #[command(flatten)]
    lease: LeaseArgs,
}

impl AccessCommand {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        match self {
            Self::List { filter, output } => list(&filter.grants(&filter.connect(home).await?).await?, output),
            Self::Approve(judge) => judge.run(home, Ruling::Approve).await,
            Self::Deny(judge) => judge.run(home, Ruling::Deny).await,
            Self::Revoke { name, filter, reason, timeout } => revoke(home, name, filter, reason, timeout).await,
        }
    }
}

impl Filter {
    async fn connect(&self, home: &Home) -> anyhow::Result<Api> {
        home.admin(&DnsLabel::platform(), self.kubeconfig.as_deref()).await
    }

    async fn grants(&self, api: &Api) -> anyhow::Result<Vec<Access>> {
        let mut grants = Vec::new();
        for object in api.list(&Resource::from(Kind::Access).within("")).await? {
            grants.push(Access::from_platform(&object)?);
        }
        grants.retain(|access| {
            let is = |wanted: &Option<DnsLabel>, name: &str| wanted.as_deref().is_none_or(|wanted| wanted == name);
            !access.spec.is_home()
                && self
                    .cluster
                    .as_ref()
                    .is_none_or(|wanted| access.cluster_key().is_some_and(|key| Ref::from(&key).is_called(wanted)))
                && is(&self.namespace, &access.spec.request.namespace)
                && is(&self.plane, &access.spec.request.plane)
        });
        Ok(grants)
    }
}

fn list(grants: &[Access], output: Output) -> anyhow::Result<()> {
    let state = |access: &Access| {
        if access.meta.is_deleting() {
            "Revoking".into()
        } else if access.status.phase.is_empty() {
            phase::PENDING.into()
        } else {
            access.status.phase.clone()
        }
    };
    if output == Output::Json {
        let items: Vec<_> = grants.iter().map(|access| json!({"namespace": access.key.namespace(), "name": access.key.name(), "state": state(access), "spec": access.spec})).collect();
        return ui::data(format!("{:#}", json!({"items": items})));
    }
    let mut rows = vec![["CLUSTER", "PLANE", "REQUEST", "USER", "RIGHTS", "POLICY", "ENDS", "STATE"].map(String::from)];
    for access in grants {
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
        let row = [
            format!("{}/{cluster}", access.key.namespace()),
            request.plane.clone(),
            format!("{}/{}", request.namespace, request.name),
            users.join(","),
            rights.join(","),
            policy.clone().unwrap_or("(default)".into()),
            ends,
            state(access),
        ];
        rows.push(row.map(|cell| if cell.is_empty() { "-".into() } else { ui::cell(cell) }));
    }
    ui::data(ui::table(&rows))
}

/// One user has one approval for each request and digest, so a second word replaces their first.
fn approval(spec: &AccessApprovalSpec) -> serde_json::Value {
    let name = format!(
        "{}-{}",
        names::slug(&spec.request.name, 40),
        names::long_hash(&[&spec.request.plane, &spec.request.uid, &spec.digest, &spec.approver])
    );
    let mut spec = json!(spec);
    // Server-side apply refuses a null.
    spec["request"].as_object_mut().into_iter().for_each(|request| request.retain(|_, value| !value.is_null()));
    json!({"apiVersion": Kind::AccessApproval.api_version(), "kind": Kind::AccessApproval.name(), "metadata": {"name": name}, "spec": spec})
}

impl Judge {
    async fn run(self, home: &Home, decision: Ruling) -> anyhow::Result<()> {
        let (name, mut lease) = (&self.name, Lease::open(home, &self.lease, &self.name).await?);
        let (request, fetched) = lease
            .read::<AccessRequestSpec>()
            .await?
            .with_context(|| format!("there is no AccessRequest named {name}"))?;
        let cluster = request
            .spec
            .cluster_ref
            .as_ref()
            .with_context(|| format!("{name} does not wait for approval: {}", request.status.message()))?;
        let (digest, approver) = (request.digest(cluster), lease.client.user().await?);
        ensure!(
            self.digest.is_none_or(|expected| expected == digest),
            "{name} has changed since that digest was taken. Look at it again"
        );
        let user = request
            .user()
            .with_context(|| format!("{name} has no annotation {}, so no approval can count", well_known::REQUESTER))?;
        ensure!(!well_known::is_same_user(user, &approver), "{name} is your own request. Another user has to judge it");
        if decision == Ruling::Deny && request.status.phase == phase::GRANTED {
            ui::waiting(format!(
                "{name} is granted, and a denial ends that only if it needed approval. `berth access revoke` always does"
            ));
        }
        ui::acting(format!(
            "{user} asks for:\n{}",
            manifest::to_yaml(&fetched.object.unwrap_or_default()["spec"]).trim_end()
        ));
        let spec = AccessApprovalSpec {
            request: Requester { plane: lease.client.turn_to_platform().to_string(), ..request.requester() },
            digest,
            approver,
            decision,
            reason: self.reason,
        };
        lease.submit(Action::Apply, &[approval(&spec)]).await?;
        ui::done(format!(
            "{} {name} as {}",
            if decision == Ruling::Approve { "approved" } else { "denied" },
            spec.approver
        ));
        Ok(())
    }
}

async fn revoke(
    home: &Home,
    name: Option<String>,
    mut filter: Filter,
    reason: String,
    timeout: Duration,
) -> anyhow::Result<()> {
    ensure!(
        name.is_some() || filter.cluster.is_some() || filter.namespace.is_some(),
        "say what to revoke: a request's name, --cluster or --namespace"
    );
    if name.is_some() {
        filter.namespace.get_or_insert(DnsLabel::fixed("default"));
        filter.plane.get_or_insert(DnsLabel::platform());
    }
    let api = filter.connect(home).await?;
    let mut grants = filter.grants(&api).await?;
    grants.retain(|access| name.as_ref().is_none_or(|name| *name == access.spec.request.name));
    if let (Some(name), true) = (&name, grants.is_empty()) {
        bail!(
            "no grant of Berth's is for a request named {name}; see `berth access list`. A foreign provider's ends when its request is deleted"
        );
    }
    if let (Some(wanted), true) = (&filter.cluster, grants.is_empty()) {
        let clusters = api.list(&Resource::from(Kind::Cluster).within("")).await?;
        let is_meant = |cluster: &&serde_json::Value| {
            serde_json::from_value::<Ref>(cluster["metadata"].clone()).is_ok_and(|own| own.is_called(wanted))
        };
        let is_served = clusters
            .iter()
            .filter(is_meant)
            .any(|cluster| cluster["metadata"]["annotations"][well_known::WORKER].is_string());
        ensure!(
            is_served,
            "Berth's workers serve no Cluster named {wanted}. A foreign provider's grants end when their requests are deleted"
        );
    }
    let (approver, discovery) = (api.user().await?, berth_kube::Discovery::default());
    for access in &grants {
        let spec = AccessApprovalSpec {
            request: access.spec.request.clone(),
            digest: String::new(),
            approver: approver.clone(),
            decision: Ruling::Revoke,
            reason: reason.clone(),
        };
        discovery.apply(&api, approval(&spec)).await?;
    }
    let (count, deadline) = (grants.len(), Instant::now() + timeout);
    while let Some(first) = grants.first() {
        let pending = || {
            format!(
                "{} of {count} revocations are pending, and their tokens may still work. First {}: {}",
                grants.len(),
                first.key,
                first.status.message()
            )
        };
        ensure!(Instant::now() < deadline, "{}", pending());
        sleep(Duration::from_millis(50)).await;
        grants = filter
            .grants(&api)
            .await?
            .into_iter()
            .filter(|left| grants.iter().any(|old| old.meta.uid == left.meta.uid))
            .collect();
    }
    ui::done(format!("grants revoked: {count}"));
    Ok(())
}
