//! How soon a real cluster refuses a token.

use std::time::{Duration, Instant, SystemTime};

use berth_tests::*;

use crate::{report, seconds};

const ROUNDS: usize = 5;

async fn refused(user: &Plane) {
    while user.may_list(Resource::CONFIG_MAPS, "default").await {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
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
            refused(&user).await;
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
    met
}
