//! `berth doctor` and `berth logs`.

use std::{
    collections::BTreeMap,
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

use crate::{
    client::RequestArgs,
    ui::{self, Output},
};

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

/// Print the logs of the services and the bus, of one process, or of your own cluster
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth logs --tail 20\n  berth logs provider -f\n  berth logs platform-apiserver\n  berth logs --request mine apiserver"
)]
pub struct Logs {
    /// A name or a role that `berth status` lists or, under Compose, a service
    name: Option<String>,
    /// Keep printing new lines
    #[arg(short, long)]
    follow: bool,
    /// Start with the last N lines of each; -1 for all
    #[arg(long, value_name = "N", default_value = "-1", allow_negative_numbers = true)]
    tail: i64,
    /// Print the last logs of this request's cluster. A name then picks one of its programs
    #[arg(long, value_name = "NAME", conflicts_with = "follow")]
    request: Option<String>,
    #[command(flatten)]
    client: RequestArgs,
}

impl Logs {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let tail = usize::try_from(self.tail).ok();
        if let Some(request) = &self.request {
            return print_cluster_logs(self.client.connect(state).await?.cluster_logs(request).await?, self.name, tail);
        }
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

fn print_cluster_logs(
    mut logs: BTreeMap<String, Vec<u8>>,
    wanted: Option<String>,
    tail: Option<usize>,
) -> anyhow::Result<()> {
    let all = logs.keys().cloned().collect::<Vec<_>>().join(", ");
    logs.retain(|name, _| wanted.as_ref().is_none_or(|wanted| name.starts_with(wanted)));
    anyhow::ensure!(!logs.is_empty(), "there is no log of {}, only of {all}", wanted.unwrap_or_default());
    for (name, log) in logs {
        let log = String::from_utf8_lossy(&log);
        let lines = log.lines().skip(tail.map_or(0, |tail| log.lines().count().saturating_sub(tail)));
        ui::stream(
            lines.map(|line| format!("{name} | {}\n", ui::printable(line.replace('\t', "    ")))).collect::<String>(),
        )?;
    }
    Ok(())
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
