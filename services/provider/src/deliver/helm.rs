//! Fetches a chart and renders it with `helm template`.
//!
//! A repository's password reaches Helm in a private file. On the command line, any user of the host could read it.

use std::{collections::BTreeMap, path::Path, process::Stdio, time::Duration};

use anyhow::{Context as _, anyhow, ensure};
use berth_host::{files, find_program};
use berth_kube::Api;
use berth_model::{
    Secret,
    json::to_value,
    kinds::{Helm, Repository, SetValue},
    manifest::{self, MAX_BUNDLE_BYTES},
};
use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::{apis::meta::v1::APIGroupList, version::Info};
use serde::Serialize;
use serde_json::Value;
use tokio::{io::AsyncReadExt, process::Command, sync::Semaphore};

const TIMEOUT: Duration = Duration::from_secs(40);
static CONCURRENCY: Semaphore = Semaphore::const_new(4);

/// The objects that a chart renders to.
pub(super) struct Rendered {
    /// The objects from the chart's `crds` folder.
    pub crds: Vec<Value>,
    /// All other objects, including hooks, in Helm's order.
    pub objects: Vec<Value>,
}

/// The flags that give a chart the cluster's version and APIs as its `.Capabilities`.
pub(super) async fn capabilities(api: &Api) -> anyhow::Result<Vec<String>> {
    let read = async |path| {
        api.get(&berth_kube::Path::fixed(path)).await?.with_context(|| format!("the cluster has no {path}"))
    };
    let (info, groups): (Info, APIGroupList) =
        (serde_json::from_value(read("/version").await?)?, serde_json::from_value(read("/apis").await?)?);
    let versions = groups.groups.into_iter().flat_map(|group| group.versions).map(|version| version.group_version);
    let flags = versions.chain(["v1".into()]).map(async |version| {
        // If discovery fails, as for an aggregated API that is down, list the version without kinds. Helm does the
        // same.
        let kinds = api
            .served(&version)
            .await
            .unwrap_or_default()
            .into_iter()
            .map(|served| format!(",{version}/{}", served.kind));
        format!("--api-versions={version}{}", kinds.collect::<String>())
    });
    Ok(join_all(flags).await.into_iter().chain([format!("--kube-version={}", info.git_version)]).collect())
}

/// Downloads and renders a chart. `login` has the repository's `username` and `password`, if it needs them.
pub(super) async fn render(helm: &Helm, login: Secret, flags: Vec<String>) -> anyhow::Result<Rendered> {
    let (_permit, scratch) =
        (CONCURRENCY.acquire().await?, tempfile::tempdir().context("cannot make a folder for helm")?);
    let folder = scratch.path();
    let render = async {
        let chart = pull(folder, &helm.chart.repository, login).await?;
        files::write(&folder.join("values.yaml"), &helm.values)?;
        let set = helm.set_values.iter().map(|SetValue { name, value, force_string }| {
            format!("--set{}={name}={value}", if *force_string { "-string" } else { "" })
        });
        let flags: Vec<String> =
            flags.into_iter().chain(set).chain(["--".into(), helm.release_name.clone(), chart]).collect();
        let template = async |extra: &[&str]| {
            let arguments =
                ["template", "--skip-tests", "--values=values.yaml"].iter().chain(extra).map(|flag| flag.to_string());
            let parsed =
                manifest::parse_large(&run(folder, &arguments.chain(flags.clone()).collect::<Vec<_>>()).await?);
            anyhow::Ok(
                parsed
                    .map_err(|error| anyhow!("the chart's output: {error}"))?
                    .into_iter()
                    .map(|manifest| manifest.object)
                    .collect::<Vec<_>>(),
            )
        };
        // Render with and without CRDs. Helm prints the CRDs first, so they are the extra objects at the start of the
        // first output. `helm show crds` would be simpler, but it includes the CRDs of disabled subcharts.
        let (mut crds, without) = (template(&["--include-crds"]).await?, template(&[]).await?);
        let objects = crds.split_off(crds.len().saturating_sub(without.len()));
        Ok(Rendered { crds, objects })
    };
    tokio::time::timeout(TIMEOUT, render)
        .await
        .map_err(|_| anyhow!("helm did not finish within {}s", TIMEOUT.as_secs()))?
}

/// Helm's `registry.json`, which has the format of Docker's `config.json`.
#[derive(Serialize)]
struct RegistryConfig<'a> {
    auths: BTreeMap<&'a str, RegistryLogin>,
}

#[derive(Serialize)]
struct RegistryLogin {
    /// `username:password`, in base64.
    auth: String,
}

/// Helm's `repositories.yaml`.
#[derive(Serialize)]
struct RepositoryFile<'a> {
    repositories: [RepositoryEntry<'a>; 1],
}

#[derive(Serialize)]
struct RepositoryEntry<'a> {
    name: &'a str,
    url: &'a str,
    username: Option<&'a String>,
    password: Option<&'a String>,
}

/// Downloads the chart, and returns its file's path.
async fn pull(folder: &Path, repository: &Repository, Secret(login): Secret) -> anyhow::Result<String> {
    let Repository { name, repo_url, version, plain_http, .. } = repository;
    let (username, password) = (login.get("username"), login.get("password"));
    let mut arguments = vec!["pull".into(), "--destination=chart".into(), format!("--version={version}")];
    if let Some(address) = repo_url.strip_prefix("oci://") {
        let auth = username
            .zip(password)
            .map(|(name, password)| data_encoding::BASE64.encode(format!("{name}:{password}").as_bytes()));
        let host = address.split('/').next().unwrap_or_default();
        let auths = auth.map(|auth| (host, RegistryLogin { auth })).into_iter().collect();
        files::write_json(&folder.join("registry.json"), &RegistryConfig { auths })?;
        arguments.extend(plain_http.then(|| "--plain-http".into()));
        arguments.push(format!("{}/{name}", repo_url.trim_end_matches('/')));
    } else {
        let repositories = [RepositoryEntry { name: "repository", url: repo_url, username, password }];
        files::write(&folder.join("repositories.yaml"), manifest::to_json(&to_value(RepositoryFile { repositories })))?;
        run(folder, &["repo".into(), "update".into()]).await?;
        arguments.push(format!("repository/{name}"));
    }
    files::private_dir(&folder.join("chart"))?;
    run(folder, &arguments).await?;
    Ok(files::entries(&folder.join("chart")).pop().context("helm has fetched nothing")?.display().to_string())
}

async fn run(folder: &Path, arguments: &[String]) -> anyhow::Result<Vec<u8>> {
    let inherited = ["SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];
    let inherited =
        std::env::vars_os().filter(|(name, _)| inherited.iter().any(|allowed| name.eq_ignore_ascii_case(allowed)));
    let errors = folder.join("stderr");
    let mut command = Command::new(find_program("helm").context("run `berth install-tools helm`")?);
    command.args(arguments).current_dir(folder).env_clear().envs(inherited).env("HOME", folder);
    command
        .env("HELM_REPOSITORY_CONFIG", "repositories.yaml")
        .env("HELM_REGISTRY_CONFIG", "registry.json")
        .kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(std::fs::File::create(&errors)?).spawn()?;
    let mut stdout = Vec::new();
    child.stdout.take().context("helm has no output")?.take(MAX_BUNDLE_BYTES as u64).read_to_end(&mut stdout).await?;
    ensure!(stdout.len() < MAX_BUNDLE_BYTES, "the chart makes more than {} bytes", MAX_BUNDLE_BYTES);
    if child.wait().await?.success() {
        return Ok(stdout);
    }
    // Helm 3 prints why a repository cannot be reached on stdout.
    let detail = if arguments[0] == "repo" { String::from_utf8_lossy(&stdout) } else { "".into() };
    let output = format!("{} {detail}", String::from_utf8_lossy(&std::fs::read(errors)?));
    Err(anyhow!("helm {}: {:.1500}", arguments[0], output.split_whitespace().collect::<Vec<_>>().join(" ")))
}
