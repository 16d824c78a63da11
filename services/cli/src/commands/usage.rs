//! `berth usage`.

use std::path::PathBuf;

use berth_install::StateFolder;
use berth_model::{Time, history};
use serde::Serialize;

use super::audit::read_history;
use crate::ui;

/// Report cluster-hours by account, user and purpose
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth usage --since 30d\n  berth usage --since 2026-01-01 --until 2026-02-01 -o csv > january.csv"
)]
pub struct Usage {
    /// From this long ago, or from a date or time
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = ui::parse_time)]
    since: Time,
    /// Up to this long ago, or up to a date or time [default: now]
    #[arg(long, value_name = "TIME", value_parser = ui::parse_time)]
    until: Option<Time>,
    /// The form of the report
    #[arg(short, long, default_value = "text")]
    output: Format,
    /// The admin's bus context [default: bus.json in the state folder]
    #[arg(long, env = "BERTH_BUS", value_name = "FILE")]
    bus: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

/// Guards against CSV injection. A spreadsheet evaluates a cell that starts like a formula, unless an apostrophe is put
/// before it.
fn escape_formula(cell: String) -> String {
    if cell.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']) {
        format!("'{cell}")
    } else {
        cell
    }
}

impl Usage {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let now = chrono::Utc::now();
        let until = self.until.map_or(now, |until| until.min(now));
        anyhow::ensure!(self.since < until, "--since must be before --until, and in the past");
        let usage = history::usage(&read_history(state, self.bus, self.since).await?, self.since, until);
        let rows = usage.iter().map(|row| {
            [
                row.account.clone(),
                row.user.clone(),
                row.purpose.clone(),
                row.requests.to_string(),
                format!("{:.4}", row.cluster_hours),
            ]
        });
        match self.output {
            Format::Json => ui::json(Report { since: self.since, until, items: &usage }),
            Format::Text => {
                let header = ["ACCOUNT", "USER", "PURPOSE", "REQUESTS", "CLUSTER-HOURS"].map(String::from);
                ui::data(ui::table(
                    &[header].into_iter().chain(rows.map(|row| row.map(ui::cell_or_dash))).collect::<Vec<_>>(),
                ))
            }
            Format::Csv => {
                let mut writer = csv::Writer::from_writer(Vec::new());
                writer.write_record(["account", "user", "purpose", "requests", "clusterHours"])?;
                rows.into_iter().try_for_each(|row| writer.write_record(row.map(escape_formula)))?;
                ui::data(String::from_utf8(writer.into_inner()?)?)
            }
        }
    }
}

/// What `--output json` prints.
#[derive(Serialize)]
struct Report<'a> {
    since: Time,
    until: Time,
    items: &'a [history::Usage],
}
