//! `berth get` and `berth explain` for users other than the admin. They may not read the bus' state stream, so these
//! commands list objects from their plane instead.

use std::path::PathBuf;

use anyhow::Context as _;
use berth_client::Client;
use berth_inspect::Fleet;
use berth_install::StateFolder;
use berth_kube::ObjectExt;
use berth_model::{
    Kind, Status,
    json::to_value,
    kinds::{AccountSpec, Nothing, VERSION, VIEWS, views::*},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::args::ScopeArgs;
use crate::{client::ClientArgs, ui};

#[derive(clap::Args)]
pub struct UserArgs {
    /// A plane's kubeconfig, to see what its user may see there
    #[arg(long, value_name = "FILE", conflicts_with = "plane")]
    kubeconfig: Option<PathBuf>,
}

impl UserArgs {
    /// Connects as the user. Returns `None` for the admin, and if no credentials are found.
    pub async fn connect(&self, state: &StateFolder, scope: &ScopeArgs) -> anyhow::Result<Option<Client>> {
        let client = ClientArgs::connect_user(state, scope.source.bus.clone(), self.kubeconfig.clone()).await?;
        Ok(client
            .map(|client| scope.namespace.iter().fold(client, |client, namespace| client.with_namespace(namespace))))
    }
}

/// Lists the objects of these kinds that the user may see. If `kinds` is `None`, it lists ClusterRequests and
/// AccessRequests.
pub async fn fleet(client: &Client, kinds: Option<Vec<Kind>>) -> anyhow::Result<Fleet> {
    let mut objects = Vec::new();
    for kind in kinds.unwrap_or(vec![Kind::ClusterRequest, Kind::AccessRequest]) {
        let place =
            if kind.is_namespaced() { format!(" in the namespace {}", client.namespace()) } else { String::new() };
        let listed = client.list_visible(kind).await?.with_context(|| {
            format!("you may not list {}{place}. Try requests, quotas, purposes, spaces or accounts", kind.plural())
        })?;
        objects.extend(listed.into_iter().map(|object| (kind, object)));
    }
    Fleet::of_plane(client.plane(), objects)
}

/// What the views service shows a user in place of a kind that only the admin may list.
#[derive(Clone, Copy, PartialEq)]
pub enum View {
    Purposes,
    Quotas,
    Spaces,
    Accounts,
}

impl View {
    pub fn named(word: &str) -> Option<Self> {
        Some(match word.to_ascii_lowercase().trim_end_matches('s') {
            "purpose" => Self::Purposes,
            "quota" | "accountquota" => Self::Quotas,
            "space" => Self::Spaces,
            "account" => Self::Accounts,
            _ => return None,
        })
    }

    pub async fn list(self, client: &Client, names: &[String]) -> anyhow::Result<Vec<Value>> {
        let kind = ["PurposeView", "QuotaView", "Space", "Account"][self as usize];
        let mut items = client
            .list(&format!("{VIEWS}/{VERSION}"), kind, "")
            .await?
            .context("only the platform plane serves this, and only while views runs")?;
        if self == Self::Purposes {
            items = items
                .iter()
                .flat_map(|view| view.spec_as::<PurposeViewSpec>().unwrap_or_default().purposes)
                .map(to_value)
                .collect();
        }
        items.retain(|item| names.is_empty() || names.contains(&self.row(item).remove(0)));
        Ok(items)
    }

    pub fn table(self, items: &[Value]) -> Vec<Vec<String>> {
        let header: &[&str] = match self {
            Self::Purposes => &["NAME", "TENANCY", "MAX-TTL", "NEEDS-ACCOUNT", "ONLY-IN"],
            Self::Quotas => &["NAME", "ACCOUNT", "USED", "HARD"],
            Self::Spaces => &["NAME", "ACCOUNT", "CLUSTER", "STATE"],
            Self::Accounts => &["NAME", "SPACE-LIMIT", "REQUEST-LIMIT", "STATE"],
        };
        let rows = items.iter().map(|item| self.row(item).into_iter().map(ui::cell_or_dash).collect());
        [header.iter().map(|&name| name.into()).collect()].into_iter().chain(rows).collect()
    }

    /// An item's cells, of which the first is its name.
    fn row(self, item: &Value) -> Vec<String> {
        let name = item.name().into();
        match self {
            Self::Purposes => {
                let OpenPurpose { name, tenancy, max_ttl, require_account, namespaces } =
                    OpenPurpose::deserialize(item).unwrap_or_default();
                vec![name, text(tenancy), text(max_ttl), text(require_account), text(namespaces)]
            }
            Self::Quotas => {
                let spec: QuotaViewSpec = item.spec_as().unwrap_or_default();
                let status: QuotaViewStatus = item.status_as().unwrap_or_default();
                vec![name, spec.account, text(status.used), text(status.hard)]
            }
            Self::Spaces => {
                let spec: SpaceViewSpec = item.spec_as().unwrap_or_default();
                let status: SpaceViewStatus = item.status_as().unwrap_or_default();
                vec![name, spec.account, spec.cluster.unwrap_or_default().name, status.state]
            }
            Self::Accounts => {
                let spec: AccountSpec = item.spec_as().unwrap_or_default();
                let status: Status<Nothing> = item.status_as().unwrap_or_default();
                vec![name, text(spec.space.limit), text(spec.request_limit), status.phase]
            }
        }
    }
}

fn text(field: impl Serialize) -> String {
    berth_inspect::table::text(&to_value(field))
}
