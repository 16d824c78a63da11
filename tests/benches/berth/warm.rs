//! Getting a cluster from a warm pool, compared with starting etcd and kube-apiserver by hand.

use std::time::{Duration, Instant};

use berth_host::{ControlPlane, Kubernetes, Listen};
use berth_tests::*;
use futures::StreamExt;

use crate::{median, report, seconds};

const STARTS: usize = 5;
const CLAIMS: usize = 15;

/// Makes a read that needs both authentication and an RBAC role.
async fn first_call(api: &Api) {
    api.get(&Resource::NAMESPACES.object("", "kube-system")).await.unwrap().unwrap();
}

/// From starting etcd, with Berth's own flags, until the API server answers a call.
async fn by_hand(release: &Kubernetes) -> Duration {
    let folder = tempfile::tempdir().unwrap();
    let (servers, started) = (ControlPlane::self_contained(folder.path()), Instant::now());
    let api = servers.start_api(release, &Listen::default(), None).await.unwrap();
    first_call(&api).await;
    let took = started.elapsed();
    servers.destroy().await.unwrap();
    took
}

/// From creating the two requests until a call with the granted kubeconfig has succeeded.
async fn claim(plane: &Plane, name: &str) -> Duration {
    let requests = Resource::from(Kind::AccessRequest).within("default");
    let mut events = Box::pin(plane.api.watch(&requests, "0").await.unwrap());
    let started = Instant::now();
    let create = async |kind: Kind, object: Value| {
        plane.api.create(&Resource::from(kind).within("default"), &object).await.unwrap()
    };
    tokio::join!(
        create(Kind::ClusterRequest, request(name, "ci")),
        create(Kind::AccessRequest, access(name, name, "cluster-admin"))
    );
    let kubeconfig = loop {
        let request = events.next().await.unwrap().unwrap().object;
        if let Some(kubeconfig) =
            plane.api.granted_kubeconfig(&request).await.unwrap().filter(|_| request["metadata"]["name"] == name)
        {
            break kubeconfig;
        }
    };
    first_call(&Plane::of(&kubeconfig).await.api).await;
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
        // Let the pooled clusters settle, as they normally would before they are claimed. A new cluster's controllers
        // are busy at first.
        tokio::time::sleep(Duration::from_secs(2)).await;
        claims.push(claim(&plane, &format!("r{round}")).await);
        berth.ok(&format!("release r{round}")).await;
    }
    let (slowest, start, claim) = (*claims.iter().max().unwrap(), median(starts), median(claims));
    report(&format!("etcd and kube-apiserver by hand, median of {STARTS}"), seconds(start), "", true);
    report(&format!("warm claim to first call, median of {CLAIMS}"), seconds(claim), "", true);
    report("  the slowest", seconds(slowest), "", true);
    let ratio = start.div_duration_f64(claim);
    report("  times as fast", format!("{ratio:.1}"), "at least 45", ratio >= 45.0)
}
