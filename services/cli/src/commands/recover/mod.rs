//! The commands that check, save and mend an installation.

mod adopt;
mod backup;
mod confirm;
mod destroy;
mod doctor;
mod force;
mod logs;
mod operator;
mod orphan;
mod restore;
mod rewind;
mod saved;
mod strays;

pub use strays::strays;

use berth_install::Home;

#[derive(clap::Subcommand)]
pub enum Command {
    Doctor(doctor::Doctor),
    Logs(logs::Logs),
    Backup(backup::Backup),
    Restore(restore::Restore),
    Confirm(confirm::Confirm),
    Adopt(adopt::Adopt),
    Destroy(destroy::Destroy),
    ForceDelete(force::ForceDelete),
}

impl Command {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        match self {
            Self::Doctor(command) => command.run(home).await,
            Self::Logs(command) => command.run(home).await,
            Self::Backup(command) => command.run(home).await,
            Self::Restore(command) => command.run(home).await,
            Self::Confirm(command) => command.run(home).await,
            Self::Adopt(command) => command.run(home).await,
            Self::Destroy(command) => command.run(home).await,
            Self::ForceDelete(command) => command.run(home).await,
        }
    }
}
