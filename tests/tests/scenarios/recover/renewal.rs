//! Certificates and programs that are replaced while Berth serves.

use std::time::SystemTime;

use berth_host::lifetime;
use berth_kube::{Path, secret_entries};
use berth_tests::*;

async fn pids(berth: &Berth) -> Vec<(String, i64)> {
    let status: Value = serde_json::from_str(&berth.ok("status -o json").await).unwrap();
    let processes = status["processes"].as_array().unwrap();
    processes.iter().map(|process| (text(&process["role"]).into(), process["pid"].as_i64().unwrap())).collect()
}

#[tokio::test]
async fn everything_serves_on_after_its_first_certificate_has_expired() {
    let berth = Berth::unstarted();
    assert_says(fails(berth.command("up").env(lifetime::VARIABLE, "1y")).await, lifetime::VARIABLE);
    succeeds(berth.command("up --tls").env(lifetime::VARIABLE, "60s")).await;
    let first = berth.plane("platform").await;
    let cluster = berth.request("a --purpose dev").await;
    let credential = async || {
        let secrets = berth.plane("platform").await.api.list(&Resource::SECRETS.within("berth-system")).await.unwrap();
        let kubeconfig = secrets.iter().find_map(|secret| secret_entries(secret).0.remove("kubeconfig"));
        Plane::of(&kubeconfig.unwrap()).await
    };
    let (stored, servers) =
        (credential().await, berth.servers(&berth.plane("platform").await.list(Kind::Cluster).await[0]));
    let before = (pids(&berth).await, servers.api_server.pid());
    let views = berth.read("services/views/tls.crt");

    // The stored credential was issued last, so once it has expired, all the first certificates have.
    let end: SystemTime = lifetime::expiry(&stored.login.certificate.as_ref().unwrap().0).unwrap().into();
    until("the first credential is refused", async || {
        SystemTime::now() > end && stored.api.list(&Resource::NAMESPACES.within("")).await.is_err()
    })
    .await;
    assert_eq!(first.api.list(&Resource::NAMESPACES.within("")).await.unwrap_err().code(), Some(401));

    // Each of these makes new connections, which an expired certificate on either side would prevent.
    assert!(Plane::of(&cluster.kubeconfig()).await.may_list(Resource::NAMESPACES, "").await);
    assert!(credential().await.may_list(Resource::NAMESPACES, "").await);
    berth.file("more.json", access("more", "a", "view").to_string());
    berth.ok("publish -f more.json").await;
    let plane = Plane::of(&berth.read("kubeconfig")).await;
    assert!(plane.granted("more").await.may_list(Resource::CONFIG_MAPS, "default").await);
    eventually("views answers", async || {
        berth.plane("platform").await.api.list(&Path::fixed("/apis/tenancy.kiosk.sh/v1alpha1/spaces")).await
    })
    .await;
    assert_ne!(berth.read("services/views/tls.crt"), views);
    assert_eq!((pids(&berth).await, servers.api_server.pid()), before);
    assert!(!berth.read("logs/watcher-platform.log").contains("Unauthorized"));
}

#[tokio::test]
async fn up_from_a_new_program_replaces_the_services_while_they_serve() {
    let (berth, plane) = Berth::supervised("--replicas 2").await;
    let driver = StandIn::install(&berth, &plane, "ci").await;
    let (early, before) = (berth.request("early --purpose ci").await, pids(&berth).await);
    let new = berth.scratch.path().join("new-berth");
    succeeds(tool("cp").arg(program()).arg(&new)).await;
    let up = async || succeeds(tokio::process::Command::new(&new).arg("up").env("BERTH_DIR", &berth.folder)).await;

    let (is_done, mut served) = (std::cell::Cell::new(false), 0);
    let requests = async {
        while !is_done.get() {
            served += 1;
            berth.request(&format!("r{served} --purpose ci")).await;
            assert!(early.may_list(Resource::NAMESPACES, "").await);
        }
    };
    futures::join!(requests, async {
        up().await;
        is_done.set(true);
    });

    let after = pids(&berth).await;
    assert_eq!(before.len(), after.len());
    for ((role, old), (_, pid)) in before.iter().zip(&after) {
        let is_server = ["nats", "etcd", "apiserver", "controller-manager"].contains(&&**role);
        assert_eq!(old == pid, is_server, "{role}");
        assert!(is_server || std::fs::read_link(format!("/proc/{pid}/exe")).unwrap() == new, "{role}");
    }
    assert_eq!(driver.cluster_count(), served + 1);
    up().await;
    assert_eq!(pids(&berth).await, after);
}
