//! One worker's memory with 100 targets, in a fleet of 1,000 and of 100,000. The worker and NATS are real, and one real
//! API server answers for its targets. The plane is SIMULATED, and the other workers are only heartbeats.

use std::{cell::Cell, time::Duration};

use berth_bus::{Bus, Context, Role, presence::Heartbeat};
use berth_model::{DnsLabel, Key, well_known};
use berth_tests::*;

use crate::{
    footprint::megabytes,
    profile::Profile,
    report,
    simulated_plane::{Simulated, start_bus},
};

const TARGETS: usize = 100;
const ROUNDS: usize = 5;

fn cluster(n: usize) -> (Key, Value) {
    let name = format!("c{n}");
    let mut cluster = object(Kind::Cluster, &name, json!({"profile": "quick", "tenancy": "Exclusive"}));
    cluster["metadata"]["finalizers"] = json!([well_known::PROVIDER_FINALIZER]);
    cluster["metadata"]["labels"] = json!({well_known::PROVIDER: "default"});
    (
        Key::platform(Kind::Cluster, "default", &name).unwrap(),
        annotated(cluster, well_known::WORKER, &format!("w{}", n / TARGETS)),
    )
}

/// Sends the heartbeats of every worker but the first.
async fn send_heartbeats(berth: &Berth, workers: usize) {
    let context = Context::read(&berth.folder.join("services/provider-default/bus.json")).unwrap();
    let (bus, role) = (Bus::connect(&context).await.unwrap(), Role::Provider(DnsLabel::fixed("default")));
    for number in 2.. {
        for n in 1..workers {
            let id = format!("w{n}").parse().unwrap();
            bus.beat(&role, &Heartbeat { id, number, host: String::new(), leading: false, leaving: false }).await;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// The median of the worker's memory in MB, over several starts.
async fn memory(target: &Plane, fleet: usize) -> f64 {
    let (berth, granted) = (Berth::unstarted(), Cell::new(0));
    let _nats = start_bus(&berth, &["platform".into()]).await;
    let plane = Simulated::new(&berth, "platform", &granted).await;
    let _driver = StandIn::link(&berth, target, "quick");
    let mut config =
        object(Kind::ProviderConfig, "quick", json!({"exec": {"program": "quick"}, "profiles": [{"name": "quick"}]}));
    config["spec"]["provider"] = "default".into();
    plane.create(Key::platform(Kind::ProviderConfig, "", "quick").unwrap(), config);

    let work = async {
        for first in (0..fleet).step_by(1000) {
            (first..first + 1000).map(cluster).for_each(|(key, cluster)| plane.create(key, cluster));
            until("the clusters are on the bus", async || plane.published.get() >= first + 1000).await;
        }
        let mut samples = Vec::new();
        for _ in 0..ROUNDS {
            let mut worker = berth.spawn("provider --id w0");
            let is_ready = |n| plane.store.borrow().get(&cluster(n).0).unwrap()["status"]["phase"] == "Ready";
            until("its clusters are ready", async || (0..TARGETS).all(is_ready)).await;
            // A restarted worker finds them Ready, and needs a moment to connect to each again.
            tokio::time::sleep(Duration::from_secs(8)).await;
            samples.push(megabytes(worker.id().unwrap() as i32));
            if samples.len() == ROUNDS && fleet == 1000 {
                tokio::time::sleep(Duration::from_secs(25)).await;
                let profile = Profile::start(&berth);
                tokio::time::sleep(Duration::from_secs(60)).await;
                print!("with {TARGETS} quiet targets:{}", profile.finish());
            }
            worker.kill().await.unwrap();
        }
        samples.sort_by(f64::total_cmp);
        samples[ROUNDS / 2]
    };
    let memory = tokio::select! {
        memory = work => memory,
        _ = async { tokio::join!(plane.run(), send_heartbeats(&berth, fleet / TARGETS)) } => unreachable!(),
    };
    report(
        &format!("a worker with {TARGETS} of {fleet} clusters, median of {ROUNDS}"),
        format!("{memory:.1} MB"),
        "",
        true,
    );
    memory
}

pub async fn measure() -> bool {
    let (_berth, target) = Berth::up("").await;
    let (small, large) = (memory(&target, 1000).await, memory(&target, 100_000).await);
    report("  times as much", format!("{:.2}", large / small), "at most 1.2", large / small <= 1.2)
}
