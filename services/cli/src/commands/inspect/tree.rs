//! `berth tree`.

use berth_inspect::{SyncWarnings, select::ResourceArg, tree};
use berth_install::StateFolder;

use super::args::ScopeArgs;
use crate::ui::{self, Output};

/// Show an object with its request, cluster, profile, worker, grants and spaces
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth tree clusterrequest/mine\n  berth tree account/payments --all -o json")]
pub struct Tree {
    /// The object
    #[arg(required = true, num_args = 1..=2, value_name = "KIND/NAME")]
    words: Vec<String>,
    /// Show more than 20 children of one kind
    #[arg(long)]
    all: bool,
    /// The form of the tree
    #[arg(short, long, default_value = "text")]
    output: Output,
    #[command(flatten)]
    scope: ScopeArgs,
}

impl Tree {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let arg = ResourceArg::parse(&self.words.join("/"))?;
        let (mut source, mut fleet) = self.scope.source.open(state, None).await?;
        source.track_heartbeats(state, &mut fleet).await;
        SyncWarnings::default().report(&fleet, None);
        let root = self.scope.to_scope().find_one(&fleet, &arg)?;
        let tree = tree::Tree::of(&fleet, &root, if self.all { usize::MAX } else { tree::MAX_CHILDREN });
        ui::data(match self.output {
            Output::Json => format!("{:#}", serde_json::to_value(tree)?),
            Output::Text => tree.to_string(),
        })
    }
}
