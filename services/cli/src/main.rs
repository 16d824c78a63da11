//! The `berth` program: every service, and the command line.

mod client;
mod commands;
mod exec_plugin;
mod merge;
mod ui;

use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    commands::Cli::from_arguments().run().await.unwrap_or_else(|error| {
        ui::failed(format!("{error:#}"));
        ExitCode::FAILURE
    })
}
