//! `berth force-delete`.

use anyhow::ensure;
use berth_kube::{Api, Resource};
use berth_model::{Key, Kind, kinds::*, well_known};
use serde_json::json;

use super::operator::{Named, Operator, OperatorArgs};
use crate::ui;
use berth_install::Home;

/// Finish a Cluster's deletion without its real cluster, and list what stays behind
///
/// It is for a cluster that will not come back. Its requests, spaces, grants and credential leave the planes, and
/// nothing is removed from the cluster itself. Without --yes, it only says what would happen.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth force-delete cluster/prod-eu --yes --reason 'the site was closed'")]
pub struct ForceDelete {
    /// cluster/NAME
    cluster: Named,
    /// Do it
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    operator: OperatorArgs,
}

/// All that depends on one Cluster.
struct Dependants {
    /// They go too, or the scheduler would make them a new, empty cluster under the old name.
    requests: Vec<(Api, Key, String)>,
    /// Those whose plane cannot be asked.
    unknown: Vec<Tenant>,
    spaces: Vec<Space>,
    accesses: Vec<Access>,
    deliveries: Vec<Delivery>,
}

impl Dependants {
    async fn of(operator: &Operator<'_>, cluster: &Cluster) -> anyhow::Result<Self> {
        let (key, uid) = (&cluster.key, &cluster.meta.uid);
        let mut all = Self {
            requests: vec![],
            unknown: vec![],
            spaces: operator.list("").await?,
            accesses: operator.list(key.namespace()).await?,
            deliveries: operator.list(key.namespace()).await?,
        };
        all.spaces.retain(|space| space.is_space() && space.cluster_key().as_ref() == Some(key));
        all.accesses.retain(|access| access.spec.cluster_uid == *uid);
        all.deliveries.retain(|delivery| delivery.spec.cluster_uid == *uid);
        for tenant in cluster.tenants() {
            let Ok(requests) = operator.requests(&tenant.plane).await else {
                all.unknown.push(tenant);
                continue;
            };
            for request in requests.iter().filter(|request| request["metadata"]["uid"] == tenant.uid) {
                let text = |field| request["metadata"][field].as_str().unwrap_or_default();
                let key = Key::new(&tenant.plane, Kind::ClusterRequest, text("namespace"), text("name"))?;
                all.requests.push((operator.plane(&tenant.plane).await?, key, tenant.uid.clone()));
            }
        }
        Ok(all)
    }

    /// What Berth will not have removed, one line each.
    fn left_behind(&self, cluster: &Cluster) -> Vec<String> {
        let server = cluster.status.detail.api_server.as_ref().map(|url| format!(" at {url}")).unwrap_or_default();
        let identity = cluster.meta.annotation(well_known::IDENTITY).unwrap_or(cluster.key.name());
        let mut left = vec![format!("the real cluster {identity}{server}, if it still exists")];
        left.extend(self.spaces.iter().map(|space| format!("the namespace {}, of a space", space.key.name())));
        for access in &self.accesses {
            let (Requester { plane, namespace, name, .. }, spec) = (&access.spec.request, &access.spec);
            let request = format!("{namespace}/{name} in plane {plane}");
            left.push(match (&spec.home_namespace, access.status.detail.token_expires_at) {
                (Some(home), _) if spec.is_home() => format!("the namespace {home}, of the request {request}"),
                (_, Some(end)) => {
                    format!("the account and roles of {request}, whose token works until {}", end.format("%FT%TZ"))
                }
                _ => format!("the roles of {request}, which were not revoked"),
            });
        }
        for Placed { kind, namespace, name, .. } in self.deliveries.iter().flat_map(|own| &own.status.detail.objects) {
            let name = if namespace.is_empty() { name.clone() } else { format!("{namespace}/{name}") };
            left.push(format!("{kind} {name}, which was delivered"));
        }
        let unknown = |Tenant { plane, uid }: &Tenant| {
            format!("the ClusterRequest with uid {uid} in plane {plane}, which cannot be asked. Delete it there")
        };
        left.extend(self.unknown.iter().map(unknown));
        left
    }
}

impl ForceDelete {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let operator = &Operator::new(home, self.operator).await?;
        let cluster: &Cluster = &operator.find(&self.cluster).await?;
        let (key, meta) = (&cluster.key, &cluster.meta);
        ensure!(meta.is_deleting(), "{key} is not being deleted. Delete it first, and force only if that does not end");
        ensure!(
            !meta.flag(well_known::PROTECTED),
            "{key} is protected. Remove {} from it first",
            well_known::PROTECTED
        );
        let all = Dependants::of(operator, cluster).await?;
        let left = all.left_behind(cluster);

        ui::waiting(format!("{key} says: {}", cluster.status.message()));
        let requests = all.requests.iter().map(|(_, key, _)| format!("{key} in plane {}", key.plane()));
        let spaces = all.spaces.iter().map(|space| format!("the space {}", space.key.name()));
        let rest = format!("{} grants, {} Deliveries and its credential", all.accesses.len(), all.deliveries.len());
        let going: Vec<String> = requests.chain(spaces).chain([rest]).collect();
        ui::acting(format!("with it go {}", going.join(", ")));
        ui::data(ui::printable(format!("Left behind:\n  {}", left.join("\n  "))))?;
        ensure!(self.yes, "nothing was changed. Add --yes to go on");

        let cause = format!("an operator ends its deletion by force. Left behind: {:.60000}", left.join("; "));
        operator.audit("forced", key, &cause).await?;
        // First, or a worker that still reaches the cluster would carry out the deletions that follow.
        operator.change(cluster, |_| json!({"metadata": {"annotations": {well_known::OPERATION: "ignore"}}})).await?;
        for (api, key, uid) in &all.requests {
            api.delete(&key.into(), json!({"uid": uid})).await?;
        }
        for space in &all.spaces {
            operator.delete(space).await?;
        }
        let credential = berth_watcher::credential_name(key, &meta.uid);
        operator.api.delete(&Resource::SECRETS.object(well_known::SYSTEM_NAMESPACE, &credential), json!({})).await?;
        // Last, so that a force that is cut short can be repeated. Once it is gone, the services drop the rest.
        operator.let_go(cluster).await?;
        if let Some(held) = operator.get::<ClusterSpec>(key).await?.filter(|held| held.meta.uid == meta.uid) {
            let others = held.meta.finalizers.join(", ");
            anyhow::bail!("Berth has let go of {key}, and others' finalizers still hold it: {others}");
        }
        ui::done(format!("{key} is gone"));
        Ok(())
    }
}
