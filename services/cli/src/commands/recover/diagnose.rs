//! `berth doctor` and `berth logs`.

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    time::Duration,
};

use anyhow::Context as _;
use berth_install::{StateFolder, compose::Project};
use berth_recover::{
    doctor::{self, Finding},
    logs::LogReader,
};

use crate::ui::{self, Output};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

/// Check programs, versions, ports, credentials and streams, and say how to fix each problem
///
/// It changes nothing, and fails if it finds a problem.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth doctor\n  berth doctor -o json")]
pub struct Doctor {
    /// The form of the findings
    #[arg(short, long, default_value = "text")]
    output: Output,
}

impl Doctor {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let report = doctor::run(state).await;
        let line = |Finding { check, ok, message, remedy }: &Finding| {
            let remedy = remedy.as_ref().map(|remedy| format!("\n    {remedy}")).unwrap_or_default();
            format!("{} {check}: {}{remedy}", if *ok { '✔' } else { '✗' }, message.replace('\n', " "))
        };
        ui::data(match self.output {
            Output::Json => serde_json::to_string_pretty(&report)?,
            Output::Text => ui::printable(report.checks.iter().map(line).collect::<Vec<_>>().join("\n")),
        })?;
        let failed = report.checks.iter().filter(|finding| !finding.ok).count();
        anyhow::ensure!(failed == 0, "{failed} of {} checks have failed", report.checks.len());
        Ok(())
    }
}

/// Print the logs of the services and the bus, or of one process
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth logs --tail 20\n  berth logs provider -f\n  berth logs platform-apiserver")]
pub struct Logs {
    /// A name or a role that `berth status` lists or, under Compose, a service
    name: Option<String>,
    /// Go on printing as they grow
    #[arg(short, long)]
    follow: bool,
    /// Start with the last N lines of each; -1 for all
    #[arg(long, value_name = "N", default_value = "-1", allow_negative_numbers = true)]
    tail: i64,
}

impl Logs {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let tail = usize::try_from(self.tail).ok();
        if let Some(project) = Project::of(state).await? {
            let mut command = std::process::Command::new("docker");
            command.args(["compose", "--project-name", &project.name, "logs"]).args(self.follow.then_some("--follow"));
            command.args(tail.map(|lines| format!("--tail={lines}"))).arg("--").args(&self.name);
            return Err(command.exec()).context("cannot run docker");
        }
        match print_logs(LogReader::open(state, self.name, tail)?, self.follow).await {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot print the logs"),
            _ => Ok(()),
        }
    }
}

async fn print_logs(mut logs: LogReader, follow: bool) -> io::Result<()> {
    let (with_names, mut stdout) = (logs.count() > 1, io::BufWriter::new(io::stdout()));
    loop {
        logs.read(follow, |name, line| {
            let line = ui::printable(line.replace('\t', "    "));
            if with_names { writeln!(stdout, "{name} | {line}") } else { writeln!(stdout, "{line}") }
        })?;
        stdout.flush()?;
        if !follow {
            return Ok(());
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}
