//! The commands that read, explain, preview and change many objects at once.

mod args;
mod bulk;
mod dashboard;
mod diff;
mod events;
mod explain;
mod get;
mod own;
mod tree;

use berth_inspect::bulk::Field;
use berth_install::StateFolder;

#[derive(clap::Subcommand)]
pub enum Command {
    Get(get::Get),
    Events(events::Events),
    Tree(tree::Tree),
    Explain(explain::Explain),
    Diff(diff::Diff),
    /// Set or remove labels on many objects, after a preview
    #[command(after_help = "Examples:
  berth label clusters -l region=eu stage=prod
  berth label clusterrequest/mine team-")]
    Label(bulk::EditMetadata),
    /// Set or remove annotations on many objects, after a preview
    #[command(after_help = "Example:\n  berth annotate clusterrequests -l team=ci berth.dev/ttl=1h --overwrite --yes")]
    Annotate(bulk::EditMetadata),
    Delete(bulk::Delete),
    Dashboard(dashboard::Dashboard),
}

impl Command {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        match self {
            Self::Get(command) => command.run(state).await,
            Self::Events(command) => command.run(state).await,
            Self::Tree(command) => command.run(state).await,
            Self::Explain(command) => command.run(state).await,
            Self::Diff(command) => command.run(state).await,
            Self::Label(command) => command.run(state, Field::Labels).await,
            Self::Annotate(command) => command.run(state, Field::Annotations).await,
            Self::Delete(command) => command.run(state).await,
            Self::Dashboard(command) => command.run(state).await,
        }
    }
}
