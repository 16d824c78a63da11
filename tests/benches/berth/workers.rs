//! Eight workers against one, with a driver that takes three seconds.

use std::time::{Duration, Instant};

use berth_kube::WatchEvent;
use berth_tests::*;
use futures::StreamExt;

use crate::{profile::Profile, report, seconds};

const CLUSTERS: usize = 192;

/// From creating the first request until the last cluster is Ready.
async fn provision(workers: usize) -> Duration {
    let (berth, plane) = Berth::up(&format!("--workers {workers}")).await;
    let driver = StandIn::install(&berth, &plane, "slow").await;
    driver.hook("sleep 3");
    let profile = Profile::start(&berth);
    let (started, mut ready) = (Instant::now(), std::collections::HashSet::new());
    let watch = async {
        // The server ends a watch that falls behind. A new one starts with what exists.
        while ready.len() < CLUSTERS {
            let mut events = Box::pin(plane.api.watch(&Resource::from(Kind::Cluster).within(""), "").await.unwrap());
            while ready.len() < CLUSTERS
                && let Some(Ok(WatchEvent { object, .. })) = events.next().await
            {
                ready.extend((object["status"]["phase"] == "Ready").then(|| name_of(&object["metadata"])));
            }
        }
    };
    tokio::join!(plane.apply_all((0..CLUSTERS).map(|n| request(&format!("r{n}"), "slow"))), watch);
    let took = started.elapsed();
    assert_eq!(driver.calls("ensure"), CLUSTERS);
    report(&format!("{CLUSTERS} clusters, 3 s driver, --workers {workers}"), seconds(took), "", true);
    print!("{}", profile.finish());
    let writes = plane.calls_of(&["POST", "PATCH", "APPLY"], &["clusters"]).await;
    report(
        "  writes to each Cluster, failed ones included",
        format!("{:.2}", writes as f64 / CLUSTERS as f64),
        "",
        true,
    );
    took
}

pub async fn measure() -> bool {
    let (eight, one) = (provision(8).await, provision(1).await);
    let ratio = one.div_duration_f64(eight);
    report("eight workers, times as fast", format!("{ratio:.2}"), "at least 7", ratio >= 7.0)
}
