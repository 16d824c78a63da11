//! `berth diff`: prints the preview that `berth-diff` makes.

use std::path::PathBuf;

use anyhow::{Context as _, bail, ensure};
use berth_diff::{Action, DryRun, Effect, FieldChange, Preview, Proposal};
use berth_inspect::SyncWarnings;
use berth_model::{DnsLabel, manifest};
use chrono::Utc;
use serde_json::Value;

use super::args::SourceArgs;
use crate::ui::{self, Grid, Output};
use berth_install::StateFolder;

/// Show what publishing a file would do, and change nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth diff -f examples/warm-pool.yaml
  berth diff -f policies/ --delete -o json")]
pub struct Diff {
    /// A YAML or JSON file, a folder of them, or - for stdin
    #[arg(short = 'f', long = "filename", alias = "file", required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Preview their deletion instead
    #[arg(long)]
    delete: bool,
    /// The plane to publish to
    #[arg(long, default_value = "platform")]
    plane: DnsLabel,
    /// An admin's kubeconfig for that plane [default: the one in the state folder]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The form of the preview
    #[arg(short, long, default_value = "text")]
    output: Output,
    #[command(flatten)]
    source: SourceArgs,
}

impl Diff {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let mut manifests = Vec::new();
        for path in &self.files {
            for file in ui::manifest_files(path)? {
                let parsed = manifest::parse(&ui::read_input(&file)?).map_err(anyhow::Error::msg);
                manifests.extend(parsed.with_context(|| file.display().to_string())?);
            }
        }
        let (_, fleet) = self.source.open(state, None).await?;
        let mut dry_run = DryRun::new(self.plane.clone(), state.admin(&self.plane, self.kubeconfig.as_deref()).await?);
        for plane in [&DnsLabel::platform(), &self.plane] {
            if let Some(cause) = fleet.outage(plane) {
                bail!("plane {plane} is not synced, so nothing can be predicted: {cause}");
            }
        }
        SyncWarnings::default().report(&fleet, None);
        let mut proposals = Vec::new();
        for manifest in manifests {
            proposals.push(dry_run.propose(manifest, self.delete).await?);
        }
        let preview = Preview::simulate(&fleet, proposals, Utc::now())?;
        ui::data(match self.output {
            Output::Json => format!("{:#}", serde_json::to_value(&preview)?),
            Output::Text => text(&preview),
        })?;
        let refused = preview.refused();
        ensure!(refused == 0, "{refused} of {} objects would be refused", preview.changes.len());
        Ok(())
    }
}

fn text(Preview { changes, effects, notes }: &Preview) -> String {
    let mut text = String::new();
    for proposal in changes {
        let (sign, outcome) = match proposal.action {
            Action::Create => ('+', ""),
            Action::Change => ('~', ""),
            Action::Delete => ('-', ""),
            Action::Unchanged => ('=', " stays as it is"),
            Action::Refused => ('✗', " would be refused: "),
        };
        let Proposal { kind, namespace, name, message, .. } = proposal;
        let slash = if namespace.is_empty() { "" } else { "/" };
        text += &(ui::cell(format!("{sign} {kind} {namespace}{slash}{name}{outcome}{message}")) + "\n");
        text.extend(proposal.fields.iter().map(|field| format!("    {}\n", ui::cell(field_line(field)))));
    }
    if effects.is_empty() {
        text += "\nNothing would be created, placed, granted, denied, revoked or destroyed.\n";
    }
    for same_cluster in effects.chunk_by(|a, b| a.cluster == b.cluster) {
        text += &same_cluster[0]
            .cluster
            .as_ref()
            .map_or("\nNo cluster\n".into(), |cluster| format!("\nCluster {cluster}\n"));
        let row =
            |effect: &Effect| vec![format!("  {:9}", effect.verb), ui::cell(&effect.title), ui::cell(&effect.detail)];
        text += &Grid::default().lines(same_cluster.iter().map(row).collect());
    }
    text.extend(notes.iter().map(|note| format!("\nNote: {}", ui::cell(note))));
    text
}

fn field_line(FieldChange { path, old, new }: &FieldChange) -> String {
    let show = |value: &Value| ui::cut(&value.to_string(), 160);
    match (old, new) {
        (Value::Null, _) => format!("+ {path}: {}", show(new)),
        (_, Value::Null) => format!("- {path}: {}", show(old)),
        _ => format!("~ {path}: {} → {}", show(old), show(new)),
    }
}
