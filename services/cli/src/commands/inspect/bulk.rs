//! `berth label`, `berth annotate` and `berth delete`: a preview, a confirmation, and then exactly those objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Context as _, bail, ensure};
use berth_kube::{Api, Error};
use berth_model::{Any, DnsLabel, Kind, Selector};
use futures::StreamExt;
use serde_json::{Value, json};

use super::{
    fleet::{Fleet, kind_name, title},
    select::{self, Scope, Sort},
    source::Caveats,
};
use crate::ui::{self, Grid};
use berth_install::Home;

const IN_FLIGHT: usize = 16;

#[derive(clap::Args)]
struct Choice {
    /// Only objects with these labels, such as a=b,c!=d,e in (f,g)
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Every object of these kinds
    #[arg(long, conflicts_with = "selector")]
    all: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Show the preview, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// An admin's kubeconfig for --plane [default: each plane's in the state folder]
    #[arg(long, value_name = "FILE", requires = "plane")]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Args)]
pub struct Mark {
    /// KIND[,KIND…] [NAME…] or KIND/NAME…, then KEY=VALUE to set and KEY- to remove
    #[arg(required = true, value_name = "KIND KEY=VALUE")]
    words: Vec<String>,
    /// Replace values that differ
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    choice: Choice,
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
    choice: Choice,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Labels,
    Annotations,
}

/// What to do to one object: a merge patch, or else its deletion.
struct Step<'a> {
    object: &'a Any,
    patch: Option<Value>,
    preview: String,
}

impl Mark {
    pub async fn run(self, home: &Home, field: Field) -> anyhow::Result<()> {
        let (changes, words): (Vec<String>, Vec<String>) =
            self.words.iter().cloned().partition(|word| word.contains('=') || word.ends_with('-'));
        ensure!(!changes.is_empty(), "say what to change: KEY=VALUE sets a key, and KEY- removes it");
        let mut wanted = BTreeMap::new();
        for change in &changes {
            let (key, value) =
                change.split_once('=').map_or((&change[..change.len() - 1], None), |(k, v)| (k, Some(v)));
            let checked = match field {
                Field::Labels => Selector::check_label(key, value.unwrap_or_default()),
                Field::Annotations => Selector::check_label(&key.to_ascii_lowercase(), ""),
            };
            checked.map_err(anyhow::Error::msg)?;
            ensure!(wanted.insert(key, value).is_none(), "{key} is given twice");
        }
        let (fleet, keys) = self.choice.read(home, &words).await?;
        let mut steps = Vec::new();
        for object in keys.iter().filter_map(|key| fleet.graph.get(key)) {
            let (name, old) = match field {
                Field::Labels => ("labels", &object.meta().labels),
                Field::Annotations => ("annotations", &object.meta().annotations),
            };
            let (mut patch, mut preview) = (json!({"uid": object.meta().uid}), Vec::new());
            for (&key, &new) in &wanted {
                preview.push(match (old.get(key).map(String::as_str), new) {
                    (old, new) if old == new => continue,
                    (Some(old), Some(_)) if !self.overwrite => {
                        bail!("{} already has {key}={old}. Pass --overwrite to replace it", title(object.key()))
                    }
                    (Some(old), Some(new)) => format!("{key}: {old} → {new}"),
                    (_, Some(new)) => format!("+{key}={new}"),
                    (_, None) => format!("-{key}"),
                });
                patch[name][key] = json!(new);
            }
            if !preview.is_empty() {
                steps.push(Step { object, patch: Some(json!({"metadata": patch})), preview: preview.join(", ") });
            }
        }
        self.choice.carry_out(home, steps, ["change", "changed"]).await
    }
}

impl Delete {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let (fleet, keys) = self.choice.read(home, &self.words).await?;
        let objects = keys.iter().filter_map(|key| fleet.graph.get(key)).filter(|object| !object.meta().is_deleting());
        let mut steps = Vec::new();
        for object in objects {
            let preview = match object {
                Any::ClusterRequest(request) => {
                    request.committed().map(|cluster| format!("delete; gives up {cluster}"))
                }
                Any::Cluster(cluster) => Some(cluster.tenants().count())
                    .filter(|tenants| *tenants > 0)
                    .map(|tenants| format!("delete, once its requests ({tenants}) are gone")),
                Any::Namespace(_) => Some("delete, with all that is in it".into()),
                _ => None,
            };
            steps.push(Step { object, patch: None, preview: preview.unwrap_or("delete".into()) });
        }
        self.choice.carry_out(home, steps, ["delete", "deleted"]).await
    }
}

impl Choice {
    async fn read(&self, home: &Home, words: &[String]) -> anyhow::Result<(Fleet, BTreeSet<berth_model::Key>)> {
        let wanted = select::parse(words)?;
        for wanted in &wanted {
            match wanted.sort {
                Sort::Of(Kind::Plane | Kind::Worker) => {
                    bail!("no plane stores planes or workers, so none can be changed")
                }
                Sort::Orphans => bail!("orphans are dealt with one by one: see `berth adopt` and `berth destroy`"),
                _ => {}
            }
            // An empty selector, as from a variable that is not set, must not mean everything.
            let has_selector = self.selector.as_ref().is_some_and(|selector| *selector != Selector::default());
            ensure!(wanted.name.is_some() || has_selector || self.all, "give names, a selector with -l, or --all");
        }
        let (_, fleet) = self.scope.source.open(home, select::kinds_for(&wanted)).await?;
        self.scope.check(&fleet)?;
        wanted.iter().try_for_each(|wanted| self.scope.check_narrows(wanted))?;
        Caveats::default().say(&fleet, self.scope.plane.as_ref());
        let mut keys = BTreeSet::new();
        for wanted in &wanted {
            if wanted.name.is_some() {
                self.scope.find_one(&fleet, wanted)?;
            }
            keys.extend(self.scope.find(&fleet, wanted, self.selector.as_ref()));
        }
        if let Some(key) = keys.iter().find(|key| !fleet.graph.is_synced(key.plane())) {
            bail!(
                "plane {} is not synced, so the preview could be wrong. Wait, or choose another with --plane",
                key.plane()
            );
        }
        Ok((fleet, keys))
    }

    async fn carry_out(&self, home: &Home, steps: Vec<Step<'_>>, [verb, done]: [&str; 2]) -> anyhow::Result<()> {
        if steps.is_empty() {
            ui::done(format!("there is nothing to {verb}"));
            return Ok(());
        }
        let rows = steps.iter().map(|Step { object, preview, .. }| {
            let key = object.key();
            [key.plane(), kind_name(key.kind()), key.namespace(), key.name(), preview].map(ui::cell).into()
        });
        let header = ["PLANE", "KIND", "NAMESPACE", "NAME", "CHANGE"].map(String::from).into();
        ui::data(Grid::default().lines([header].into_iter().chain(rows).collect()))?;
        let count = format!("{} {}", steps.len(), if steps.len() == 1 { "object" } else { "objects" });
        if self.dry_run {
            ui::done(format!("{count} would be {done}"));
            return Ok(());
        }
        let mut planes = BTreeMap::<&DnsLabel, Api>::new();
        for plane in steps.iter().map(|step| step.object.key().plane()).collect::<BTreeSet<_>>() {
            let api = home.admin(plane, self.kubeconfig.as_deref()).await;
            planes.insert(plane, api.context("nothing was changed")?);
        }
        if !self.yes {
            confirm(&format!("{verb} {count}?"))?;
        }
        let results =
            futures::stream::iter(&steps).map(async |step| (step, step.take(&planes[step.object.key().plane()]).await));
        let (mut results, mut failures) = (results.buffer_unordered(IN_FLIGHT), 0);
        while let Some((step, result)) = results.next().await {
            if let Err(error) = result {
                ui::failed(format!("{}: {error}", title(step.object.key())));
                failures += 1;
            }
        }
        ensure!(failures == 0, "{failures} of {count} could not be {done}");
        ui::done(format!("{done} {count}"));
        Ok(())
    }
}

impl Step<'_> {
    /// The uid keeps it from a later object of the same name.
    async fn take(&self, api: &Api) -> Result<(), String> {
        let (path, uid) = (self.object.key().into(), &self.object.meta().uid);
        let result: Result<(), Error> = match &self.patch {
            Some(patch) => api.merge(&path, patch).await.map(drop),
            None => api.delete(&path, json!({"uid": uid})).await.map(drop),
        };
        let Err(error) = result else { return Ok(()) };
        Err(match api.get(&path).await {
            Ok(Some(live)) if live["metadata"]["uid"] != **uid => {
                "it was replaced after the preview, and is left alone".into()
            }
            _ => error.to_string(),
        })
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
