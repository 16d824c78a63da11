//! A parent, a child plane and a leaf cluster.

use berth_tests::*;

use super::refusal;

#[tokio::test]
async fn a_parent_a_child_plane_and_a_leaf_hold_one_quota() {
    let ((berth, parent), (below, child)) = tokio::join!(Berth::up(""), Berth::up(""));
    let (own, leaf) = tokio::join!(Target::import(&berth, "own"), Target::import(&below, "leaf"));
    berth.file("child", child.kubeconfig());
    berth
        .ok("import child --kubeconfig child --label berth.dev/child-plane=true --label site=child --timeout 3m")
        .await;
    let mut team =
        account("team", &["ana"], json!({"limit": 5, "templateInstances": [{"spec": {"template": "base"}}]}));
    team["spec"]["clusters"] = json!([{"selector": {"matchLabels": {"site": "own"}}}, {"selector": {"matchLabels": {"site": "child"}}, "spaceLimit": 1}]);
    parent
        .apply_all([
            quota("team", json!({"pods": 6})),
            template("base", json!([config_map("base", json!({}))])),
            template("unused", json!([])),
        ])
        .await;
    parent.apply_all([team, account("elsewhere", &["bo"], json!({}))]).await;
    parent.phase(Kind::Account, "team", "Active").await;

    // The child plane gets only the Accounts and Templates that it needs, and only its share of the space limit.
    let copy = child.get(Kind::Account, "team").await.unwrap();
    assert_eq!((&copy["spec"]["space"]["limit"], &copy["spec"]["clusters"]), (&json!(1), &Value::Null));
    assert_eq!(
        (names(&child.list(Kind::Account).await), names(&child.list(Kind::Template).await)),
        (vec!["team"], vec!["base"])
    );
    assert_says(refusal(409, parent.create_space("x", "team", "child").await), "is a child plane");
    tokio::try_join!(parent.create_space("up", "team", ""), child.create_space("down", "team", "")).unwrap();
    assert!(leaf.admin.find(Resource::CONFIG_MAPS, "down", "base").await.is_some());
    assert_says(refusal(403, child.create_space("more", "team", "").await), "limit of 1");

    // All of the quota can move down to the leaf, and back up.
    let used = async |pods: &str| {
        parent.wait(Kind::AccountQuota, "team", |quota| quota["status"]["total"]["used"]["pods"] == pods).await
    };
    for ((first, here), (second, there)) in [((&leaf, "down"), (&own, "up")), ((&own, "up"), (&leaf, "down"))] {
        for _ in 0..5 {
            first.admin.create_pod_when_quota_allows(here, "").await;
        }
        second.admin.create_pod_when_quota_allows(there, "").await;
        used("6").await;
        for (target, space) in [(first, here), (second, there)] {
            assert_says(refusal(403, target.admin.create_pod(space, "").await), "exceeded quota");
        }
        tokio::join!(first.admin.clear_pods(here), second.admin.clear_pods(there));
        used("0").await;
    }

    // In the child's copy of the Account, its own fields survive a change in the parent, and edits to the parent's
    // fields are reverted.
    let local = json!([{"selector": {"matchLabels": {"site": "leaf"}}}]);
    child
        .patch(
            Kind::Account,
            "team",
            json!({"metadata": {"labels": {"local": "yes"}}, "spec": {"clusters": local, "space": {"limit": 9}}}),
        )
        .await;
    parent.patch(Kind::Account, "team", json!({"spec": {"subjects": users(&["ana", "cy"])}})).await;
    let copy = child
        .wait(Kind::Account, "team", |copy| {
            copy["spec"]["subjects"] == users(&["ana", "cy"]) && copy["spec"]["space"]["limit"] == 1
        })
        .await;
    assert_eq!((&copy["spec"]["clusters"], &copy["metadata"]["labels"]["local"]), (&local, &json!("yes")));

    // When it is no longer labelled as a child plane, the child keeps the Account and its share of the quota until its
    // spaces are gone.
    parent
        .patch(Kind::Cluster, "clusters/child", json!({"metadata": {"labels": {"berth.dev/child-plane": null}}}))
        .await;
    parent.await_message(Kind::Account, "team", "still has spaces").await;
    parent.patch(Kind::Account, "team", json!({"spec": {"subjects": users(&["cy"])}})).await;
    child
        .wait(Kind::Account, "team", |copy| {
            copy["spec"]["subjects"] == users(&["cy"]) && copy["spec"]["space"]["limit"] == 0
        })
        .await;
    assert!(child.get(Kind::AccountQuota, "team").await.is_some());
    child.delete_space("down").await.unwrap();
    child.gone(Kind::Account, "team").await;
    child.gone(Kind::AccountQuota, "team").await;
}
