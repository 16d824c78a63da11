//! `berth get` and `berth explain` for a user who cannot read the bus' state, and so asks their plane.

use std::path::PathBuf;

use anyhow::Context as _;
use berth_client::Client;
use berth_inspect::Fleet;
use berth_install::StateFolder;
use berth_kube::ObjectExt;
use berth_model::{
    Kind,
    kinds::{VERSION, VIEWS},
};
use serde_json::Value;

use super::args::ScopeArgs;
use crate::{client::ClientArgs, ui};

#[derive(clap::Args)]
pub struct OwnArgs {
    /// A plane's kubeconfig, to see what its user may see there
    #[arg(long, value_name = "FILE", conflicts_with = "plane")]
    kubeconfig: Option<PathBuf>,
}

impl OwnArgs {
    /// The user's client; `None` for the admin.
    pub async fn connect(&self, state: &StateFolder, scope: &ScopeArgs) -> anyhow::Result<Option<Client>> {
        let client = ClientArgs::connect_user(state, scope.source.bus.clone(), self.kubeconfig.clone()).await?;
        Ok(client
            .map(|client| scope.namespace.iter().fold(client, |client, namespace| client.with_namespace(namespace))))
    }
}

/// The objects of these kinds that a user may list. Without kinds, their ClusterRequests and AccessRequests.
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
                .flat_map(|view| view["spec"]["purposes"].as_array().cloned().unwrap_or_default())
                .collect();
        }
        items.retain(|item| names.is_empty() || names.iter().any(|name| name == item.name() || item["name"] == *name));
        Ok(items)
    }

    pub fn table(self, items: &[Value]) -> Vec<Vec<String>> {
        let columns: &[(&str, &str)] = match self {
            Self::Purposes => &[
                ("NAME", "/name"),
                ("TENANCY", "/tenancy"),
                ("MAX-TTL", "/maxTTL"),
                ("NEEDS-ACCOUNT", "/requireAccount"),
                ("ONLY-IN", "/namespaces"),
            ],
            Self::Quotas => &[
                ("NAME", "/metadata/name"),
                ("ACCOUNT", "/spec/account"),
                ("USED", "/status/used"),
                ("HARD", "/status/hard"),
            ],
            Self::Spaces => &[
                ("NAME", "/metadata/name"),
                ("ACCOUNT", "/spec/account"),
                ("CLUSTER", "/spec/cluster/name"),
                ("STATE", "/status/state"),
            ],
            Self::Accounts => &[
                ("NAME", "/metadata/name"),
                ("SPACE-LIMIT", "/spec/space/limit"),
                ("REQUEST-LIMIT", "/spec/requestLimit"),
                ("STATE", "/status/phase"),
            ],
        };
        let cell = |item: &Value, path| {
            ui::cell_or_dash(item.pointer(path).map(berth_inspect::table::text).unwrap_or_default())
        };
        let rows = items.iter().map(|item| columns.iter().map(|(_, path)| cell(item, path)).collect());
        [columns.iter().map(|(name, _)| name.to_string()).collect()].into_iter().chain(rows).collect()
    }
}
