//! `berth publish`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use berth_client::{Action, Report};
use berth_install::StateFolder;

use crate::{
    client::ClientArgs,
    ui::{self, Output},
};

/// Publish desired state, and print each object's result
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth publish -f request.yaml
  berth publish -f request.yaml --delete
  kustomize build . | berth publish -f - --plane team-a")]
pub struct Publish {
    /// A YAML or JSON file, a folder of them, or - for stdin. Each file is one event
    #[arg(short = 'f', long = "filename", alias = "file", required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Delete the objects instead
    #[arg(long)]
    delete: bool,
    /// How long to wait for each result. The event stays queued after that
    #[arg(long, default_value = "2m", value_parser = ui::parse_duration)]
    timeout: Duration,
    /// The form of the results. JSON is one line for each event
    #[arg(short, long, default_value = "text")]
    output: Output,
    #[command(flatten)]
    client: ClientArgs,
}

/// The kind of the first object in a file that would run pods.
fn first_workload(file: &[u8]) -> Option<String> {
    // The watcher parses the file anyway. Avoid parsing it here too unless it mentions containers, which most files do
    // not.
    let manifests =
        file.windows(10).any(|word| word == b"containers").then(|| berth_model::manifest::parse(file).ok())??;
    let mut kinds = manifests.iter().map(|manifest| manifest.kind());
    kinds
        .find(|kind| ["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob", "Pod"].contains(kind))
        .map(Into::into)
}

impl Publish {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<ExitCode> {
        let mut events = Vec::new();
        for path in &self.files {
            for file in ui::manifest_files(path)? {
                events.push((ui::read_input(&file)?, file));
            }
        }
        let client = self.client.connect(state).await?.with_timeout(self.timeout);
        let action = if self.delete { Action::Delete } else { Action::Apply };
        let mut code = ExitCode::SUCCESS;
        for (bytes, file) in events {
            if let Some(workload) = first_workload(&bytes).filter(|_| !self.delete && client.plane().is_platform()) {
                ui::waiting(format!(
                    "{} has a {workload}, which goes into the platform plane and runs nowhere. To put it on clusters, use `berth bundle`",
                    file.display()
                ));
            }
            let report = client.publish(action, bytes).await?;
            self.print(&report)?;
            if !report.ok {
                ui::failed(format!("{}: {}", file.display(), report.message));
                code = ExitCode::FAILURE;
            }
        }
        Ok(code)
    }

    fn print(&self, report: &Report) -> anyhow::Result<()> {
        if self.output == Output::Json {
            return ui::data(serde_json::to_string(report)?);
        }
        report.objects.iter().try_for_each(|object| {
            let (slash, outcome) =
                (if object.namespace.is_empty() { "" } else { "/" }, if object.ok { "" } else { "refused: " });
            ui::data(ui::printable(format!(
                "{} {}{slash}{} {outcome}{}",
                object.kind, object.namespace, object.name, object.message
            )))
        })
    }
}
