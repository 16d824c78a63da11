//! `berth user add` and `berth user remove`.

use std::path::PathBuf;

use berth_install::{StateFolder, operations};
use berth_model::DnsLabel;

use crate::ui;

/// Add or remove a team
#[derive(clap::Subcommand)]
pub enum UserCommand {
    /// Give a team a namespace, a kubeconfig and a bus context. Either file is enough to request clusters
    #[command(after_help = "Example:
  berth user add payments --namespace payments
  berth request mine --purpose shared --bus .berth/users/payments/bus.json")]
    Add {
        /// The team's name
        name: DnsLabel,
        /// The namespace for its requests [default: its name]
        #[arg(short, long)]
        namespace: Option<DnsLabel>,
        /// The plane for its requests
        #[arg(long, default_value = "platform")]
        plane: DnsLabel,
        /// An admin's kubeconfig, for a plane that Berth does not run
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,
    },
    /// Revoke a team's kubeconfig and bus context. Its namespace, requests and clusters stay
    #[command(after_help = "Example:\n  berth user remove payments")]
    Remove {
        /// The team's name
        name: DnsLabel,
        /// An admin's kubeconfig, for a plane that Berth does not run
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,
    },
}

impl UserCommand {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        match self {
            Self::Add { name, namespace, plane, kubeconfig } => {
                let namespace = namespace.unwrap_or_else(|| name.clone());
                let files = operations::add_team(state, &name, &plane, &namespace, kubeconfig.as_deref()).await?;
                ui::done(format!("{name} can request clusters in the namespace {namespace}. Hand over either file:"));
                ui::data(format!("{}\n{}", files.kubeconfig.display(), files.bus_context.display()))
            }
            Self::Remove { name, kubeconfig } => {
                let namespace = operations::remove_team(state, &name, kubeconfig.as_deref()).await?;
                ui::done(format!(
                    "removed {name}. Access that it was granted to clusters lasts until its requests in the namespace {namespace} are deleted"
                ));
                Ok(())
            }
        }
    }
}
