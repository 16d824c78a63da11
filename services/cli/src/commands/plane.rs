//! `berth plane add` and `berth plane remove`.

use std::path::PathBuf;

use berth_install::{StateFolder, operations, views};
use berth_model::DnsLabel;

use crate::ui;

/// Add or remove a plane
#[derive(clap::Subcommand)]
pub enum Plane {
    /// Serve an existing API server as a plane, or upgrade Berth's kinds and roles in it
    ///
    /// The kubeconfig is used once and not kept. The watcher gets a service account with only the rights that it needs.
    #[command(
        after_help = "Examples:\n  berth plane add team-a --kubeconfig team-a-admin.kubeconfig\n  berth plane add team-b --own"
    )]
    Add {
        /// A name for the plane
        name: DnsLabel,
        /// An admin's kubeconfig for it
        #[arg(long, value_name = "FILE", required_unless_present = "own")]
        kubeconfig: Option<PathBuf>,
        /// Have Berth run a new API server for it, as `berth up --plane` does. This also works under Compose
        #[arg(long, conflicts_with_all = ["kubeconfig", "views"])]
        own: bool,
        /// For the platform plane: the address at which its API server reaches the views service. Use
        /// NAME.NAMESPACE.svc for a Service in that cluster
        #[arg(long, value_name = "HOST[:PORT]")]
        views: Option<views::Address>,
    },
    /// Stop serving a tenant plane. Its requests, their clusters and its data all stay
    #[command(after_help = "Example:\n  berth plane remove team-a --kubeconfig team-a-admin.kubeconfig")]
    Remove {
        /// The plane's name
        name: DnsLabel,
        /// An admin's kubeconfig, to also delete the watcher's service account from a plane that Berth does not run
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,
    },
}

impl Plane {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        match self {
            Self::Add { name, kubeconfig: Some(file), views, .. } => {
                operations::add_external_plane(state, &name, &file, views).await?;
                ui::done(format!("added plane {name}"));
            }
            Self::Add { name, .. } => {
                let kubeconfig = operations::add_own_plane(state, &name).await?;
                ui::done(format!("added plane {name}. Its admin's kubeconfig is:"));
                ui::data(kubeconfig.to_string_lossy())?;
            }
            Self::Remove { name, kubeconfig } => {
                operations::remove_plane(state, &name, kubeconfig.as_deref()).await?;
                ui::done(format!(
                    "removed plane {name}. Its clusters keep running, and adding it again under this name goes on from here"
                ));
            }
        }
        Ok(())
    }
}
