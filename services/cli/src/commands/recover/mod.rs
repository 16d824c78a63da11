//! The commands that check, save and mend an installation.

mod adopt;
mod compose;
mod destroy;
mod force;
mod operator;
mod orphan;
mod strays;

use std::process::ExitCode;

#[allow(unused_imports, reason = "for `berth get orphans`")]
pub use strays::strays;

use crate::setup::Home;

#[derive(clap::Subcommand)]
pub enum Command {
    Adopt(adopt::Adopt),
    Destroy(destroy::Destroy),
    ForceDelete(force::ForceDelete),
}

impl Command {
    pub async fn run(self, home: &Home) -> anyhow::Result<ExitCode> {
        match self {
            Self::Adopt(command) => command.run(home).await,
            Self::Destroy(command) => command.run(home).await,
            Self::ForceDelete(command) => command.run(home).await,
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
