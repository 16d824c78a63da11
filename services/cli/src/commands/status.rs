//! `berth status`.

use berth_install::{
    StateFolder,
    operations::{self, ProcessStatus},
};
use serde::Serialize;

use crate::ui::{self, Output};

/// List the processes of `berth up`
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth status\n  berth status -o json")]
pub struct Status {
    /// The form of the list. JSON has the running processes under "processes", and the others under "stopped"
    #[arg(short, long, default_value = "text")]
    output: Output,
}

/// The output of `-o json`.
#[derive(Serialize)]
struct Report {
    processes: Vec<ProcessStatus>,
    stopped: Vec<ProcessStatus>,
}

impl Status {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let all = match operations::status(state)? {
            operations::Status::Host(all) => all,
            operations::Status::Compose => {
                ui::waiting("Compose runs this installation. See `docker compose ps`, or `berth doctor`");
                vec![]
            }
            operations::Status::Absent => {
                ui::waiting(format!("{} holds no installation of `berth up`", state.path.display()));
                vec![]
            }
        };
        if self.output == Output::Json {
            let (processes, stopped) = all.into_iter().partition(|process| process.pid.is_some());
            return ui::data(format!("{:#}", serde_json::to_value(Report { processes, stopped })?));
        }
        let mut rows = vec![["NAME", "ROLE", "PLANE", "PID", "STATE"].map(String::from)];
        for process in all {
            let state = describe_state(&process).await;
            let pid = process.pid.map_or("-".into(), |pid| pid.to_string());
            rows.push([process.name, process.role.into(), process.plane.as_deref().unwrap_or("-").into(), pid, state]);
        }
        ui::data(ui::table(&rows))
    }
}

async fn describe_state(process: &ProcessStatus) -> String {
    if process.pid.is_none() {
        return "stopped".into();
    }
    match process.readiness().await {
        None => "running".into(),
        Some(Ok(())) => "ready".into(),
        Some(Err(error)) => ui::printable(format!("not ready: {error}")),
    }
}
