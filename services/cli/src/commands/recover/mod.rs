//! The commands that check, save and mend an installation.

use std::process::ExitCode;

use crate::setup::Home;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub async fn run(self, _home: &Home) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
