//! 32 workers against one, with 48 clusters for each and a driver that takes ten seconds.

use std::time::{Duration, Instant};

use berth_kube::WatchEvent;
use berth_tests::*;
use futures::StreamExt;

use crate::{profile::Profile, report, seconds};

const CLUSTERS_PER_WORKER: usize = 48;
const WORKERS: usize = 32;

/// From creating the first request until the last cluster is Ready.
async fn provision(workers: usize) -> Duration {
    let clusters = CLUSTERS_PER_WORKER * workers;
    let (berth, plane) = Berth::up(&format!("--workers {workers}")).await;
    let driver = StandIn::install(&berth, &plane, "slow").await;
    driver.hook("sleep 10");
    let profile = Profile::start(&berth);
    let (started, mut ready) = (Instant::now(), std::collections::HashSet::new());
    let watch = async {
        // The API server ends a watch that falls behind. A new watch first delivers all existing objects, so none is
        // missed.
        while ready.len() < clusters {
            let mut events = Box::pin(plane.api.watch(&Resource::from(Kind::Cluster).within(""), "").await.unwrap());
            while ready.len() < clusters
                && let Some(Ok(WatchEvent { object, .. })) = events.next().await
            {
                ready.extend((object["status"]["phase"] == "Ready").then(|| name_of(&object["metadata"])));
            }
        }
    };
    tokio::join!(plane.apply_all((0..clusters).map(|n| request(&format!("r{n}"), "slow"))), watch);
    let took = started.elapsed();
    assert_eq!(driver.calls("ensure"), clusters);
    report(&format!("{clusters} clusters, 10 s driver, --workers {workers}"), seconds(took), "", true);
    print!("{}", profile.finish());
    let writes = plane.calls_of(&["POST", "PATCH", "APPLY"], &["clusters"]).await;
    report(
        "  writes to each Cluster, failed ones included",
        format!("{:.2}", writes as f64 / clusters as f64),
        "",
        true,
    );
    took
}

pub async fn measure() -> bool {
    let (one, many) = (provision(1).await, provision(WORKERS).await);
    let ratio = WORKERS as f64 * one.div_duration_f64(many);
    report("32 workers, times as many clusters a second", format!("{ratio:.1}"), "at least 26", ratio >= 26.0)
}
