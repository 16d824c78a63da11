//! The brake, which makes a mass deletion of long-lived clusters wait for `berth confirm`.

use berth_tests::*;

use super::{audited, reason};

const LONG_LIVED: &str = "berth.dev/long-lived";

#[tokio::test]
async fn a_sweep_of_long_lived_clusters_waits_for_a_person_and_churn_does_not() {
    let (berth, plane) = Berth::up("").await;
    let (kept, churn) = (StandIn::install(&berth, &plane, "prod").await, StandIn::install(&berth, &plane, "ci").await);
    let soon = json!({"metadata": {"annotations": {"berth.dev/long-lived-after": "1s"}}});
    plane.patch(Kind::ProviderConfig, "prod", soon).await;
    plane.apply_all((0..4).map(|n| request(&format!("prod{n}"), "prod"))).await;
    plane
        .wait_all(Kind::Cluster, |all| all.iter().filter(|own| annotation(own, LONG_LIVED) == "true").count() == 4)
        .await;
    let first = plane.assigned("prod0").await;

    for n in 0..4 {
        plane.delete(Kind::ClusterRequest, &format!("prod{n}")).await;
    }
    let held = plane.wait_all(Kind::Cluster, |all| all.iter().all(|cluster| reason(cluster) == "Braked")).await;
    assert_eq!((held.len(), kept.cluster_count()), (4, 4));
    assert_says(message(&held[0]), &format!("berth confirm cluster/{}", name_of(&held[0]["metadata"])));
    until("the metric shows them", async || berth.metric("provider-1", "provider_braked").await == 4).await;
    assert_says(berth.refuses("doctor").await, "✗ brake");

    // A restarted worker holds these deletions back too. Meanwhile short-lived clusters are made and destroyed as
    // usual.
    berth.kill("provider-1").await;
    berth.ok("up").await;
    plane.apply_all((0..8).map(|n| request(&format!("ci{n}"), "ci"))).await;
    until("they are made", async || churn.cluster_count() == 8).await;
    for n in 0..8 {
        plane.delete(Kind::ClusterRequest, &format!("ci{n}")).await;
    }
    plane.wait_all(Kind::Cluster, |all| all.len() == 4).await;
    assert_eq!((churn.cluster_count(), kept.cluster_count(), berth.ok("confirm").await.lines().count()), (0, 4, 4));

    berth.ok(&format!("confirm cluster/{first}")).await;
    plane.gone(Kind::Cluster, &first).await;
    assert_eq!(kept.cluster_count(), 3);
    berth.ok("confirm --all --reason moved").await;
    plane.wait_all(Kind::Cluster, <[Value]>::is_empty).await;
    let log = audited(&berth, "confirmed").await;
    assert!(kept.cluster_count() == 0 && log.len() == 4 && log[3].contains("moved"), "{log:?}");
}
