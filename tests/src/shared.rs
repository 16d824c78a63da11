//! Installations that scenarios use one after another, since starting one takes longer than many scenarios do.
//!
//! A scenario has its installation to itself. Afterwards its objects are deleted, so the next one may still assert on
//! everything in the plane. An installation is not used again after a failure, or if it could not be emptied.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write as _,
    ops::Deref,
    os::unix::process::CommandExt,
    process::{Child, Stdio},
    sync::Mutex,
    time::Duration,
};

use anyhow::Context as _;
use berth_host::files;
use berth_model::DnsLabel;
use tokio::time::{sleep, timeout};

use crate::*;

/// The idle installations, by their `berth up` flags. Only one is kept for each set of flags, because even an idle
/// installation uses CPU time.
static IDLE: Mutex<BTreeMap<&str, Installation>> = Mutex::new(BTreeMap::new());
/// How long a reset may take. Beyond that it is quicker to start a new installation. A timeout fails no test.
const RESET_TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(50);

/// An installation that one scenario has borrowed. Dropping it gives it back.
pub struct Shared {
    flags: &'static str,
    /// `None` only while it is dropped.
    installation: Option<Installation>,
}

impl Berth {
    /// Like [`Berth::up`], but the installation may have served another scenario, and may serve the next.
    ///
    /// The scenario must not signal the installation's processes, pause a local cluster's, change its settings, teams
    /// or planes, or make spaces. The installation has a supervisor.
    ///
    /// It must not depend on the logs, the metrics, the audit log or the list of namespaces, which are not reset.
    pub async fn shared(flags: &'static str) -> (Shared, Plane) {
        let idle = IDLE.lock().unwrap().remove(flags);
        let installation = match idle {
            Some(idle) => idle,
            None => Installation::start(flags).await,
        };
        // Make a new client, because an earlier test's connections ended with that test's Tokio runtime.
        let plane = installation.berth.plane("platform").await;
        (Shared { flags, installation: Some(installation) }, plane)
    }
}

impl Deref for Shared {
    type Target = Berth;

    fn deref(&self) -> &Berth {
        &self.installation.as_ref().unwrap().berth
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // After a panic, dropping the installation prints its logs under the failed scenario's name, and removes it.
        let Some(installation) = self.installation.take().filter(|_| !std::thread::panicking()) else { return };
        if IDLE.lock().unwrap().contains_key(self.flags) {
            return;
        }
        // `drop` cannot await, and a Tokio runtime cannot be started inside another. So the reset runs on a new thread
        // with its own runtime.
        let reset = || -> anyhow::Result<()> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async { timeout(RESET_TIMEOUT, installation.reset()).await.context("it took too long")? })
        };
        match std::thread::scope(|scope| scope.spawn(reset).join()) {
            Ok(Ok(())) => {
                // Another scenario may have returned an installation meanwhile. This one replaces it, and the replaced
                // one is dropped only after the lock is released.
                let _surplus = IDLE.lock().unwrap().insert(self.flags, installation);
            }
            // Write to stderr directly, because the test runner captures `eprintln!` and hides a passing test's output.
            Ok(Err(error)) => {
                let test = std::thread::current().name().unwrap_or_default().to_owned();
                let _ = writeln!(std::io::stderr(), "NOT REUSED after {test}: {error:#}");
            }
            Err(_) => {}
        }
    }
}

struct Installation {
    berth: Berth,
    /// The objects that `berth up` has made, as [`objects`] names them.
    initial_objects: BTreeSet<(Resource, String)>,
    /// The spec of the SchedulerConfig that `berth up` has made.
    initial_config: Value,
    _remover: Remover,
}

impl Installation {
    async fn start(flags: &str) -> Self {
        let berth = Berth::unstarted().with_supervisor();
        let remover = Remover::start(&berth);
        berth.first_up(flags).await;
        let (plane, mut initial_objects) = (berth.plane("platform").await, BTreeSet::new());
        for resource in resources() {
            initial_objects.extend(objects(&plane, &resource).await.unwrap());
        }
        // A worker may not have made the ClusterProfiles yet. Each has the name of its ProviderConfig.
        let configs = objects(&plane, &Kind::ProviderConfig.into()).await.unwrap();
        initial_objects.extend(configs.into_iter().map(|(_, name)| (Kind::ClusterProfile.into(), name)));
        let initial_config = plane.phase(Kind::SchedulerConfig, "default", "Active").await["spec"].take();
        Self { berth, initial_objects, initial_config, _remover: remover }
    }

    /// Deletes what a scenario has added, and returns once it is gone.
    async fn reset(&self) -> anyhow::Result<()> {
        let plane = self.berth.plane("platform").await;
        for resource in resources() {
            // Reset the purposes before deleting the Clusters, or a warm pool would replace the deleted Clusters.
            if resource == Kind::Cluster.into() {
                let path = Plane::path(Kind::SchedulerConfig, "default");
                let patch = json!([{"op": "replace", "path": "/spec", "value": self.initial_config}]);
                plane.api.send("PATCH".parse()?, &path, "application/json-patch+json", Some(&patch)).await?;
                plane.phase(Kind::SchedulerConfig, "default", "Active").await;
            }
            self.delete_added(&plane, &resource).await?;
        }
        anyhow::ensure!(self.berth.local_clusters().is_empty(), "a local cluster is left");
        let own_files = files::entries(self.berth.scratch.path()).into_iter().filter(|file| *file != self.berth.folder);
        own_files.chain([self.berth.folder.join("drivers")]).try_for_each(|path| files::remove(&path))
    }

    async fn delete_added(&self, plane: &Plane, resource: &Resource) -> anyhow::Result<()> {
        let mut deleted = BTreeSet::new();
        loop {
            let mut added = objects(plane, resource).await?;
            added.retain(|object| !self.initial_objects.contains(object));
            if added.is_empty() {
                return Ok(());
            }
            for (_, name) in added.into_iter().filter(|object| deleted.insert(object.clone())) {
                let (namespace, name) = name.split_once('/').unwrap_or_default();
                plane.api.delete(&resource.object(namespace, name), json!({})).await?;
            }
            sleep(POLL).await;
        }
    }
}

/// The resources whose added objects are deleted, in order. An object is deleted before any object that its finalizer
/// needs.
fn resources() -> Vec<Resource> {
    let first = [Kind::AccessRequest, Kind::ClusterRequest, Kind::Bundle, Kind::Cluster, Kind::ProviderConfig];
    // Namespaces are not reset. Deleting one takes five seconds, which is as long as starting a new installation.
    let is_other = |kind: &Kind| !first.contains(kind) && ![Kind::Namespace, Kind::RoleBinding].contains(kind);
    let others = Kind::stored_in(&DnsLabel::platform()).iter().copied().filter(is_other);
    let built_in = [Resource::SECRETS, Resource::CONFIG_MAPS, Resource::CLUSTER_ROLE_BINDINGS, Resource::CLUSTER_ROLES];
    first.into_iter().chain(others).map(Resource::from).chain(built_in).collect()
}

/// Lists each object's resource and `namespace/name`. It leaves out `kube-system`, which Kubernetes fills
/// asynchronously, and the audit log's archive.
async fn objects(plane: &Plane, resource: &Resource) -> anyhow::Result<Vec<(Resource, String)>> {
    let all = match plane.api.list(&resource.within("")).await {
        // `BERTH_PROGRAM` may be an earlier release, which has fewer kinds.
        Err(error) if error.code() == Some(404) => vec![],
        all => all?,
    };
    let names = all
        .iter()
        .map(|object| name_of(&object["metadata"]))
        .filter(|name| !["kube-system/", "berth-system/audit-log"].iter().any(|start| name.starts_with(start)));
    Ok(names.map(|name| (resource.clone(), name)).collect())
}

/// A process that removes an installation when the test program ends, since a static is never dropped.
///
/// It waits for the end of a pipe that only the test program holds open, so it also works if that is killed.
struct Remover(Child);

impl Remover {
    fn start(berth: &Berth) -> Self {
        let mut command = std::process::Command::new("sh");
        command.args(["-c", r#"read -r line; "$0" down --purge; rm -rf -- "$1""#]);
        command.arg(program()).arg(berth.scratch.path()).env("BERTH_DIR", &berth.folder);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // In a process group of its own, so that a Ctrl-C that ends the tests does not end it too.
        Self(command.process_group(0).spawn().unwrap())
    }
}

impl Drop for Remover {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
