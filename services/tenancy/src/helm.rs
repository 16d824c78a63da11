//! Renders a chart with `helm template`. A login reaches Helm in a private file, never on its command line.

use std::{
    collections::HashMap,
    path::Path,
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context as _, anyhow, ensure};
use berth_host::{files, find_program};
use berth_model::{Failure, Key, Op, Write, kinds::*, manifest};
use berth_runtime::{Backoff, Controller};
use chrono::Utc;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, process::Command, sync::Semaphore};

use crate::{
    Tenancy,
    delivery::{self, Lag},
    instance, render,
};

const TIMEOUT: Duration = Duration::from_secs(40);
const CONCURRENCY: usize = 4;
const REPOSITORY: &str = "repository";

/// A chart to render, and the Delivery that waits for its objects.
pub struct ChartJob {
    pub(crate) instance: Arc<TemplateInstance>,
    pub(crate) template: Key,
    /// With its parameters filled in.
    pub(crate) chart: Helm,
    pub(crate) key: Key,
    pub(crate) old: Option<Arc<Delivery>>,
    pub(crate) spec: DeliverySpec,
}

pub(crate) struct Charts {
    slots: Semaphore,
    /// By instance, with the revision that failed and the cause.
    failures: Mutex<HashMap<Key, (String, String, Backoff)>>,
}

impl Default for Charts {
    fn default() -> Self {
        Self { slots: Semaphore::new(CONCURRENCY), failures: Mutex::default() }
    }
}

impl Charts {
    fn failures(&self) -> MutexGuard<'_, HashMap<Key, (String, String, Backoff)>> {
        self.failures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends the Delivery, or reports why not and says when to try again.
    pub async fn perform(&self, controller: &Controller<Tenancy>, job: Box<ChartJob>) -> Option<Duration> {
        let (key, revision) = (&job.instance.key, &job.spec.revision);
        let earlier = self.failures().remove(key).filter(|(failed, ..)| failed == revision);
        let (cause, backoff) = match earlier {
            Some((_, cause, backoff)) if backoff.remaining().is_some() => (cause, backoff),
            earlier => {
                let fault = self.deliver(controller, &job).await.err()?;
                let fresh = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));
                let mut backoff = earlier.map_or(fresh, |(.., backoff)| backoff);
                backoff.fail();
                (format!("{}: resources.helm: {fault:#}", job.template), backoff)
            }
        };
        let delay = backoff.remaining().unwrap_or_default();
        let report = instance::report(&job.instance, Err(Lag::stalled("ErrorHelm", &cause)), Utc::now());
        self.failures().retain(|key, _| controller.read(|view| view.last_seen::<TemplateInstanceSpec>(key).is_some()));
        self.failures().insert(key.clone(), (revision.clone(), cause, backoff));
        let _ = controller.write(report).await;
        Some(delay)
    }

    async fn deliver(&self, controller: &Controller<Tenancy>, job: &ChartJob) -> anyhow::Result<()> {
        let repository = &job.chart.chart.repository;
        let mut entry = json!({"name": REPOSITORY, "url": repository.repo_url});
        if repository.username.is_some() || repository.password.is_some() {
            let login =
                controller.write([Write::new(&job.template, Op::ReadSource)]).await?.secret.unwrap_or_default().0;
            ensure!(login.get("url") == Some(&repository.repo_url), "the Template has changed");
            (entry["username"], entry["password"]) = (json!(login.get("username")), json!(login.get("password")));
        }
        let (_slot, space) = (self.slots.acquire().await?, job.instance.key.namespace());
        let timed_out = |_| anyhow!("helm did not finish within {}s", TIMEOUT.as_secs());
        let printed = tokio::time::timeout(TIMEOUT, template(&job.chart, entry, space)).await.map_err(timed_out)??;
        let documents = manifest::documents(&printed).map_err(|fault| anyhow!("the chart's output: {fault}"))?;
        let own = job.spec.objects.iter().map(|object| ("resources.manifests".into(), json!(object)));
        let charts = documents.into_iter().enumerate().map(|(index, object)| (format!("object {}", index + 1), object));
        let objects =
            render::confine(own.chain(charts), space, job.spec.reach != Reach::Member).map_err(anyhow::Error::msg)?;
        let spec = DeliverySpec { objects: serde_json::from_value(json!(objects))?, ..job.spec.clone() };
        // The instance may have been deleted while Helm ran.
        let writes = [job.instance.confirm()].into_iter().chain(delivery::write(&job.key, job.old.as_deref(), &spec));
        match controller.write(writes).await {
            Ok(_) | Err(Failure::Conflict) => Ok(()),
            Err(failure) => Err(failure).context("cannot store the chart's objects"),
        }
    }
}

/// What `helm template` prints on stdout. Its warnings go to stderr, and are never read as objects.
async fn template(helm: &Helm, repository: Value, namespace: &str) -> anyhow::Result<Vec<u8>> {
    let scratch = tempfile::tempdir().context("cannot make a folder for helm")?;
    let (folder, Repository { name, version, .. }) = (scratch.path(), &helm.chart.repository);
    files::write(&folder.join("repositories.yaml"), manifest::to_json(&json!({"repositories": [repository]})))?;
    files::write(&folder.join("values.yaml"), &helm.values)?;
    run(folder, &["repo".into(), "update".into()]).await?;
    let mut arguments = ["template", "--include-crds", "--values=values.yaml"].map(String::from).to_vec();
    arguments.extend([format!("--namespace={namespace}"), format!("--version={version}")]);
    arguments.extend(helm.set_values.iter().map(|SetValue { name, value, force_string }| {
        format!("--set{}={name}={value}", if *force_string { "-string" } else { "" })
    }));
    arguments.extend(["--".into(), helm.release_name.clone(), format!("{REPOSITORY}/{name}")]);
    run(folder, &arguments).await
}

async fn run(folder: &Path, arguments: &[String]) -> anyhow::Result<Vec<u8>> {
    let kept = ["SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];
    let kept = std::env::vars().filter(|(name, _)| kept.contains(&&*name.to_ascii_uppercase()));
    let errors = folder.join("stderr");
    let mut command = Command::new(find_program("helm").context("run `berth install-tools helm`")?);
    command.args(arguments).current_dir(folder).env_clear().envs(kept).env("HOME", folder);
    command.env("HELM_REPOSITORY_CONFIG", "repositories.yaml").kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(std::fs::File::create(&errors)?).spawn()?;
    let mut printed = Vec::new();
    child
        .stdout
        .take()
        .context("helm has no output")?
        .take(manifest::MAX_BYTES as u64)
        .read_to_end(&mut printed)
        .await?;
    ensure!(printed.len() < manifest::MAX_BYTES, "the chart makes more than {} bytes", manifest::MAX_BYTES);
    if child.wait().await?.success() {
        return Ok(printed);
    }
    // Helm 3 prints why a repository cannot be reached on stdout.
    let detail = if arguments[0] == "repo" { String::from_utf8_lossy(&printed) } else { "".into() };
    let said = format!("{} {detail}", String::from_utf8_lossy(&std::fs::read(errors)?));
    Err(anyhow!("helm {}: {:.1500}", arguments[0], said.split_whitespace().collect::<Vec<_>>().join(" ")))
}
