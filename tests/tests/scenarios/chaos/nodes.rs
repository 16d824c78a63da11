//! A fifth user, who holds one cluster with a real node at a time and runs a pod on it.

use std::time::Duration;

use berth_tests::*;
use fastrand::Rng;
use tokio::time::{sleep, timeout};

use super::{Log, check::Seen, rig::Rig, workload::CALL};

/// The name of the purpose, and of the namespace for its requests. Each of these clusters has its own API server, so
/// their tokens cannot be tried after a release, as those in the namespace `default` are.
pub const PURPOSE: &str = "pods";
const REQUEST: &str = "pods/app";

/// The clusters with nodes that a run has made.
#[derive(Default)]
pub struct Nodes(TestClusters);

impl Nodes {
    pub async fn install(plane: &Plane, image: &str) -> Self {
        let (nodes, parameters) = (Self::default(), json!({"nodes": 1, "images": [BUSYBOX]}));
        let spec = json!({"docker": {"image": image}, "profiles": [{"name": "docker", "parameters": parameters}]});
        plane
            .apply_all([object(Kind::ProviderConfig, "docker", spec), object(Kind::Namespace, PURPOSE, Value::Null)])
            .await;
        plane.purposes(json!({PURPOSE: nodes.0.purpose()})).await;
        nodes
    }

    /// The ids of their containers.
    pub fn containers(&self) -> Vec<String> {
        self.0.containers()
    }

    /// Requests a cluster, keeps it for a while and releases it, again and again.
    pub async fn use_clusters(&self, rig: &Rig, log: &Log, mut rng: Rng) {
        loop {
            let cluster = self.run_pod(rig, log).await;
            // Faults hit the cluster meanwhile. Its pod must recover from them, unless a restore has taken the grant
            // away.
            sleep(Duration::from_secs(rng.u64(60..180))).await;
            while !runs_pod(&cluster).await && is_granted(rig, &cluster).await {
                sleep(Duration::from_secs(1)).await;
            }
            for kind in [Kind::AccessRequest, Kind::ClusterRequest] {
                let _ = timeout(CALL, rig.plane.api.delete(&Plane::path(kind, REQUEST), json!({}))).await;
            }
        }
    }

    /// Returns once a pod runs on the user's cluster, however long that takes.
    pub async fn run_pod(&self, rig: &Rig, log: &Log) -> Plane {
        loop {
            let attempt = async {
                rig.plane.try_apply(request(REQUEST, PURPOSE)).await.ok()?;
                rig.plane.try_apply(access(REQUEST, REQUEST, "cluster-admin")).await.ok()?;
                let cluster = Plane::of(&kubeconfig(rig).await.ok()??).await;
                cluster.try_apply(busybox_pod("app", "sleep 1d")).await.ok().map(|_| cluster)
            };
            if let Ok(Some(cluster)) = timeout(CALL, attempt).await
                && runs_pod(&cluster).await
            {
                log.push(Seen::PodRan);
                return cluster;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// The containers, networks and volumes that are still there.
    pub async fn test_clusters(&self) -> Vec<String> {
        docker_objects(self.0.id()).await.concat()
    }
}

async fn kubeconfig(rig: &Rig) -> Result<Option<String>, berth_kube::Error> {
    let secrets = rig.plane.api.list(&Resource::SECRETS.within(PURPOSE)).await?;
    Ok(secrets.iter().find_map(|secret| berth_kube::secret_entries(secret).0.remove("kubeconfig")))
}

/// Whether the user's token is still the current one. If the plane does not answer, it is assumed to be.
async fn is_granted(rig: &Rig, cluster: &Plane) -> bool {
    let Ok(Ok(current)) = timeout(CALL, kubeconfig(rig)).await else { return true };
    current.is_some_and(|current| Login::parse(current.as_bytes()).unwrap().token == cluster.login.token)
}

async fn runs_pod(cluster: &Plane) -> bool {
    matches!(timeout(2 * CALL, cluster.exec("app", "true")).await, Ok(Ok(_)))
}
