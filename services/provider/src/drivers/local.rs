//! A control plane as processes on the worker's host. They outlive the worker, and the next one adopts them.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context as _, ensure};
use berth_host::{ControlPlane, Entry, Flavour, Kubernetes, files, lifetime};
use berth_kube::{Login, Resource};
use berth_model::version;
use futures::future::LocalBoxFuture;
use serde_json::json;

use super::{
    Driver, Made, Operation, Order, Progress, found,
    simulated::{self, Simulation},
};
use crate::{options::Options, plan::versions};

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
}

/// For each release, the defaults of this worker's first cluster, read before anyone had access to it.
fn defaults() -> MutexGuard<'static, BTreeMap<String, Arc<[Entry]>>> {
    static DEFAULTS: Mutex<BTreeMap<String, Arc<[Entry]>>> = Mutex::new(BTreeMap::new());
    DEFAULTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The wanted release or, if that is refused or none is wanted, the one that the cluster has.
fn release(order: &Order, has: Option<&str>) -> anyhow::Result<Kubernetes> {
    let wanted = order.version;
    let is_change = |wanted: &&str| {
        versions::refusal(Some(wanted), has, order.offered).is_none()
            && !has.is_some_and(|has| version::satisfies(has, wanted))
    };
    let Some(wanted) = wanted.filter(is_change).or(has) else { return Kubernetes::standard() };
    let installed = Kubernetes::all();
    // A patch release may have replaced the one that the cluster had.
    let minor = has.filter(|has| *has == wanted).and_then(|has| has.rsplit_once('.')).map(|(minor, _)| minor);
    let find = |wanted: &str| installed.iter().find(|release| version::satisfies(&release.version, wanted)).cloned();
    find(wanted).or_else(|| find(minor?)).with_context(|| {
        format!(
            "Kubernetes {wanted} is not installed on this worker's host. Run `berth install-tools kubernetes-{}`",
            minor.unwrap_or(wanted)
        )
    })
}

/// How many simulated nodes a new cluster gets. It fails before any server has been started in vain.
fn simulated_count(order: &Order, release: &Kubernetes) -> anyhow::Result<u8> {
    let count = simulated::wanted(&order.parameters)?;
    if count > 0 {
        release.scheduler().context("simulated nodes need a scheduler on this worker's host")?;
    }
    Ok(count)
}

impl Driver for Local<'_> {
    fn ensure<'a>(&'a self, order: &'a Order) -> Operation<'a, Made> {
        Box::pin(async {
            let (mut plane, folder) = (self.control_plane(order.identity), self.folder(order.identity));
            let (has, is_new) = (plane.version()?, !folder.exists());
            let release = release(order, has.as_deref())?;
            // The profile counts only until the API server has first been started.
            let count = plane.address()?.is_none().then(|| simulated_count(order, &release)).transpose()?;
            files::write_json(&folder.join(found::ORIGIN_FILE), &found::origin(order.cluster))?;
            if let Some(count) = count {
                Simulation::prepare(&folder, count)?;
            }
            let simulation = Simulation::open(&folder)?;
            if let Some(simulation) = &simulation {
                plane = plane.with_flags(simulation.flags());
            }
            let known = defaults().get(&release.version).cloned().filter(|_| is_new);
            if let Some(known) = &known {
                plane.prepare_store(known).await?;
            }
            let api = plane.start_api(&release, &self.options.listen, None).await?;
            if known.is_some() {
                // All that is left of the controller manager's first work, so nobody waits for that to start.
                let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}});
                let _ = api.create(&Resource::ACCOUNTS.within("default"), &account).await;
            }
            if let Some(simulation) = &simulation {
                simulation.start(&plane, &release).await?;
            }
            plane.start_controllers(&api, &release, Flavour::Cluster).await?;
            if is_new && known.is_none() {
                let read = plane.read_defaults().await?;
                defaults().insert(release.version, read.into());
            }
            if let Some(simulation) = &simulation {
                simulation.await_first_pod(&plane, &api).await?;
            }
            let nodes = simulation.as_ref().map(Simulation::nodes);
            Ok(Progress::Done(Made { nodes, ..Made::new(plane.admin()?, Some(plane.public_url()?)) }))
        })
    }

    fn delete<'a>(&'a self, order: &'a Order) -> Operation<'a, ()> {
        Box::pin(async { self.control_plane(order.identity).destroy().await.map(Progress::Done) })
    }

    fn authenticate<'a>(&'a self, identity: &'a str, configuration: &'a str) -> LocalBoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async { self.control_plane(identity).authenticate(configuration) })
    }

    fn renew<'a>(&'a self, identity: &'a str, login: &'a Login) -> LocalBoxFuture<'a, anyhow::Result<Option<Login>>> {
        Box::pin(async {
            let plane = self.control_plane(identity);
            if !lifetime::is_login_due(login) && !plane.is_due() {
                return Ok(None);
            }
            plane.renew()?;
            plane.admin().map(Some)
        })
    }

    fn remark(&self) -> &'static str {
        "a control plane with no nodes: pods are accepted but never run"
    }

    fn check(&self, identity: &str) -> anyhow::Result<()> {
        let plane = self.control_plane(identity);
        let runs_pods = || plane.scheduler.pid().is_some() && plane.simulator.pid().is_some();
        ensure!(
            plane.is_running() && (Simulation::open(&self.folder(identity))?.is_none() || runs_pods()),
            "one of its processes has stopped, and is being restarted"
        );
        Ok(())
    }
}
