//! A cold `local` cluster against starting its three programs by hand.

use std::time::{Duration, Instant};

use berth_host::{ControlPlane, Flavour, Kubernetes, Listen};
use berth_tests::*;
use futures::StreamExt;

use crate::{compare, median, report, seconds};

const STARTS: usize = 5;

/// Times starting etcd, kube-apiserver and the controller manager directly, with the flags that Berth uses. It ends
/// when the controller manager has done the initial work that a user of the cluster depends on.
async fn by_hand(release: &Kubernetes) -> Duration {
    let folder = tempfile::tempdir().unwrap();
    let (servers, started) = (ControlPlane::self_contained(folder.path()), Instant::now());
    let api = servers.start_api(release, &Listen::default(), None).await.unwrap();
    servers.start_controllers(&api, release, Flavour::Cluster).await.unwrap();
    let took = started.elapsed();
    servers.destroy().await.unwrap();
    took
}

/// From creating a request for the purpose `cold` until its Cluster is Ready.
pub async fn by_berth(plane: &Plane) -> Duration {
    let mut events = Box::pin(plane.api.watch(&Resource::from(Kind::Cluster).within(""), "").await.unwrap());
    let started = Instant::now();
    plane.apply(request("cold", "cold")).await;
    let is_done = |cluster: Value| cluster["spec"]["purposes"][0] == "cold" && cluster["status"]["phase"] == "Ready";
    while !is_done(in_time(events.next()).await.unwrap().unwrap().object) {}
    let took = started.elapsed();
    plane.delete(Kind::ClusterRequest, "cold").await;
    plane.gone(Kind::ClusterRequest, "cold").await;
    took
}

pub async fn measure() -> bool {
    let (release, (_berth, plane)) = (Kubernetes::standard().unwrap(), Berth::up("").await);
    plane.purposes(json!({"cold": purpose("local", "Exclusive", json!({}))})).await;
    report("a worker's first local cluster", seconds(by_berth(&plane).await), "", true);
    let (mut measured, mut baseline) = (Vec::new(), Vec::new());
    for _ in 0..STARTS {
        measured.push(by_berth(&plane).await);
        baseline.push(by_hand(&release).await);
    }
    compare(&format!("a cold local cluster, median of {STARTS}"), median(measured), median(baseline), 1.0)
}
