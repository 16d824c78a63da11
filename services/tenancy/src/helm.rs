//! Renders a chart with `helm template`.
//!
//! A repository's password reaches Helm in a private file. On the command line, any user of the host could read it.

use std::{
    collections::HashMap,
    path::Path,
    process::Stdio,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context as _, anyhow, ensure};
use berth_host::{files, find_program};
use berth_model::{Failure, Key, Op, Planner, Reason, Write, kinds::*, manifest};
use berth_runtime::{Backoff, Controller};
use chrono::Utc;
use serde::Serialize;

use tokio::{io::AsyncReadExt, process::Command, sync::Semaphore};

use crate::{
    blocker::Blocker,
    delivery::{self, to_json},
    index::Term,
    instance,
    job::ChartJob,
    render,
};

const TIMEOUT: Duration = Duration::from_secs(40);
const CONCURRENCY: usize = 4;
const REPOSITORY: &str = "repository";

/// Helm's `repositories.yaml`.
#[derive(Serialize)]
struct RepositoryFile {
    repositories: [RepositoryEntry; 1],
}

#[derive(Serialize)]
struct RepositoryEntry {
    name: &'static str,
    url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    username: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    password: Option<String>,
}

/// Runs the [`ChartJob`]s, a few at a time.
pub(crate) struct ChartRenderer {
    concurrency: Semaphore,
    /// For each instance whose chart has failed: the revision that failed, the error, and when to try again.
    failures: Mutex<HashMap<Key, (String, String, Backoff)>>,
}

impl Default for ChartRenderer {
    fn default() -> Self {
        Self { concurrency: Semaphore::new(CONCURRENCY), failures: Mutex::default() }
    }
}

impl ChartRenderer {
    fn failures(&self) -> MutexGuard<'_, HashMap<Key, (String, String, Backoff)>> {
        self.failures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Renders the chart and writes its Delivery. After a failure it reports the error on the instance, and returns how
    /// long to wait before the next attempt.
    pub async fn perform(
        &self,
        controller: &Controller<impl Planner<Term = Term>>,
        job: Box<ChartJob>,
    ) -> Option<Duration> {
        let (key, revision) = (&job.instance.key, &job.spec.revision);
        let earlier = self.failures().remove(key).filter(|(failed, ..)| failed == revision);
        let (cause, backoff) = match earlier {
            Some((_, cause, backoff)) if backoff.remaining().is_some() => (cause, backoff),
            earlier => {
                let error = self.deliver(controller, &job).await.err()?;
                let fresh = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));
                let mut backoff = earlier.map_or(fresh, |(.., backoff)| backoff);
                backoff.fail();
                (format!("{}: resources.helm: {error:#}", job.template), backoff)
            }
        };
        let delay = backoff.remaining().unwrap_or_default();
        let report = instance::report(&job.instance, Err(Blocker::stalled(Reason::ErrorHelm, &cause)), Utc::now());
        self.failures().retain(|key, _| controller.read(|view| view.last_seen::<TemplateInstanceSpec>(key).is_some()));
        self.failures().insert(key.clone(), (revision.clone(), cause, backoff));
        let _ = controller.write(report).await;
        Some(delay)
    }

    async fn deliver(&self, controller: &Controller<impl Planner<Term = Term>>, job: &ChartJob) -> anyhow::Result<()> {
        let repository = &job.chart.chart.repository;
        let mut entry =
            RepositoryEntry { name: REPOSITORY, url: repository.repo_url.clone(), username: None, password: None };
        if repository.username.is_some() || repository.password.is_some() {
            let login =
                controller.write([Write::new(&job.template, Op::ReadSource)]).await?.secret.unwrap_or_default().0;
            // The watcher read the login from the live Template. If that names another repository by now, the password
            // must not be sent to this one.
            ensure!(login.get("url") == Some(&repository.repo_url), "the Template has changed");
            (entry.username, entry.password) = (login.get("username").cloned(), login.get("password").cloned());
        }
        let (_permit, space) = (self.concurrency.acquire().await?, job.instance.key.namespace());
        let timed_out = |_| anyhow!("helm did not finish within {}s", TIMEOUT.as_secs());
        let stdout = tokio::time::timeout(TIMEOUT, template(&job.chart, entry, space)).await.map_err(timed_out)??;
        let documents = manifest::documents(&stdout).map_err(|error| anyhow!("the chart's output: {error}"))?;
        let manifests = job.spec.objects.iter().map(|object| ("resources.manifests".into(), to_json(object)));
        let charts = documents.into_iter().enumerate().map(|(index, object)| (format!("object {}", index + 1), object));
        let objects = render::confine(manifests.chain(charts), space, job.spec.reach != Reach::Member)
            .map_err(anyhow::Error::msg)?;
        let spec = DeliverySpec { objects: serde_json::from_value(objects.into())?, ..job.spec.clone() };
        // Confirm the instance first. If it was deleted while Helm ran, nothing would ever delete this Delivery.
        let writes =
            [job.instance.confirm()].into_iter().chain(delivery::create_or_update(&job.key, job.old.as_deref(), &spec));
        match controller.write(writes).await {
            Ok(_) | Err(Failure::Conflict) => Ok(()),
            Err(failure) => Err(failure).context("cannot store the chart's objects"),
        }
    }
}

/// What `helm template` prints on stdout. Its warnings go to stderr, and are never read as objects.
async fn template(helm: &Helm, repository: RepositoryEntry, namespace: &str) -> anyhow::Result<Vec<u8>> {
    let scratch = tempfile::tempdir().context("cannot make a folder for helm")?;
    let (folder, Repository { name, version, .. }) = (scratch.path(), &helm.chart.repository);
    files::write(
        &folder.join("repositories.yaml"),
        manifest::to_json(&serde_json::to_value(RepositoryFile { repositories: [repository] })?),
    )?;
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
    let inherited = ["SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];
    let inherited = std::env::vars().filter(|(name, _)| inherited.contains(&&*name.to_ascii_uppercase()));
    let errors = folder.join("stderr");
    let mut command = Command::new(find_program("helm").context("run `berth install-tools helm`")?);
    command.args(arguments).current_dir(folder).env_clear().envs(inherited).env("HOME", folder);
    command.env("HELM_REPOSITORY_CONFIG", "repositories.yaml").kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(std::fs::File::create(&errors)?).spawn()?;
    let mut stdout = Vec::new();
    child
        .stdout
        .take()
        .context("helm has no output")?
        .take(manifest::MAX_BYTES as u64)
        .read_to_end(&mut stdout)
        .await?;
    ensure!(stdout.len() < manifest::MAX_BYTES, "the chart makes more than {} bytes", manifest::MAX_BYTES);
    if child.wait().await?.success() {
        return Ok(stdout);
    }
    // Helm 3 prints why a repository cannot be reached on stdout.
    let detail = if arguments[0] == "repo" { String::from_utf8_lossy(&stdout) } else { "".into() };
    let output = format!("{} {detail}", String::from_utf8_lossy(&std::fs::read(errors)?));
    Err(anyhow!("helm {}: {:.1500}", arguments[0], output.split_whitespace().collect::<Vec<_>>().join(" ")))
}
