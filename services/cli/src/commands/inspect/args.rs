//! The flags that these commands share.

use std::path::PathBuf;

use berth_inspect::{Fleet, Source, select::Scope};
use berth_install::StateFolder;
use berth_model::{DnsLabel, Kind};

#[derive(clap::Args)]
pub struct SourceArgs {
    /// A bus context. It must be the admin's, except for `get` and `explain` [default: bus.json in the state folder]
    #[arg(long, env = "BERTH_BUS", value_name = "FILE")]
    pub bus: Option<PathBuf>,
}

impl SourceArgs {
    /// Reads the fleet's objects of these kinds, or of all kinds if `kinds` is `None`.
    pub async fn open(&self, state: &StateFolder, kinds: Option<Vec<Kind>>) -> anyhow::Result<(Source, Fleet)> {
        Source::open(state, self.bus.as_deref(), kinds).await
    }
}

#[derive(clap::Args)]
pub struct ScopeArgs {
    /// Only this namespace [default: all]
    #[arg(short, long)]
    pub namespace: Option<DnsLabel>,
    /// Every namespace, as without --namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only this plane [default: all]
    #[arg(long)]
    pub plane: Option<DnsLabel>,
    #[command(flatten)]
    pub source: SourceArgs,
}

impl ScopeArgs {
    pub fn to_scope(&self) -> Scope {
        Scope { namespace: self.namespace.clone(), plane: self.plane.clone() }
    }
}
