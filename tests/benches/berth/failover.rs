//! How soon a failure is noticed, and its work taken over.

use std::time::{Duration, Instant};

use berth_tests::*;

use crate::{report, seconds};

async fn within(limit: u64, what: &str, wait: impl Future<Output = impl Sized>) -> bool {
    let started = Instant::now();
    wait.await;
    report(
        what,
        seconds(started.elapsed()),
        &format!("at most {limit} s"),
        started.elapsed() <= Duration::from_secs(limit),
    )
}

pub async fn measure() -> bool {
    let (berth, plane) = Berth::up("--workers 3 --replicas 2").await;
    let (driver, proxy) = (StandIn::install(&berth, &plane, "quick").await, Proxy::to(&plane.login.server).await);
    driver.prints(
        &Login { server: format!("https://{}", proxy.address), ..plane.login.clone() }.to_yaml("cluster", "admin"),
    );
    let (cluster, mut met) = (plane.place(request("a", "quick")).await, true);
    for (name, sent, limit) in [("SIGTERM", Signal::TERM, 1), ("SIGKILL", Signal::KILL, 15)] {
        let owner = annotation(&plane.phase(Kind::Cluster, &cluster, "Ready").await, "berth.dev/worker").to_owned();
        signal(berth.pid(&owner).await, sent);
        let moved = plane.wait(Kind::Cluster, &cluster, |cluster| annotation(cluster, "berth.dev/worker") != owner);
        met &= within(limit, &format!("{name} of a worker until its cluster has another"), moved).await;
    }
    for service in ["watcher-platform", "scheduler", "access-granter"] {
        berth
            .kill(&if berth.metric(service, "leader").await == 1 { service.into() } else { format!("{service}.2") })
            .await;
        let served = async {
            plane.apply_all([request(service, "quick"), access(service, service, "view")]).await;
            plane.granted(service).await
        };
        met &= within(15, &format!("SIGKILL of the leading {service} until a grant"), served).await;
    }
    proxy.fall_silent();
    met & within(
        15,
        "a target falls silent until it shows as not Ready",
        plane.phase(Kind::Cluster, &cluster, "Not Ready"),
    )
    .await
}

/// Kills each process of a supervised installation in turn. After each kill it deletes an AccessRequest as soon as the
/// plane accepts the deletion, and measures how long the request's token keeps working.
pub async fn measure_supervision() -> bool {
    let (berth, plane) = Berth::supervised("").await;
    let (cluster, mut met) = (plane.place(request("a", "dev")).await, true);
    let servers = berth.servers(&plane.phase(Kind::Cluster, &cluster, "Ready").await);
    let all = berth.pids().await;
    let of_cluster = [&servers.etcd, &servers.api_server, &servers.controllers];
    let of_cluster = of_cluster.map(|daemon| (format!("cluster-{}", daemon.name), daemon.pid().unwrap()));
    for (name, pid) in all.clone().into_iter().chain(of_cluster) {
        plane.apply(access(&name, "a", "view")).await;
        let holder = plane.granted(&name).await;
        signal(pid, Signal::KILL);
        let revoked = async {
            let path = Plane::path(Kind::AccessRequest, &name);
            eventually("the request is deleted", async || plane.api.delete(&path, json!({})).await).await;
            holder.await_refusal().await;
        };
        met &= within(15, &format!("SIGKILL of {name} until a token stops"), revoked).await;
        until("all run again", async || berth.pids().await.len() == all.len() && servers.is_running()).await;
    }
    met
}
