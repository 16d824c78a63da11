//! `berth label`, `berth annotate` and `berth delete`: each shows a preview, asks for confirmation, and then changes
//! exactly the objects in the preview.

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Context as _, ensure};
use berth_inspect::{
    SyncWarnings,
    bulk::{self, Batch, Edit, Field, Step},
    names::kind_name,
    select::{ResourceArg, Selection},
};
use berth_install::StateFolder;
use berth_model::{Any, Selector};

use super::args::ScopeArgs;
use crate::ui::{self, Grid};

#[derive(clap::Args)]
struct BulkArgs {
    /// Only objects with these labels, such as a=b,c!=d,e in (f,g)
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Every object of these kinds
    #[arg(long, conflicts_with = "selector")]
    all: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    /// Show the preview, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// An admin's kubeconfig for --plane [default: each plane's in the state folder]
    #[arg(long, value_name = "FILE", requires = "plane")]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    scope: ScopeArgs,
}

#[derive(clap::Args)]
pub struct EditMetadata {
    /// KIND[,KIND…] [NAME…] or KIND/NAME…, then KEY=VALUE to set and KEY- to remove
    #[arg(required = true, value_name = "KIND KEY=VALUE")]
    words: Vec<String>,
    /// Replace values that differ
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    bulk: BulkArgs,
}

/// Delete many objects in any planes, after a preview
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth delete clusterrequests,accessrequests -l team=ci --dry-run
  berth delete clusterrequest/mine --yes")]
pub struct Delete {
    /// KIND[,KIND…] [NAME…], or KIND/NAME…
    #[arg(required = true, value_name = "KIND")]
    words: Vec<String>,
    #[command(flatten)]
    bulk: BulkArgs,
}

impl EditMetadata {
    pub async fn run(self, state: &StateFolder, field: Field) -> anyhow::Result<()> {
        let (edit, words) = Edit::parse(field, &self.words)?;
        let steps = self.bulk.plan(state, &words, |objects| edit.steps(objects, self.overwrite)).await?;
        self.bulk.confirm_and_run(state, steps, ["change", "changed"]).await
    }
}

impl Delete {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let steps = self.bulk.plan(state, &self.words, |objects| Ok(bulk::deletions(objects))).await?;
        self.bulk.confirm_and_run(state, steps, ["delete", "deleted"]).await
    }
}

impl BulkArgs {
    /// Finds the objects that the command line selects, and passes them to `steps`, which returns the changes to make.
    async fn plan(
        &self,
        state: &StateFolder,
        words: &[String],
        steps: impl FnOnce(&[&Any]) -> anyhow::Result<Vec<Step>>,
    ) -> anyhow::Result<Vec<Step>> {
        let args = ResourceArg::parse_all(words)?;
        let selection = Selection { args, scope: self.scope.to_scope(), selector: self.selector.clone() };
        bulk::check(&selection, self.all)?;
        let (_, fleet) = self.scope.source.open(state, selection.kinds_to_read()).await?;
        selection.scope.check(&fleet)?;
        SyncWarnings::default().report(&fleet, self.scope.plane.as_ref());
        steps(&bulk::objects(&fleet, &selection)?)
    }

    async fn confirm_and_run(
        &self,
        state: &StateFolder,
        steps: Vec<Step>,
        [verb, done]: [&str; 2],
    ) -> anyhow::Result<()> {
        if steps.is_empty() {
            ui::done(format!("there is nothing to {verb}"));
            return Ok(());
        }
        let rows = steps.iter().map(|Step { key, preview, .. }| {
            [key.plane(), kind_name(key.kind()), key.namespace(), key.name(), preview].map(ui::cell).into()
        });
        let header = ["PLANE", "KIND", "NAMESPACE", "NAME", "CHANGE"].map(String::from).into();
        ui::data(Grid::default().lines([header].into_iter().chain(rows).collect()))?;
        let count = format!("{} {}", steps.len(), if steps.len() == 1 { "object" } else { "objects" });
        if self.dry_run {
            ui::done(format!("{count} would be {done}"));
            return Ok(());
        }
        let batch = Batch::connect(state, self.kubeconfig.as_deref(), steps).await?;
        if !self.yes {
            confirm(&format!("{verb} {count}?"))?;
        }
        let failures = batch.run().await;
        ensure!(failures == 0, "{failures} of {count} could not be {done}");
        ui::done(format!("{done} {count}"));
        Ok(())
    }
}

fn confirm(question: &str) -> anyhow::Result<()> {
    let (stdin, mut answer) = (std::io::stdin(), String::new());
    let _ = write!(std::io::stderr(), "{question} [y/N] ");
    stdin.read_line(&mut answer).context("cannot read the answer")?;
    if !stdin.is_terminal() {
        let _ = writeln!(std::io::stderr());
    }
    ensure!(
        ["y", "yes"].contains(&&*answer.trim().to_ascii_lowercase()),
        "nothing was changed. Answer y, or pass --yes"
    );
    Ok(())
}
