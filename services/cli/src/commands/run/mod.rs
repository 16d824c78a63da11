//! `berth run`.

mod child;

use std::{
    convert::Infallible,
    ffi::OsString,
    path::PathBuf,
    pin::{Pin, pin},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context as _, ensure};
use berth_client::{Client, Extension};
use berth_install::StateFolder;
use berth_kube::{Api, Discovery, Login, Submission};
use berth_model::{
    Time,
    kinds::{AccessRequestSpec, ClusterRequestSpec},
    manifest::{self, Manifest},
    names,
};
use child::End;
use chrono::Utc;
use tokio::time::{sleep, timeout};

use super::request::ClusterArgs;
use crate::{client::RequestArgs, ui};

/// The exit code for Berth's own failure, as with `docker run`, `env` and `timeout`.
pub(super) const OWN_FAILURE: u8 = 125;
const DEFAULT_TTL: Duration = Duration::from_secs(4 * 3600);
/// The lease of a request without `--ttl`. `berth run` keeps renewing it, so the request expires this long after the
/// last renewal if `berth run` is killed.
const LEASE: Duration = Duration::from_secs(4 * 60);
const RENEW_EVERY: Duration = Duration::from_secs(30);
/// How long one renewal of the lease may take. It is short, because after an outage the scheduler waits only for a
/// grace period before it releases a request whose lease has expired.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);

/// Run a command against a fresh cluster, and release the cluster afterwards
///
/// The command finds the cluster through KUBECONFIG, and its request's name in BERTH_REQUEST. Its exit code is passed
/// on, and 125 says that Berth itself has failed. Ctrl-C and SIGHUP release the cluster too. If this program is killed,
/// the request expires after its --ttl. Without --ttl, it expires within five minutes of the kill, and always within 4h
/// of its creation.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth run --purpose dev -- kubectl get namespaces
  berth run --purpose ci --apply config/crd --keep-on-failure=2h -- make e2e")]
pub struct Run {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// A name for the request, which must not be in use [default: a random one]
    #[arg(long)]
    name: Option<String>,
    /// Apply this file, or the files in this folder, before the command starts. Repeat it for more
    #[arg(long, value_name = "FILE")]
    apply: Vec<PathBuf>,
    /// If the command fails, keep the cluster for an hour, or for TTL with --keep-on-failure=TTL
    #[arg(long, value_name = "TTL", num_args = 0..=1, require_equals = true, default_missing_value = "1h", value_parser = ui::parse_duration)]
    keep_on_failure: Option<Duration>,
    #[command(flatten)]
    client: RequestArgs,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub async fn run(self, state: &StateFolder) -> ExitCode {
        self.request_and_release(state)
            .await
            .unwrap_or_else(|error| {
                ui::failed(format!("{error:#}"));
                OWN_FAILURE
            })
            .into()
    }

    async fn request_and_release(mut self, state: &StateFolder) -> anyhow::Result<u8> {
        self.cluster.lease = self.cluster.ttl.is_none().then_some(LEASE);
        self.cluster.ttl.get_or_insert(DEFAULT_TTL);
        let (manifests, client) = (self.read_manifests()?, self.client.connect(state).await?);
        let name = match &self.name {
            None => format!("run-{}", names::long_hash(&[&berth_host::random_secret()])),
            Some(name) => {
                let is_free = client.get::<ClusterRequestSpec>(name).await?.is_none_or(|old| old.meta.is_deleting())
                    && client.get::<AccessRequestSpec>(name).await?.is_none_or(|old| old.meta.is_deleting());
                ensure!(is_free, "a request named {name} exists. Release it, or choose another name");
                name.clone()
            }
        };
        let (started, stop) = (Utc::now(), pin!(child::cancellation()?));
        let end = tokio::select! {
            end = self.use_cluster(&client, &name, &manifests, stop) => end,
            never = renew_lease(&client, &name, started), if self.cluster.lease.is_some() => match never {},
        };
        let keep_for = self.keep_on_failure.filter(|_| matches!(end, Ok(End::Exited(1..))));
        let finish = async {
            match keep_for {
                Some(time) => keep_cluster(&client, &name, since(started) + time).await.context("is not kept"),
                None => release(&client, &name).await.context("is not released yet, and ends by itself"),
            }
        };
        tokio::select! {
            finished = finish => finished.unwrap_or_else(|error| ui::failed(format!("{name} {error:#}"))),
            _ = berth_runtime::stop_signal()? => ui::failed(format!("not waiting; {name} ends with its time to live at the latest")),
        }
        Ok(match end? {
            End::Exited(code) => code,
            End::Cancelled(signal) => 128 + signal,
        } as u8)
    }

    /// Reads the files before a cluster is asked for, so that an invalid file does not waste a cluster.
    fn read_manifests(&self) -> anyhow::Result<Vec<Manifest>> {
        let mut manifests = Vec::new();
        for path in &self.apply {
            for file in ui::manifest_files(path)? {
                manifests.extend(
                    manifest::parse(&ui::read_input(&file)?)
                        .map_err(anyhow::Error::msg)
                        .with_context(|| file.display().to_string())?,
                );
            }
        }
        Ok(manifests)
    }

    async fn use_cluster(
        &self,
        client: &Client,
        name: &str,
        manifests: &[Manifest],
        mut stop: Pin<&mut impl Future<Output = i32>>,
    ) -> anyhow::Result<End> {
        let prepare = async {
            let cluster = self.cluster.request(client, name).await?;
            apply(&cluster.kubeconfig, manifests).await.map(|()| cluster)
        };
        let cluster = tokio::select! {
            cluster = prepare => cluster?,
            signal = &mut stop => return Ok(End::Cancelled(signal)),
        };
        tokio::select! {
            end = child::execute(&self.command, name, &cluster.kubeconfig, stop) => end,
            never = warn_at_expiry(cluster.expires_at) => match never {},
        }
    }
}

/// The time that has passed since `time`, by the wall clock, which the scheduler uses too. A monotonic clock would stop
/// while a laptop is suspended.
fn since(time: Time) -> Duration {
    (Utc::now() - time).to_std().unwrap_or_default()
}

async fn renew_lease(client: &Client, name: &str, started: Time) -> Infallible {
    let client = client.clone().with_timeout(RENEWAL_TIMEOUT).with_progress(|_| ());
    loop {
        sleep(RENEW_EVERY).await;
        while !matches!(
            timeout(2 * RENEWAL_TIMEOUT, client.renew_lease(name, Some(since(started) + LEASE))).await,
            Ok(Ok(()))
        ) {
            sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn warn_at_expiry(end: Option<Time>) -> Infallible {
    if let Some(end) = end {
        sleep((end - Utc::now()).to_std().unwrap_or_default()).await;
        ui::failed("the run has outlived its time to live, and its kubeconfig no longer works. Give it a longer --ttl");
    }
    std::future::pending().await
}

async fn apply(kubeconfig: &str, manifests: &[Manifest]) -> anyhow::Result<()> {
    let (api, discovery) = (Api::new(&Login::parse_with_proxy(kubeconfig.as_bytes())?).await?, Discovery::default());
    for manifest in manifests {
        let (home, object) = ((&api, api.namespace()), Submission::new(manifest, false));
        let applied = discovery.send_with_own_namespace(&api, home, &object, &mut String::new()).await;
        applied.with_context(|| format!("cannot apply the {} {}", manifest.kind(), manifest.name()))?;
    }
    Ok(())
}

/// Keeps the cluster after a failed run: removes the request's lease, and sets its time to live, counted from its
/// creation.
async fn keep_cluster(client: &Client, name: &str, ttl: Duration) -> anyhow::Result<()> {
    client.renew_lease(name, None).await?;
    // This fails if the purpose's maxTTL allows no more time, and the request then keeps the time that it has.
    let extended = client.extend(name, Extension::Ttl(ttl)).await;
    let request = client.get::<ClusterRequestSpec>(name).await?.context("it has ended")?;
    let end = extended.map(|expiry| expiry.time).or_else(|error| request.status.detail.latest_end().ok_or(error))?;
    ui::done(format!("kept {name} until {}. Open it with:", end.format("%F %H:%M UTC")));
    let plane = if client.plane().is_platform() { String::new() } else { format!(" --plane {}", client.plane()) };
    ui::done(format!("berth kubeconfig {name} --namespace {}{plane} > {name}.kubeconfig", client.namespace()));
    Ok(())
}

async fn release(client: &Client, name: &str) -> anyhow::Result<()> {
    ui::acting(format!("releasing {name}"));
    client.cancel_request(name).await.map(|()| ui::done(format!("released {name}")))
}
