//! How soon a real cluster refuses a token.

use std::time::{Duration, Instant, SystemTime};

use berth_tests::*;

use crate::{median, report, seconds};

const ROUNDS: usize = 5;
/// How many grants are queued ahead of a deletion.
const BACKLOG: usize = 500;
/// The worker keeps issuing grants while the backlog is being counted, so this many more are queued as a margin.
const SPARE: usize = 50;

/// Polls until the cluster refuses this user's token. It gets one object instead of listing, because a list that is
/// allowed can wait 100 ms for the API server's cache.
async fn await_refusal(user: &Plane) {
    loop {
        match user.api.get(&Resource::CONFIG_MAPS.object("default", "absent")).await {
            Ok(_) => tokio::time::sleep(Duration::from_millis(5)).await,
            Err(error) if matches!(error.code(), Some(401 | 403)) => return,
            Err(error) => panic!("neither allowed nor refused: {error}"),
        }
    }
}

fn view_request(name: &str, cluster: &str) -> Value {
    let token = json!({"roleRefs": [{"kind": "ClusterRole", "name": "view"}]});
    object(Kind::AccessRequest, name, json!({"clusterRef": {"name": cluster, "namespace": "default"}, "token": token}))
}

/// Deletes a request, and returns how long its token went on working.
async fn time_to_stop(plane: &Plane, name: &str, user: &Plane) -> Duration {
    assert!(user.may_list(Resource::CONFIG_MAPS, "default").await);
    let started = Instant::now();
    plane.delete(Kind::AccessRequest, name).await;
    await_refusal(user).await;
    started.elapsed()
}

/// A burst of AccessRequests for the cluster `prod`, which keeps a backlog of grants queued.
struct Burst<'a> {
    plane: &'a Plane,
    created: usize,
}

impl Burst<'_> {
    /// How many of them have no token yet.
    async fn queued(&self) -> usize {
        let is_issued = |access: &&Value| {
            text(&access["spec"]["request"]["name"]).starts_with("burst-") && access["status"]["phase"] == "Granted"
        };
        self.created - self.plane.list(Kind::Access).await.iter().filter(is_issued).count()
    }

    /// Creates requests until [`BACKLOG`] are queued.
    async fn top_up(&mut self) {
        loop {
            let queued = self.queued().await;
            if queued >= BACKLOG + SPARE {
                return;
            }
            let end = self.created + BACKLOG + 2 * SPARE - queued;
            assert!(end <= 20 * BACKLOG, "grants are issued as fast as they are asked for");
            self.plane.apply_all((self.created..end).map(|n| view_request(&format!("burst-{n}"), "prod"))).await;
            self.created = end;
        }
    }
}

async fn behind_grants(plane: &Plane) -> bool {
    plane.apply(object(Kind::Cluster, "other", json!({"profile": "local", "tenancy": "Shared"}))).await;
    plane.phase(Kind::Cluster, "other", "Ready").await;
    plane
        .apply(object(Kind::AccessPolicy, "open", json!({"roleRefs": [{"kind": "ClusterRole", "name": "view"}]})))
        .await;
    let clusters = ["prod", "other"];
    let (mut idle, mut loaded, mut later) = ([vec![], vec![]], [vec![], vec![]], Vec::new());
    for round in 0..ROUNDS {
        for (index, cluster) in clusters.into_iter().enumerate() {
            let name = format!("{cluster}-{round}");
            plane.apply_all([view_request("idle", cluster), view_request(&name, cluster)]).await;
            let (first, second) = (plane.granted("idle").await, plane.granted(&name).await);
            idle[index].push(time_to_stop(plane, "idle", &first).await);
            plane.gone(Kind::AccessRequest, "idle").await;
            later.push((index, name, second));
        }
    }
    let (mut burst, mut fewest) = (Burst { plane, created: 0 }, usize::MAX);
    for (index, name, user) in later {
        burst.top_up().await;
        loaded[index].push(time_to_stop(plane, &name, &user).await);
        fewest = fewest.min(burst.queued().await);
    }
    let mut met = true;
    for ((place, idle), loaded) in ["the same", "another"].into_iter().zip(idle).zip(loaded) {
        let (idle, loaded) = (median(idle), median(loaded));
        let limit = (3 * idle).max(Duration::from_millis(500));
        let what = format!("token refused behind {BACKLOG} grants, on {place} cluster");
        met &= report(&what, seconds(loaded), &format!("at most {}", seconds(limit)), loaded <= limit);
        report("  on the idle installation", seconds(idle), "", true);
    }
    met & report(
        "  grants still queued afterwards, fewest",
        fewest.to_string(),
        &format!("at least {BACKLOG}"),
        fewest >= BACKLOG,
    )
}

pub async fn measure() -> bool {
    let (_berth, plane) = Berth::up("").await;
    plane.apply(object(Kind::Cluster, "prod", json!({"profile": "local", "tenancy": "Shared"}))).await;
    plane.phase(Kind::Cluster, "prod", "Ready").await;
    let (viewing, mut met) = (json!({"roleRefs": [{"kind": "ClusterRole", "name": "view"}]}), true);
    for cause in ["its ttl", "its request's deletion", "a policy change"] {
        let mut slowest = Duration::ZERO;
        for _ in 0..ROUNDS {
            plane.apply(object(Kind::AccessPolicy, "open", viewing.clone())).await;
            let spec = json!({"clusterRef": {"name": "prod", "namespace": "default"}, "token": viewing, "ttl": if cause == "its ttl" { "3s" } else { "1h" }});
            let created: berth_model::Time =
                text(&plane.apply(object(Kind::AccessRequest, "a", spec)).await["metadata"]["creationTimestamp"])
                    .parse()
                    .unwrap();
            let user = plane.granted("a").await;
            assert!(user.may_list(Resource::CONFIG_MAPS, "default").await);
            if cause == "its ttl" {
                tokio::time::sleep(
                    (SystemTime::from(created) + Duration::from_secs(3)).duration_since(SystemTime::now()).unwrap(),
                )
                .await;
            }
            let started = Instant::now();
            match cause {
                "its request's deletion" => plane.delete(Kind::AccessRequest, "a").await,
                "a policy change" => {
                    drop(plane.patch(Kind::AccessPolicy, "open", json!({"spec": {"namespaces": ["other"]}})).await)
                }
                _ => {}
            }
            await_refusal(&user).await;
            slowest = slowest.max(started.elapsed());
            plane.delete(Kind::AccessPolicy, "open").await;
            plane.delete(Kind::AccessRequest, "a").await;
            plane.gone(Kind::AccessRequest, "a").await;
        }
        met &= report(
            &format!("token refused after {cause}, slowest of {ROUNDS}"),
            seconds(slowest),
            "at most 2 s",
            slowest <= Duration::from_secs(2),
        );
    }
    met & behind_grants(&plane).await
}
