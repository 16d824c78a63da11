//! 300,000 requests and 100,000 clusters. NATS and the deciding services are real; the planes and their watchers are
//! SIMULATED.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use berth_model::Key;
use berth_tests::*;
use futures::future::join_all;

use crate::{
    compare,
    footprint::megabytes,
    report, seconds,
    simulated_plane::{Simulated, start_bus},
};

const TENANT_PLANES: usize = 10;
const REQUESTS: usize = 300_000;
const TENANTS_PER_CLUSTER: usize = 3;
/// The most requests that are pending at one time.
const WINDOW: usize = 1000;
const SERVICES: [&str; 4] = ["scheduler", "access-granter", "tenancy", "provider"];

pub async fn measure() -> bool {
    let (berth, granted) = (Berth::unstarted(), Cell::new(0));
    let names: Vec<String> =
        ["platform".into()].into_iter().chain((0..TENANT_PLANES).map(|n| format!("team-{n}"))).collect();
    let nats = start_bus(&berth, &names).await;
    let planes = join_all(names.iter().map(|name| Simulated::new(&berth, name, &granted))).await;

    let mappings =
        json!({"purposeMappings": {"shared": purpose("none", "Shared", json!({"tenancyCount": TENANTS_PER_CLUSTER}))}});
    let config = Key::platform(Kind::SchedulerConfig, "", "default").unwrap();
    planes[0].create(config, object(Kind::SchedulerConfig, "default", mappings));

    let work = async {
        let mut services = SERVICES.map(|service| berth.spawn(service));
        let (mut asked, mut tenths) = (0, Vec::new());
        let mut grant = async |count: usize| {
            let (started, mut moved) = (Instant::now(), (0, Instant::now()));
            while granted.get() < count {
                let more = asked..count.min(granted.get() + WINDOW);
                asked += more.map(|n| planes[1 + n % TENANT_PLANES].ask(n)).count();
                moved = if moved.0 == granted.get() { moved } else { (granted.get(), Instant::now()) };
                assert!(moved.1.elapsed() < PATIENCE, "no grant after {}", moved.0);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            started.elapsed()
        };
        grant(1).await;
        let empty = megabytes(services[0].id().unwrap() as i32);
        for tenth in 1..=10 {
            tenths.push(grant(REQUESTS * tenth / 10).await);
        }
        let clusters = planes[0].store.borrow().iter().filter(|(key, _)| key.kind() == Kind::Cluster).count();
        let show = |what: &str, figure: String| report(&format!("simulated planes: {what}"), figure, "", true);
        show(&format!("{REQUESTS} requests, {clusters} clusters made"), seconds(tenths.iter().sum()));
        show(
            "each tenth",
            tenths.iter().map(|tenth| format!("{:.0}", tenth.as_secs_f64())).collect::<Vec<_>>().join(" "),
        );
        let mut met = compare("simulated planes: the last tenth, against the first", tenths[9], tenths[0], 1.2);
        let each = (megabytes(services[0].id().unwrap() as i32) - empty) * 1000.0 / REQUESTS as f64;
        met &= report(
            "simulated planes: the scheduler's memory for each request",
            format!("{each:.2} kB"),
            "at most 2 kB",
            each <= 2.0,
        );
        for (name, process) in SERVICES.into_iter().zip(&services).chain([("NATS", &nats)]) {
            show(&format!("memory of {name}"), format!("{:.0} MB", megabytes(process.id().unwrap() as i32)));
        }
        let stored = walk(&berth.folder.join("nats")).into_iter().filter_map(|file| file.metadata().ok());
        show("the bus on disk", format!("{} MB", stored.map(|file| file.len()).sum::<u64>() / 1_000_000));
        services[0].kill().await.unwrap();
        services[0] = berth.spawn("scheduler");
        show("a grant after the scheduler's restart", seconds(grant(REQUESTS + 1).await));
        met
    };
    let met = tokio::select! { met = work => met,
    _ = join_all(planes.iter().map(Simulated::run)) => unreachable!(), };
    let platform = planes[0].store.borrow();
    let fullest = platform.iter().map(|(_, cluster)| tenants(cluster).len()).max().unwrap();
    met & report(
        "simulated planes: tenants of the fullest cluster",
        fullest.to_string(),
        &format!("at most {TENANTS_PER_CLUSTER}"),
        fullest <= TENANTS_PER_CLUSTER,
    )
}
