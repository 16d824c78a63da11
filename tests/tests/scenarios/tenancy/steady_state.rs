//! An error that only a person can mend causes no loop of writes.

use std::time::{Duration, Instant};

use berth_tests::*;

const PLURALS: [&str; 5] = ["namespaces", "resourcequotas", "rolebindings", "configmaps", "clusterroles"];

/// Guards against a controller that is woken by its own writes. `BERTH_REST` sets the seconds to watch for.
#[tokio::test]
async fn an_account_over_its_quota_and_broken_templates_make_no_writes() {
    let rest = Duration::from_secs(std::env::var("BERTH_REST").map_or(20, |seconds| seconds.parse().unwrap()));
    let (berth, plane) = Berth::up("").await;
    let cluster = Target::import(&berth, "a").await;
    plane.apply(account("team", &["ana"], json!({}))).await;
    tokio::try_join!(plane.create_space("one", "team", ""), plane.create_space("two", "team", "")).unwrap();
    for _ in 0..3 {
        cluster.admin.create_pod_when_quota_allows("one", "").await;
    }
    let refused = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "no-ports"}});
    let unrendered = config_map("a", json!({"a": "${account.metadata.labels.none}"}));
    plane.apply(quota("team", json!({"pods": 2}))).await;
    for (name, manifest) in [("refused", refused), ("unrendered", unrendered)] {
        plane.apply(template(name, json!([manifest]))).await;
        plane
            .apply(object(Kind::TemplateInstance, &format!("two/{name}"), json!({"template": name, "sync": true})))
            .await;
    }
    plane.all_in(Kind::TemplateInstance, 2, "Failed").await;
    let is_confirmed = |share: &Value| share["state"] == "Confirmed";
    plane
        .wait(Kind::AccountQuota, "team", |quota| {
            quota["status"]["phase"] == "Exceeded"
                && quota["status"]["namespaces"].as_array().unwrap().iter().all(is_confirmed)
        })
        .await;
    plane.phase(Kind::Account, "team", "Active").await;

    let counts = async || {
        let mut counts = vec![berth.metric("watcher-platform", "facts_total").await as u64];
        for service in ["tenancy", "scheduler", "access-granter"] {
            counts.push(berth.metric(service, "operations_total").await as u64);
        }
        // A worker's `operations_total` includes the read before each retry, so count its writes with the API server's
        // metrics instead.
        let written = ["clusters", "clusterprofiles", "providerconfigs", "accesses", "deliveries", "secrets"];
        counts.push(plane.calls_of(&["POST", "PUT", "PATCH", "APPLY", "DELETE"], &written).await);
        for plural in PLURALS {
            counts.push(cluster.admin.calls("APPLY", plural).await);
        }
        counts
    };
    // A counter goes up a moment after its write, so wait until two readings agree.
    let mut before = eventually("the counts agree twice", async || {
        Some(counts().await).zip(Some(counts().await)).filter(|(a, b)| a == b).ok_or(())
    })
    .await
    .0;
    let (started, tries) = (Instant::now(), cluster.admin.calls("APPLY", "services").await);
    // On a slow machine the set-up's last writes come late, so after a period with writes the test waits for another.
    // If there is a write loop, no period is free of writes.
    loop {
        tokio::time::sleep(rest).await;
        let after = counts().await;
        if after == before {
            break;
        }
        assert!(started.elapsed() < PATIENCE, "the writes go on: from {before:?} to {after:?}");
        before = after;
    }
    // The refused Service is retried with a back-off that starts at 150 ms, and doubles up to at least 22 s.
    let retries = cluster.admin.calls("APPLY", "services").await - tries;
    assert!(tries > 0 && retries <= 8 + started.elapsed().as_secs() / 22, "{retries} retries");
}
