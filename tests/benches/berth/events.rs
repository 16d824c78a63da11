//! How long one user's request takes while another user sends large events, compared with when nobody does.

use std::time::{Duration, Instant};

use berth_tests::*;
use futures::StreamExt;

use crate::{compare, median, report, seconds};

const EVENTS: usize = 8;
const REQUESTS: usize = 41;
const PAUSE: Duration = Duration::from_millis(100);

/// From sending a ClusterRequest as an event until a watch shows it as granted.
async fn time_to_grant(plane: &Plane, user: &mut BusUser, name: &str) -> Duration {
    let this_request =
        Resource::from(Kind::ClusterRequest).within("default").with("fieldSelector", &format!("metadata.name={name}"));
    let mut changes = Box::pin(plane.api.watch(&this_request, "0").await.unwrap());
    tokio::time::sleep(PAUSE).await;
    let started = Instant::now();
    user.send(name, "apply", request(name, "bench").to_string()).await;
    while in_time(changes.next()).await.unwrap().unwrap().object["status"]["phase"] != "Granted" {}
    let took = started.elapsed();
    user.result(name).await;
    took
}

/// 3.6 MB of YAML that holds 9,000 ClusterRequests, which are stored and stay pending.
fn many_objects() -> String {
    let document = |n: usize| {
        let document = format!(
            "---\napiVersion: {}\nkind: ClusterRequest\nmetadata:\n  name: r{n}\n  namespace: team\n\
             spec:\n  purpose: unknown\n# ",
            Kind::ClusterRequest.api_version()
        );
        format!("{document:x<399}\n")
    };
    (0..9000).map(document).collect()
}

pub async fn measure() -> bool {
    let (berth, plane) = Berth::up("--workers 0").await;
    plane.purposes(json!({"bench": purpose("local", "Shared", json!({}))})).await;
    let (mut team, mut user) = (BusUser::team(&berth, "team").await, BusUser::admin(&berth).await);
    let mut met = true;
    // The events of many objects come last, since the team's queue is still busy with them at the end.
    for (id, shape, event) in [("one", "one object", large_event("team")), ("many", "9,000 objects", many_objects())] {
        let (mut alone, mut beside, mut answered) = (Vec::new(), Vec::new(), 0);
        for n in 0..REQUESTS {
            alone.push(time_to_grant(&plane, &mut user, &format!("{id}-alone-{n}")).await);
        }
        for n in 0..EVENTS {
            team.send(&format!("{id}-{n}"), "apply", event.clone()).await;
        }
        while answered < EVENTS && (id == "one" || beside.len() < REQUESTS) {
            beside.push(time_to_grant(&plane, &mut user, &format!("{id}-beside-{}", beside.len())).await);
            answered += team.arrived().len();
        }
        let (what, slowest) =
            (format!("request beside {EVENTS} events of {shape}, median"), beside.iter().max().copied());
        met &= compare(&what, median(beside), median(alone), 3.0);
        report("  the slowest", seconds(slowest.unwrap()), "", true);
    }
    met
}
