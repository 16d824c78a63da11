//! `berth doctor`.

mod host;
mod serving;

use serde::Serialize;

use crate::ui::{self, Output};
use berth_install::{Home, compose::Project};

/// Check programs, versions, ports, credentials and streams, and say how to mend each fault
///
/// It changes nothing, and fails if it finds a fault.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth doctor\n  berth doctor -o json")]
pub struct Doctor {
    /// The form of the findings
    #[arg(short, long, default_value = "text")]
    output: Output,
}

#[derive(Serialize)]
struct Finding {
    check: String,
    ok: bool,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

#[derive(Serialize)]
struct Findings {
    checks: Vec<Finding>,
    /// What starts whatever is down and renews whatever is due.
    #[serde(skip)]
    start: &'static str,
}

impl Findings {
    /// Returns whether the check has passed.
    fn note(&mut self, check: impl Into<String>, result: anyhow::Result<String>, remedy: &str) -> bool {
        let (ok, message) = (result.is_ok(), result.unwrap_or_else(|error| format!("{error:#}")));
        self.checks.push(Finding { check: check.into(), ok, message, remedy: (!ok).then(|| remedy.into()) });
        ok
    }
}

impl Doctor {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let mut findings = Findings { checks: vec![], start: "Run `berth up`" };
        match home.read_settings() {
            Ok(Some(settings)) => {
                host::programs(&mut findings, Some(&settings));
                host::processes(&mut findings, home, &settings).await;
                host::credentials(&mut findings, home, Some(&settings));
                serving::check(&mut findings, home, Some(&settings)).await;
            }
            Ok(None) if Project::is_exported_to(home) => {
                findings.start = "Run `docker compose up --wait`";
                let containers = async { Project::of(home).await?.unwrap_or_default().check().await };
                findings.note("containers", containers.await, findings.start);
                host::credentials(&mut findings, home, None);
                serving::check(&mut findings, home, None).await;
            }
            Ok(None) => {
                host::programs(&mut findings, None);
                let error = anyhow::anyhow!("{} holds none", home.folder.display());
                findings.note("installation", Err(error), "Run `berth up`, or set BERTH_DIR");
            }
            Err(error) => _ = findings.note("settings", Err(error), "Move the file away, and run `berth restore`"),
        }

        let line = |Finding { check, ok, message, remedy }: &Finding| {
            let remedy = remedy.as_ref().map(|remedy| format!("\n    {remedy}")).unwrap_or_default();
            format!("{} {check}: {}{remedy}", if *ok { '✔' } else { '✗' }, message.replace('\n', " "))
        };
        ui::data(match self.output {
            Output::Json => serde_json::to_string_pretty(&findings)?,
            Output::Text => ui::printable(findings.checks.iter().map(line).collect::<Vec<_>>().join("\n")),
        })?;
        let failed = findings.checks.iter().filter(|finding| !finding.ok).count();
        anyhow::ensure!(failed == 0, "{failed} of {} checks have failed", findings.checks.len());
        Ok(())
    }
}
