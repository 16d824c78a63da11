//! The `local` driver, which runs a control plane as processes on the worker's host. The processes outlive the worker,
//! and the next worker adopts them.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context as _, ensure};
use berth_host::{
    ControlPlane, Entry, Flavour, Kubernetes, ServerOptions, files, lifetime, logs, snapshot, wake_proxy::Remote,
};
use berth_kube::Login;
use berth_model::{version, well_known};
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::ServiceAccount;

use super::{
    Driver, DriverInput, Operation, Progress, Provisioned, Refusal, Removal, docker,
    driver::LOG_BYTES,
    found, hung, local_data, ports, saved,
    simulated::{self, Simulation},
    snapshots,
};
use crate::{options::Options, plan::versions};

/// The file in a cluster's folder with its [`ServerOptions`], so that a later edit of its profile does not change it.
pub(super) const OPTIONS_FILE: &str = "options.json";

pub(super) struct Local<'a> {
    pub options: &'a Options,
}

impl Local<'_> {
    fn folder(&self, identity: &str) -> PathBuf {
        Options::clusters_folder(&self.options.folder).join(identity)
    }

    fn control_plane(&self, identity: &str) -> ControlPlane {
        ControlPlane::self_contained(&self.folder(identity))
    }

    /// For a cluster that starts from a snapshot (a fork), reads the snapshot's objects. It is `None` for any other
    /// cluster, and once the objects have been loaded.
    async fn snapshot(
        &self,
        input: &DriverInput<'_>,
        release: &Kubernetes,
    ) -> anyhow::Result<Option<snapshot::Objects>> {
        let Some(uid) = input.snapshot()?.filter(|_| !self.control_plane(input.identity).is_fork()) else {
            return Ok(None);
        };
        let (file, release) = (snapshots::objects_file(&self.options.folder, &uid), release.clone());
        tokio::task::spawn_blocking(move || snapshot::Objects::read(&file, &release))
            .await?
            .context(Refusal::Snapshot)
            .map(Some)
    }

    /// Claims a port from `--cluster-ports` for a cluster whose API server has never been ready. With `None`, the
    /// control plane keeps its port or chooses any free one.
    async fn new_port(&self, identity: &str) -> anyhow::Result<Option<u16>> {
        let plane = self.control_plane(identity);
        let is_new = plane.version()?.is_none() && plane.api_server.pid().is_none();
        let Some(range) = self.options.cluster_ports.filter(|_| is_new) else { return Ok(None) };
        // Docker being down must not hold up a cluster that does not need it.
        let in_docker = async { docker::published_ports(&docker::engine::connect().await?).await };
        let in_docker = tokio::time::timeout(std::time::Duration::from_secs(2), in_docker);
        let taken = if self.options.docker_image.is_some() { in_docker.await.ok().and_then(Result::ok) } else { None };
        ports::claim(range, taken.unwrap_or_default(), self.options, &self.folder(identity)).map(Some)
    }
}

/// For each Kubernetes release, the built-in objects (roles, priority levels) of this worker's first cluster, read
/// before anyone had access to it. Later clusters start with a copy, which saves their API server creating them.
fn builtin_objects() -> MutexGuard<'static, BTreeMap<String, Arc<[Entry]>>> {
    static BUILTIN_OBJECTS: Mutex<BTreeMap<String, Arc<[Entry]>>> = Mutex::new(BTreeMap::new());
    BUILTIN_OBJECTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The Kubernetes release to run. The cluster keeps its `current_version` if no version is wanted, or if the wanted one
/// is refused.
fn release(input: &DriverInput, current_version: Option<&str>) -> anyhow::Result<Kubernetes> {
    let wanted = input.version;
    let is_change = |wanted: &&str| {
        versions::refusal(Some(wanted), current_version, input.offered).is_none()
            && !current_version.is_some_and(|current| version::satisfies(current, wanted))
    };
    let Some(wanted) = wanted.filter(is_change).or(current_version) else { return Kubernetes::standard() };
    let installed = Kubernetes::all();
    // If the cluster's exact version is no longer installed, fall back to another patch release of the same minor
    // version.
    let minor = current_version
        .filter(|current| *current == wanted)
        .and_then(|current| current.rsplit_once('.'))
        .map(|(minor, _)| minor);
    let find = |wanted: &str| installed.iter().find(|release| version::satisfies(&release.version, wanted)).cloned();
    find(wanted).or_else(|| find(minor?)).with_context(|| {
        format!(
            "Kubernetes {wanted} is not installed on this worker's host. Run `berth install-tools kubernetes-{}`",
            minor.unwrap_or(wanted)
        )
    })
}

/// How many simulated nodes a new cluster gets. Call it before starting any server, so that invalid parameters fail
/// early.
fn simulated_count(input: &DriverInput, release: &Kubernetes) -> anyhow::Result<u8> {
    let count = simulated::wanted(&input.parameters)?;
    if count > 0 {
        release.scheduler().context("simulated nodes need a scheduler on this worker's host")?;
    }
    Ok(count)
}

impl Driver for Local<'_> {
    fn ensure<'a>(&'a self, input: &'a DriverInput) -> Operation<'a, Provisioned> {
        Box::pin(async {
            let (mut plane, folder) = (self.control_plane(input.identity), self.folder(input.identity));
            if local_data::awaits_restore(&folder) {
                return Ok(Progress::Waiting(saved::being_restored()));
            }
            // A restored cluster that needs a new port is marked as never started, so `plane.version()` is `None`. But
            // its data was written by a particular version, so take that from the Cluster's label.
            let restored = input.cluster.meta.label(well_known::RUNNING_VERSION).filter(|_| plane.has_store());
            let (current_version, is_new) = (plane.version()?.or(restored.map(Into::into)), !folder.exists());
            let release = release(input, current_version.as_deref())?;
            // The number of nodes is read from the profile only before the first start. A later edit does not change
            // it.
            let count = plane.address()?.is_none().then(|| simulated_count(input, &release)).transpose()?;
            let options = current_version
                .is_none()
                .then(|| ServerOptions::read(&input.parameters).context(Refusal::Parameters))
                .transpose()?;
            let objects = self.snapshot(input, &release).await?;
            local_data::prepare(&folder).await?;
            files::write_json(&folder.join(found::ORIGIN_FILE), &found::origin(input.cluster))?;
            if let Some(count) = count {
                Simulation::prepare(&folder, count, objects.is_some())?;
                if input.sleeps() {
                    plane.add_wake_proxy()?;
                }
            }
            if let Some(options) = options {
                files::write_json(&folder.join(OPTIONS_FILE), &options)?;
            }
            let options: ServerOptions = files::read_json(&folder.join(OPTIONS_FILE))?.unwrap_or_default();
            // The cached built-in objects (see `builtin_objects`) are valid only for a new cluster with the default
            // options. Other options, or a snapshot, would result in different ones.
            let has_standard_objects = is_new && objects.is_none() && options == ServerOptions::default();
            plane = plane.with_options(options);
            if let Some(objects) = objects {
                plane.fork(objects).await?;
            }
            let simulation = Simulation::open(&folder)?;
            if let Some(simulation) = &simulation {
                plane = plane.with_flags(simulation.flags());
            }
            let port = self.new_port(input.identity).await?;
            let cached_objects = builtin_objects().get(&release.version).cloned().filter(|_| has_standard_objects);
            if let Some(cached_objects) = &cached_objects {
                plane.prepare_store(cached_objects).await?;
            }
            hung::stop_if_hung(&plane).await?;
            let api = plane.start_api(&release, &self.options.listen, port).await?;
            if cached_objects.is_some() {
                // Create the default service account now. With the built-in objects copied, it is the only thing that
                // the worker would still have to wait for. If this fails, the controller manager creates it.
                let mut account = ServiceAccount::default();
                (account.metadata.namespace, account.metadata.name) = (Some("default".into()), Some("default".into()));
                let _ = api.create_as(&account).await;
            }
            if let Some(simulation) = &simulation {
                simulation.start(&plane, &release).await?;
            }
            plane.start_controllers(&api, &release, Flavour::Cluster).await?;
            if has_standard_objects && cached_objects.is_none() {
                let read = plane.read_defaults().await?;
                builtin_objects().insert(release.version, read.into());
            }
            if let Some(simulation) = &simulation {
                simulation.await_first_pod(&plane, &api).await?;
            }
            let nodes = simulation.as_ref().map(Simulation::nodes);
            Ok(Progress::Done(Provisioned { nodes, ..Provisioned::new(plane.admin()?, Some(plane.public_url()?)) }))
        })
    }

    fn delete<'a>(&'a self, input: &'a DriverInput) -> Operation<'a, Removal> {
        Box::pin(async {
            let folder = self.folder(input.identity);
            local_data::destroy(&local_data::staging(&folder)).await?;
            Ok(Progress::Done(Removal::of(local_data::destroy(&folder).await?)))
        })
    }

    fn missing_data<'a>(&'a self, input: &'a DriverInput) -> LocalBoxFuture<'a, anyhow::Result<Option<String>>> {
        let folder = self.folder(input.identity);
        Box::pin(async move { Ok(local_data::missing(&folder).filter(|_| !local_data::awaits_restore(&folder))) })
    }

    fn authenticate<'a>(&'a self, identity: &'a str, configuration: &'a str) -> LocalBoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async { self.control_plane(identity).authenticate(configuration) })
    }

    fn renew<'a>(&'a self, identity: &'a str, login: &'a Login) -> LocalBoxFuture<'a, anyhow::Result<Option<Login>>> {
        Box::pin(async {
            let plane = self.control_plane(identity);
            // Rotate the cluster's logs here too. The supervisor does that on the installation's own host, but a worker
            // on another host has no supervisor.
            logs::rotate_in(&self.folder(identity));
            if !lifetime::is_login_due(login) && !plane.is_due() {
                return Ok(None);
            }
            plane.renew()?;
            plane.admin().map(Some)
        })
    }

    fn wake_proxy<'a>(&'a self, identity: &'a str) -> LocalBoxFuture<'a, anyhow::Result<Option<Remote>>> {
        Box::pin(async {
            let plane = self.control_plane(identity);
            if plane.has_wake_proxy() { plane.start_wake_proxy().await.map(Some) } else { Ok(None) }
        })
    }

    fn sleep<'a>(&'a self, identity: &'a str) -> LocalBoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async { self.control_plane(identity).stop_servers().await })
    }

    fn logs<'a>(&'a self, input: &'a DriverInput) -> LocalBoxFuture<'a, anyhow::Result<BTreeMap<String, Vec<u8>>>> {
        Box::pin(async {
            let names = ["etcd", "apiserver", "controller-manager", "scheduler", "simulated-nodes"];
            let read = |name: &str| {
                let log = std::fs::read(self.folder(input.identity).join(format!("{name}.log"))).ok()?;
                Some((name.to_owned(), log[log.len().saturating_sub(LOG_BYTES / names.len())..].to_vec()))
            };
            Ok(names.into_iter().filter_map(read).collect())
        })
    }

    fn description(&self) -> &'static str {
        "a control plane with no nodes: pods are accepted but never run"
    }

    fn check(&self, identity: &str) -> anyhow::Result<()> {
        let plane = self.control_plane(identity);
        ensure!(plane.has_store(), "its data is gone");
        let runs_pods = || plane.scheduler.pid().is_some() && plane.simulator.pid().is_some();
        ensure!(
            plane.is_running() && (Simulation::open(&self.folder(identity))?.is_none() || runs_pods()),
            "one of its processes has stopped, and is being restarted"
        );
        if plane.has_wake_proxy() {
            plane.wake_proxy.check_running()?;
        }
        hung::check(&plane)
    }
}
