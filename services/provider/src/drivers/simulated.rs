//! The simulated nodes of a `local` cluster: a real scheduler, and `berth simulated-nodes` in place of the kubelets.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use berth_host::{ControlPlane, Flags, Kubernetes, files};
use berth_kube::Api;
use berth_model::kinds::Nodes;
use k8s_openapi::{
    api::core::v1::{Container, Node, Pod, PodSpec},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Preconditions},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

const PARAMETER: &str = "simulatedNodes";
/// The most simulated nodes in one cluster. Each adds permanent load, since it writes its Lease every ten seconds.
const MAX_NODES: u8 = 100;
pub(super) const RECORD: &str = "simulated-nodes.json";
const KUBECONFIG: &str = "simulated-nodes.kubeconfig";
pub(super) const EGRESS_FILE: &str = "egress.yaml";
/// An egress selector configuration that sends the API server's calls to nodes, pods and Services to a socket that does
/// not exist. Otherwise it would dial a Service's cluster IP, which may be a real host's. The caller gets the socket's
/// name in the error.
const EGRESS: &str = "\
apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
  - name: cluster
    connection:
      proxyProtocol: HTTPConnect
      transport: {uds: {udsName: nothing-really-runs-on-simulated-nodes}}
";
const PROBE_NAMESPACE: &str = "kube-system";
const PROBE_NAME: &str = "berth-probe";
const START_TIMEOUT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(50);

/// How many simulated nodes a profile's parameters ask for.
pub(super) fn wanted(parameters: &Map<String, Value>) -> anyhow::Result<u8> {
    ensure!(
        !berth_model::node_access::asks_for_nodes(parameters),
        "the profile has the parameter nodes, but the local driver cannot run pods. Use the docker driver, or replace it with {PARAMETER}, on which nothing really runs"
    );
    let Some(count) = parameters.get(PARAMETER).filter(|count| !count.is_null()) else { return Ok(0) };
    u8::deserialize(count).ok().filter(|count| *count <= MAX_NODES).with_context(|| {
        format!(
            "the profile's parameter {PARAMETER} is {:.40}. Set it to a whole number from 1 to {MAX_NODES}, \
             without quotes, or remove it",
            count.to_string()
        )
    })
}

/// What is kept in the cluster's folder, so that a later change to its profile does not change the cluster.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Record {
    count: u8,
    has_run_pod: bool,
}

pub(super) struct Simulation {
    folder: PathBuf,
    record: Record,
}

impl Simulation {
    /// The simulation of the cluster in this folder; `None` if it has no simulated nodes.
    pub fn open(folder: &Path) -> anyhow::Result<Option<Self>> {
        Ok(files::read_json(&folder.join(RECORD))?.map(|record| Self { folder: folder.into(), record }))
    }

    /// Records how many nodes a cluster will have, before its API server first starts. A cluster started from a
    /// snapshot (`is_fork`) skips the probe pod, because it inherits its users' admission policies, which could refuse
    /// that pod.
    pub fn prepare(folder: &Path, count: u8, is_fork: bool) -> anyhow::Result<()> {
        if count == 0 {
            return files::remove(&folder.join(RECORD));
        }
        files::write(&folder.join(EGRESS_FILE), EGRESS)?;
        files::write_json(&folder.join(RECORD), &Record { count, has_run_pod: is_fork }).map(drop)
    }

    pub fn nodes(&self) -> Nodes {
        Nodes { count: self.record.count.into(), simulated: true }
    }

    pub fn flags(&self) -> Flags {
        Flags {
            api_server: vec![format!("--egress-selector-config-file={EGRESS_FILE}")],
            // `nodelifecycle` is needed to remove the not-ready taint from a new node.
            controllers: vec!["--controllers=nodelifecycle,taint-eviction-controller,ephemeral-volume".into()],
        }
    }

    /// Starts the scheduler and the simulator, unless they are already running.
    pub async fn start(&self, plane: &ControlPlane, release: &Kubernetes) -> anyhow::Result<()> {
        plane.start_scheduler(release).await?;
        if plane.simulator.pid().is_none() {
            let login = plane.long_lived_login("berth:simulated-nodes", Some("system:masters"))?;
            files::write(&self.folder.join(KUBECONFIG), login.to_yaml("cluster", "simulated-nodes"))?;
            // Use `/proc/self/exe` and not this program's path, because the link still works after an upgrade has
            // replaced the file.
            let mut command = Command::new("/proc/self/exe");
            command.arg0("berth").current_dir(&self.folder).args(["simulated-nodes", "--kubeconfig", KUBECONFIG]);
            command.args(["--count", &self.record.count.to_string(), "--kubernetes-version", &release.version]);
            plane.simulator.start(&mut command).await?;
        }
        Ok(())
    }

    /// Waits until a new cluster has run a pod. The check is not repeated once it has passed. Users' cordons or
    /// admission policies could keep the pod from running. The cluster would then never be Ready, and they could not
    /// get access to fix that.
    pub async fn await_first_pod(&self, plane: &ControlPlane, api: &Api) -> anyhow::Result<()> {
        if self.record.has_run_pod {
            return Ok(());
        }
        let deadline = Instant::now() + START_TIMEOUT;
        while let Err(error) = self.run_probe_pod(api).await {
            plane.scheduler.check_running()?;
            plane.simulator.check_running()?;
            if Instant::now() > deadline {
                bail!(
                    "no pod runs after {}s: {error:#}. See the logs in {}",
                    START_TIMEOUT.as_secs(),
                    self.folder.display()
                );
            }
            sleep(POLL).await;
        }
        files::write_json(&self.folder.join(RECORD), &Record { has_run_pod: true, ..self.record }).map(drop)
    }

    /// One attempt at running the probe pod, which the caller repeats. It succeeds, and deletes the pod, once all nodes
    /// are untainted and the pod is Running.
    async fn run_probe_pod(&self, api: &Api) -> anyhow::Result<()> {
        let is_untainted = |node: &&Node| node.spec.as_ref().is_none_or(|spec| spec.taints.is_none());
        let open = api.list_as::<Node>("").await?.iter().filter(is_untainted).count();
        ensure!(open >= self.record.count.into(), "{open} of {} simulated nodes are ready", self.record.count);
        let pod = match api.get_as::<Pod>(PROBE_NAMESPACE, PROBE_NAME).await? {
            Some(pod) => pod,
            None => api.create_as(&probe_pod()).await?,
        };
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default();
        ensure!(phase == "Running", "the pod {PROBE_NAMESPACE}/{PROBE_NAME} is {phase}");
        Ok(api.delete_if(&berth_kube::Path::of(&pod), Preconditions::default()).await.map(drop)?)
    }
}

fn probe_pod() -> Pod {
    Pod {
        metadata: ObjectMeta {
            name: Some(PROBE_NAME.into()),
            namespace: Some(PROBE_NAMESPACE.into()),
            ..ObjectMeta::default()
        },
        spec: Some(PodSpec {
            containers: vec![Container { name: "probe".into(), image: Some("none".into()), ..Container::default() }],
            // No grace period, so that the probe pod disappears as soon as it is deleted.
            termination_grace_period_seconds: Some(0),
            ..PodSpec::default()
        }),
        status: None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nodes_are_simulated_only_by_choice_and_a_bad_choice_names_its_remedy() {
        let wanted = |parameters: Value| wanted(parameters.as_object().unwrap()).map_err(|error| error.to_string());
        for (parameters, count) in [
            (json!({}), 0),
            (json!({"other": "x", "nodes": 0}), 0),
            (json!({PARAMETER: 0}), 0),
            (json!({PARAMETER: 100}), 100),
        ] {
            assert_eq!(wanted(parameters), Ok(count));
        }
        for bad in [json!("3"), json!(-1), json!(1.5), json!(101), json!(257), json!(true), json!([1])] {
            let error = wanted(json!({PARAMETER: bad})).unwrap_err();
            assert!(error.contains(&format!("is {bad}. Set it to a whole number from 1 to 100")), "{error}");
        }
        assert!(wanted(json!({"nodes": 1, PARAMETER: 1})).unwrap_err().contains("Use the docker driver"));
    }
}
