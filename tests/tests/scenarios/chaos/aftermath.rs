//! The checks after the last fault: every request is served, the writes stop, and releasing everything leaves nothing.

use std::time::Duration;

use berth_tests::*;
use tokio::time::{Instant, sleep};

use super::{
    Log,
    check::{self, Seen},
    nodes,
    rig::{Rig, SITES},
    workload::{SPACES, Workload},
};

/// The system counts as quiet after this long without a write to the plane or a target. It is longer than the interval
/// between a worker's probes.
const QUIET_PERIOD: Duration = Duration::from_secs(5);

/// One line for each problem.
type Findings = anyhow::Result<Vec<String>>;

/// Waits until `find_problems` finds none and nothing is written for [`QUIET_PERIOD`]. Returns how long it took for
/// that period to begin, or the problems that remain after `limit`.
pub async fn await_quiet(
    log: &Log,
    limit: Duration,
    find_problems: impl AsyncFn() -> Findings,
) -> Result<Duration, Vec<String>> {
    let (started, mut healthy_since) = (Instant::now(), None);
    loop {
        let mut problems = find_problems().await.unwrap_or_else(|error| vec![format!("cannot look: {error:#}")]);
        healthy_since = problems.is_empty().then(|| healthy_since.unwrap_or_else(Instant::now));
        let (written, key) = log.last_write();
        match healthy_since.map(|since| since.max(written)) {
            Some(since) if since.elapsed() >= QUIET_PERIOD => return Ok(since - started),
            since if since.unwrap_or_else(Instant::now) > started + limit => {
                problems.extend((written.elapsed() < QUIET_PERIOD).then(|| format!("{key} is still written")));
                return Err(problems);
            }
            _ => sleep(Duration::from_millis(500)).await,
        }
    }
}

fn describe(object: &Value) -> String {
    let (meta, status) = (&object["metadata"], &object["status"]);
    format!("{} {} {} {} {}", object["kind"], name_of(meta), status["phase"], meta["finalizers"], message(object))
}

async fn list(rig: &Rig, kind: Kind) -> anyhow::Result<Vec<Value>> {
    Ok(rig.plane.api.list(&Resource::from(kind).within("")).await?)
}

/// The objects that are not yet Ready, denied or deleted, and the events that are still queued.
pub async fn unfinished(rig: &Rig) -> Findings {
    let (requests, mut problems) = (list(rig, Kind::ClusterRequest).await?, Vec::new());
    let is_orphaned = |grant: &Value| {
        let holder = &grant["spec"]["requestRef"]["name"];
        !holder.is_null() && requests.iter().all(|request| request["metadata"]["name"] != *holder)
    };
    for kind in
        [Kind::ClusterRequest, Kind::Cluster, Kind::AccessRequest, Kind::Access, Kind::AccountQuota, Kind::Delivery]
    {
        let is_done = |object: &Value| {
            object["metadata"]["deletionTimestamp"].is_null()
                && (readiness(object)["status"] == "True"
                    || object["status"]["phase"] == "Denied"
                    || is_orphaned(object))
        };
        problems.extend(list(rig, kind).await?.iter().filter(|object| !is_done(object)).map(describe));
    }
    let waiting = rig.bus.queued().await?;
    problems.extend((waiting > 0).then(|| format!("{waiting} events are queued")));
    Ok(problems)
}

/// Tries every token that was ever handed out. Returns how many work, and how many are refused.
pub async fn try_tokens(workload: &Workload<'_>) -> (usize, usize) {
    workload.collect_tokens().await.unwrap();
    let (tokens, mut working) = (workload.tokens.borrow().clone(), 0);
    for (uid, login) in tokens.values() {
        // The API server caches a successful authentication for ten seconds, so check the token's RBAC rights instead.
        let user = Plane::of(&login.to_yaml("cluster", "user")).await;
        let works = user.may_list(Resource::CONFIG_MAPS, login.namespace.as_deref().unwrap_or("default")).await;
        workload.log.push(Seen::Token(uid.clone(), works));
        working += usize::from(works);
    }
    (working, tokens.len() - working)
}

/// Releases all that the users hold, and empties the pool.
pub async fn release(rig: &Rig) {
    for kind in [Kind::AccessRequest, Kind::ClusterRequest] {
        for namespace in ["default", nodes::PURPOSE] {
            rig.plane.api.delete(&Resource::from(kind).within(namespace), json!({})).await.unwrap();
        }
    }
    for space in SPACES {
        rig.plane.delete_space(space).await.unwrap();
    }
    rig.plane.purposes(json!({"own": {"warm": 0}})).await;
}

/// Destroys the clusters and namespaces that were made after a backup, as the manual tells an operator to.
pub async fn destroy_unmanaged(rig: &Rig, log: &Log) {
    for namespace in check::forgotten_namespaces(&log.steps()) {
        for target in &rig.targets {
            target.admin.api.delete(&Resource::NAMESPACES.object("", &namespace), json!({})).await.unwrap();
        }
    }
    let orphans: Value = serde_json::from_str(&rig.berth.ok("get orphans -o json").await).unwrap();
    let unmanaged = orphans["items"].as_array().unwrap().iter().filter(|orphan| orphan["kind"] == "StrayCluster");
    let names: Vec<String> = unmanaged
        .map(|stray| text(&stray["metadata"]["name"]))
        .filter(|name| !SITES.contains(name))
        .map(Into::into)
        .collect();
    for name in &names {
        rig.berth.ok(&format!("adopt stray/{name}")).await;
    }
    for cluster in rig.plane.list(Kind::Cluster).await {
        if names.iter().any(|name| name == annotation(&cluster, "berth.dev/identity")) {
            rig.plane.delete(Kind::Cluster, &name_of(&cluster["metadata"])).await;
        }
    }
}

/// Lists what is left over in the plane, in the targets and among the drivers' clusters.
pub async fn test_clusters(rig: &Rig) -> Findings {
    let is_site = |object: &&Value| SITES.contains(&text(&object["metadata"]["name"]));
    let mut left = Vec::new();
    for kind in [Kind::ClusterRequest, Kind::Cluster, Kind::AccessRequest, Kind::Access, Kind::Delivery] {
        left.extend(list(rig, kind).await?.iter().filter(|object| !is_site(object)).map(describe));
    }
    let mut places = vec![(&rig.plane, Resource::SECRETS.within("default"))];
    places.push((&rig.plane, Resource::SECRETS.within("berth-system").with("fieldSelector", "type=Opaque")));
    for target in &rig.targets {
        let roles = ["rolebindings", "clusterrolebindings", "roles", "clusterroles"];
        let marked = roles.map(|plural| resource("rbac.authorization.k8s.io/v1", plural)).into_iter();
        for resource in marked.chain([Resource::SERVICE_ACCOUNTS, Resource::NAMESPACES]) {
            places.push((&target.admin, resource.within("").with("labelSelector", "berth.dev/cluster")));
        }
        places.extend([Resource::QUOTAS, resource("v1", "pods")].map(|resource| (&target.admin, resource.within(""))));
    }
    for (server, path) in places {
        left.extend(
            server.api.list(&path).await?.iter().map(|object| format!("{path}: {}", object["metadata"]["name"])),
        );
    }
    left.extend(
        (rig.driver.cluster_count() > 0).then(|| format!("{} of the driver's clusters", rig.driver.cluster_count())),
    );
    if let Some(nodes) = &rig.nodes {
        left.extend(nodes.test_clusters().await);
    }
    Ok(left)
}
