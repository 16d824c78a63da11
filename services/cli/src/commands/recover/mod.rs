//! The commands that diagnose, back up and repair an installation. `berth_recover` does their work.

mod backup;
mod diagnose;
mod repair;

use berth_install::StateFolder;

#[derive(clap::Subcommand)]
pub enum Command {
    Doctor(diagnose::Doctor),
    Logs(diagnose::Logs),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Confirm(repair::Confirm),
    Adopt(repair::Adopt),
    Destroy(repair::Destroy),
    ForceDelete(repair::ForceDelete),
}

impl Command {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        match self {
            Self::Doctor(command) => command.run(state).await,
            Self::Logs(command) => command.run(state).await,
            Self::Backup(command) => command.run(state).await,
            Self::Restore(command) => command.run(state).await,
            Self::Confirm(command) => command.run(state).await,
            Self::Adopt(command) => command.run(state).await,
            Self::Destroy(command) => command.run(state).await,
            Self::ForceDelete(command) => command.run(state).await,
        }
    }
}
