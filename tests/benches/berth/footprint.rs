//! The services' memory, their writes while idle, and how soon they grant requests after a restart.

use std::time::{Duration, Instant};

use berth_tests::*;

use crate::{profile::Profile, report, scheduling::SHARED, seconds};

const SERVICES: [&str; 6] = ["watcher-platform", "scheduler", "access-granter", "tenancy", "views", "provider-1"];
const REST: Duration = Duration::from_secs(10);

/// A process' resident memory.
pub fn megabytes(pid: i32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    kibibytes.unwrap() as f64 * 1.024 / 1000.0
}

/// Each service's resident memory, against a limit in MB.
pub async fn memory(berth: &Berth, state: &str, limit: u64) -> bool {
    let mut met = true;
    for service in SERVICES {
        let megabytes = megabytes(berth.pid(service).await);
        met &= report(
            &format!("memory of {service}, {state}"),
            format!("{megabytes:.1} MB"),
            &format!("under {limit} MB"),
            megabytes < limit as f64,
        );
    }
    met
}

/// Measures with the objects that the bursts of `scheduling.rs` have left in the plane: 10,500 requests and 1,000
/// clusters.
pub async fn under_load(berth: &Berth, plane: &Plane) -> bool {
    let mut met = memory(berth, "loaded", 200).await;
    // Count the writes with the API server's metrics and not the watcher's, because the watcher may still be publishing
    // the end of a burst.
    let plurals: Vec<_> = Kind::ALL.iter().map(|kind| kind.plural()).chain(["secrets"]).collect();
    let written = async || plane.calls_of(&["POST", "PUT", "PATCH", "APPLY", "DELETE"], &plurals).await;
    let before = written().await;
    tokio::time::sleep(REST).await;
    let writes = written().await - before;
    met &= report(
        &format!("writes to the plane in {} s at rest", REST.as_secs()),
        writes.to_string(),
        "none",
        writes == 0,
    );

    for (n, services) in [&["scheduler"][..], &["scheduler", "watcher-platform"]].into_iter().enumerate() {
        berth.ok("up").await;
        for service in services {
            berth.kill(service).await;
        }
        let (profile, started) = (Profile::start(berth), Instant::now());
        let _running: Vec<_> =
            services.iter().map(|service| berth.spawn(service.trim_end_matches("-platform"))).collect();
        plane.place(request(&format!("after-{n}"), SHARED)).await;
        let took = started.elapsed();
        met &= report(
            &format!("granting again after a restart of {}", services.join(" and ")),
            seconds(took),
            "at most 3 s",
            took <= Duration::from_secs(3),
        );
        print!("{}", profile.finish());
    }
    met
}
