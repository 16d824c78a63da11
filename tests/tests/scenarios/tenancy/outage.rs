//! A cluster that is cut off while its spaces and their account change.

use std::time::{Duration, Instant};

use berth_tests::*;

use super::fleet;

/// Longer than any of a worker's timeouts.
const OUTAGE: Duration = Duration::from_secs(30);

/// Guards against three faults: a space reported as deleted while it still exists, RBAC that adds rights and never
/// removes them, and an unreachable cluster treated as one that is no longer selected.
#[tokio::test]
async fn changes_wait_for_a_cluster_that_is_cut_off_and_nothing_is_lost() {
    let (_berth, plane, a, b) = fleet().await;
    let bundle = json!({"clusters": {}, "manifests": [config_map("add-on", json!({}))]});
    plane.apply_all([account("team", &["ana", "bo"], json!({})), object(Kind::Bundle, "all", bundle)]).await;
    let (ana, bo) = (plane.as_user("ana"), plane.as_user("bo"));
    tokio::try_join!(
        ana.create_space("near", "", "a"),
        ana.create_space("far", "", "b"),
        ana.create_space("doomed", "", "b")
    )
    .unwrap();
    let ask = async |who: &Plane, name: &str, user: &str| {
        who.apply(annotated(object(Kind::AccessRequest, name, json!({"token": {}})), "berth.dev/requester", user))
            .await;
        who.granted(name).await
    };
    let (anas, bos, nameless) =
        tokio::join!(ask(&ana, "near/ana", "ana"), ask(&bo, "near/bo", "bo"), ask(&bo, "near/nameless", ""));
    let bos_far = ask(&bo, "far/bo", "bo").await;
    let bos_far =
        Plane::of(&Login { server: b.admin.login.server.clone(), ..bos_far.login }.to_yaml("cluster", "bo")).await;
    plane.phase(Kind::Bundle, "all", "Applied").await;
    let before = b.admin.get(Kind::Namespace, "far").await.unwrap();

    b.proxy.fall_silent();
    let cut = Instant::now();
    ana.delete_space("doomed").await.unwrap();
    let change = json!({"metadata": {"labels": {"edited": "true"}}, "spec": {"subjects": users(&["ana"]), "space": {"clusterRole": "view"}}});
    plane.patch(Kind::Account, "team", change).await;

    // On the cluster that answers, Bo loses his access and Ana's role becomes `view`. Her existing token keeps working.
    assert_says(message(&plane.phase(Kind::AccessRequest, "near/bo", "Denied").await), "bo is not among the subjects");
    for token in [&bos, &nameless, &a.admin.as_user("bo")] {
        until("he is refused", async || !token.may_list(Resource::CONFIG_MAPS, "near").await).await;
    }
    for token in [&anas, &a.admin.as_user("ana")] {
        until("she can only view", async || {
            !token.may_list(Resource::SECRETS, "near").await && token.may_list(Resource::CONFIG_MAPS, "near").await
        })
        .await;
    }
    assert!(!bo.may_list(Kind::AccessRequest.into(), "near").await);
    let account =
        plane.await_message(Kind::Account, "team", "space far: pending until Cluster clusters/b is ready").await;
    assert_eq!(account["status"]["phase"], "Pending");
    plane.await_message(Kind::AccessRequest, "far/bo", "revoking").await;

    until("the outage has lasted", async || {
        assert_eq!(ana.space("doomed").await.unwrap()["status"]["state"], "Terminating");
        assert_eq!(ana.space("far").await.unwrap()["spec"]["cluster"]["name"], "b");
        cut.elapsed() > OUTAGE
    })
    .await;
    assert_says(message(&ana.space("doomed").await.unwrap()), "pending until Cluster clusters/b is ready");
    assert!(b.admin.get(Kind::Namespace, "doomed").await.is_some() && bos_far.may_list(Resource::SECRETS, "far").await);

    b.proxy.pass();
    ana.await_absent(views("spaces"), "", "doomed").await;
    assert_eq!(b.admin.get(Kind::Namespace, "doomed").await, None);
    plane.phase(Kind::Account, "team", "Active").await;
    for token in [&bos_far, &b.admin.as_user("bo")] {
        until("he is refused there too", async || !token.may_list(Resource::CONFIG_MAPS, "far").await).await;
    }
    assert_eq!(b.admin.get(Kind::Namespace, "far").await, Some(before));
    assert!(b.admin.has_config_map("add-on").await && a.admin.get(Kind::Namespace, "far").await.is_none());
}
