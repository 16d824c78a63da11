//! `berth group add` and `berth group remove`.

use berth_install::{StateFolder, operations};
use berth_model::DnsLabel;

use crate::ui;

/// Add or remove a group of provider workers
#[derive(clap::Subcommand)]
pub enum Group {
    /// Make the bus context for a group's workers, and print its path
    #[command(after_help = "Example:\n  berth group add edge\n  berth provider --group edge")]
    Add {
        /// The name that its ProviderConfigs give as spec.provider
        name: DnsLabel,
    },
    /// Revoke a group's bus context. Its clusters stay
    #[command(after_help = "Example:\n  berth group remove edge")]
    Remove {
        /// The group's name
        name: DnsLabel,
    },
}

impl Group {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        match self {
            Self::Add { name } => {
                let context = operations::add_group(state, &name).await?;
                ui::done(format!(
                    "start its workers with `berth provider --group {name}`; on another host, add --bus and this file:"
                ));
                ui::data(context.to_string_lossy())
            }
            Self::Remove { name } => {
                operations::remove_group(state, &name).await?;
                ui::done(format!("removed the group {name}"));
                Ok(())
            }
        }
    }
}
