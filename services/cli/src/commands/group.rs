//! `berth group add` and `berth group remove`.

use anyhow::ensure;
use berth_bus::Role;
use berth_host::files;
use berth_model::DnsLabel;

use crate::ui;
use berth_install::{Home, compose, processes};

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
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let (_lock, mut settings) = home.open()?;
        match self {
            Self::Add { name } => {
                settings.groups.insert(name.clone());
                processes::reconfigure_bus(home, &mut settings).await?;
                ui::done(format!(
                    "start its workers with `berth provider --group {name}`; on another host, add --bus and this file:"
                ));
                let context = home.role_folder(&Role::Provider(name)).join("bus.json");
                ui::data(compose::path_on_host(home, &context).to_string_lossy())
            }
            Self::Remove { name } => {
                ensure!(
                    &*name != "default",
                    "the group default is the installation's own. `berth scale provider=0` stops its workers"
                );
                ensure!(settings.groups.remove(&name), "there is no group named {name}");
                processes::reconfigure_bus(home, &mut settings).await?;
                ui::done(format!("removed the group {name}"));
                files::remove(&home.role_folder(&Role::Provider(name)))
            }
        }
    }
}
