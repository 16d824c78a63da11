//! A warm claim against starting etcd and kube-apiserver by hand.

use std::time::{Duration, Instant};

use berth_host::{ControlPlane, Kubernetes, Listen};
use berth_tests::*;
use futures::StreamExt;

use crate::{median, report, seconds};

const STARTS: usize = 5;
const CLAIMS: usize = 15;

/// From starting etcd, with Berth's own flags, until the API server answers a call.
async fn by_hand(release: &Kubernetes) -> Duration {
    let folder = tempfile::tempdir().unwrap();
    let (servers, started) = (ControlPlane::self_contained(folder.path()), Instant::now());
    let api = servers.start_api(release, &Listen::default(), None).await.unwrap();
    api.list(&Resource::NAMESPACES.within("")).await.unwrap();
    let took = started.elapsed();
    servers.destroy().await.unwrap();
    took
}

/// From creating the two requests until a call with the granted kubeconfig has succeeded.
async fn claim(plane: &Plane, name: &str) -> Duration {
    let requests = Resource::from(Kind::AccessRequest).within("default");
    let mut events = Box::pin(plane.api.watch(&requests, "0").await.unwrap());
    let started = Instant::now();
    plane.api.create(&Resource::from(Kind::ClusterRequest).within("default"), &request(name, "ci")).await.unwrap();
    plane.api.create(&requests, &access(name, name, "cluster-admin")).await.unwrap();
    let kubeconfig = loop {
        let request = events.next().await.unwrap().unwrap().object;
        if let Some(kubeconfig) =
            plane.api.granted_kubeconfig(&request).await.unwrap().filter(|_| request["metadata"]["name"] == name)
        {
            break kubeconfig;
        }
    };
    Plane::of(&kubeconfig).await.api.list(&Resource::NAMESPACES.within("")).await.unwrap();
    started.elapsed()
}

pub async fn measure() -> bool {
    let (release, mut starts, mut claims) = (Kubernetes::standard().unwrap(), Vec::new(), Vec::new());
    for _ in 0..STARTS {
        starts.push(by_hand(&release).await);
    }
    let (berth, plane) = Berth::up("").await;
    plane.purposes(json!({"ci": purpose("local", "Exclusive", json!({"warm": 2}))})).await;
    for round in 0..CLAIMS {
        plane.all_in(Kind::Cluster, 2, "Ready").await;
        // A pool normally stands ready for a while. A new cluster's controllers are busy for their first moments.
        tokio::time::sleep(Duration::from_secs(2)).await;
        claims.push(claim(&plane, &format!("r{round}")).await);
        berth.ok(&format!("release r{round}")).await;
    }
    let (slowest, start, claim) = (*claims.iter().max().unwrap(), median(starts), median(claims));
    report(&format!("etcd and kube-apiserver by hand, median of {STARTS}"), seconds(start), "", true);
    report(&format!("warm claim to first call, median of {CLAIMS}"), seconds(claim), "aim: 0.100 s", true);
    report("  the slowest", seconds(slowest), "", true);
    let ratio = start.div_duration_f64(claim);
    report("  times as fast", format!("{ratio:.1}"), "at least 20", ratio >= 20.0)
}
