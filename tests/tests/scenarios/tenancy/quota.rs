//! One quota across two clusters.

use std::cell::Cell;

use berth_host::ControlPlane;
use berth_model::Quantity;
use berth_tests::*;
use futures::{StreamExt, future::join_all};

use super::{fleet, refusal};

fn amount(value: &Value) -> i128 {
    Quantity::of(value).unwrap_or_default().0 / 1000
}

async fn used(plane: &Plane, name: &str, resource: &str, wanted: i128) -> Value {
    let is_settled = |quota: &Value| {
        quota["status"]["namespaces"].as_array().unwrap().iter().all(|share| share["state"] != "Moving")
    };
    plane
        .wait(Kind::AccountQuota, name, |quota| {
            amount(&quota["status"]["total"]["used"][resource]) == wanted && is_settled(quota)
        })
        .await
}

async fn a_recreated_namespace_gets_its_quota_before_its_members(cluster: &Plane, space: &str) {
    let since = cluster.apply(core("ConfigMap", "marker")).await["metadata"]["resourceVersion"].take();
    cluster.api.delete(&Resource::NAMESPACES.object("", space), json!({})).await.unwrap();
    // Both resources are in one etcd, so their resourceVersions show the order of the writes.
    let created_at = async |resource: Resource| -> u64 {
        let events = cluster.api.watch(&resource.within(space), text(&since)).await.unwrap();
        let mut added =
            Box::pin(events.map(Result::unwrap).filter(|event| std::future::ready(event.change == "ADDED")));
        text(&in_time(added.next()).await.unwrap().object["metadata"]["resourceVersion"]).parse().unwrap()
    };
    let (quota, binding) = tokio::join!(created_at(Resource::QUOTAS), created_at(Resource::ROLE_BINDINGS));
    assert!(quota < binding, "members were let into {space} before it had a quota");
}

/// With the controller manager paused, a new ResourceQuota is not in force. That simulates a recreated namespace that
/// has yet to get its quota.
async fn a_token_waits_for_its_spaces_quota(berth: &Berth, plane: &Plane, cluster: &str, space: &str) {
    let servers = ControlPlane::self_contained(&berth.folder.join("clusters").join(cluster));
    let (controllers, admin) = (servers.controllers.pid().unwrap(), servers.admin().unwrap());
    let admin = Plane::of(&admin.to_yaml("cluster", "admin")).await;
    signal(controllers, Signal::STOP);
    plane
        .apply(object(Kind::AccountQuota, "late", json!({"account": "team", "quota": {"hard": {"services": 3}}})))
        .await;
    admin.await_object(Resource::QUOTAS, space, "berth-late", |_| true).await;
    let (ana, name) = (plane.as_user("ana"), format!("{space}/early"));
    ana.apply(annotated(object(Kind::AccessRequest, &name, json!({"token": {}})), "berth.dev/requester", "ana")).await;
    plane
        .wait_all(Kind::Access, |all| all.iter().any(|access| message(access).contains("berth-late is not in force")))
        .await;
    let bindings = admin.all(Resource::ROLE_BINDINGS, space).await;
    assert!(!names(&bindings).iter().any(|name| name.starts_with("openmcp:")), "{bindings:?}");
    signal(controllers, Signal::CONT);
    assert!(ana.granted(&name).await.may_list(Resource::CONFIG_MAPS, space).await);
    plane.delete(Kind::AccountQuota, "late").await;
    plane.gone(Kind::AccountQuota, "late").await;
}

/// Guards against usage that is summed only after pods are admitted, and against a quota that holds only while Berth's
/// services run.
#[tokio::test]
async fn racing_pods_reach_the_quota_and_never_pass_it() {
    let (berth, plane, a, b) = fleet().await;
    plane.apply_all([account("team", &["ana"], json!({})), quota("team", json!({"pods": 10}))]).await;
    let mut quota_events =
        Box::pin(plane.api.watch(&Resource::from(Kind::AccountQuota).within(""), "0").await.unwrap());
    let spaces = [("s0", "a", &a.admin), ("s1", "a", &a.admin), ("s2", "b", &b.admin)];
    for (space, cluster, admin) in spaces {
        plane.as_user("ana").create_space(space, "", cluster).await.unwrap();
        assert_eq!(
            admin.find(Resource::QUOTAS, space, "berth-team").await.unwrap()["status"]["used"],
            json!({"pods": "0"})
        );
    }

    a_recreated_namespace_gets_its_quota_before_its_members(&b.admin, "s2").await;
    a_token_waits_for_its_spaces_quota(&berth, &plane, "b", "s2").await;

    // In each round some of the spaces race to create pods, ten at once in each, while shares of the quota move to
    // them.
    for racers in [&spaces[..], &spaces[2..], &spaces[..2]] {
        let (count, refused) = (Cell::new(0), Cell::new(0));
        let race = |(space, _, admin): &(&'static str, _, &Plane)| {
            let (space, ana, count, refused) = (*space, admin.as_user("ana"), &count, &refused);
            async move {
                let attempt = async || match ana.create_pod(space, "").await {
                    Ok(_) => count.set(count.get() + 1),
                    Err(_) => refused.set(refused.get() + usize::from(count.get() >= 10)),
                };
                // Keep trying until 200 creations have been refused after the quota was reached.
                until("the quota is reached", async || (attempt().await, refused.get() >= 200).1).await;
            }
        };
        join_all(racers.iter().cycle().take(10 * racers.len()).map(race)).await;
        assert_eq!(count.get(), 10);
        let status = used(&plane, "team", "pods", 10).await["status"].take();
        for part in ["clusters", "namespaces"] {
            assert_eq!(
                status[part]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|part| amount(&part["status"]["used"]["pods"]))
                    .sum::<i128>(),
                10
            );
        }
        join_all(spaces.map(|(space, _, admin)| admin.clear_pods(space))).await;
    }
    let last = used(&plane, "team", "pods", 0).await;
    while let Some(stored) =
        in_time(quota_events.next()).await.map(|event| event.unwrap().object).filter(|stored| *stored != last)
    {
        let shares = stored["status"]["namespaces"].as_array().cloned().unwrap_or_default();
        assert!(shares.iter().map(|share| amount(&share["status"]["held"]["pods"])).sum::<i128>() <= 10, "{stored}");
    }

    let granted = Plane::of(&berth.ok("kubeconfig space/s2").await).await;
    for process in ["tenancy", "provider-1", "watcher-platform", "views", "nats", "platform-apiserver"] {
        berth.kill(process).await;
    }
    let share = amount(&b.admin.find(Resource::QUOTAS, "s2", "berth-team").await.unwrap()["spec"]["hard"]["pods"]);
    assert!(share > 0);
    for _ in 0..share {
        granted.create_pod_when_quota_allows("s2", "").await;
    }
    assert_says(refusal(403, granted.create_pod("s2", "").await), "exceeded quota");
    refusal(403, granted.api.delete(&Resource::QUOTAS.object("s2", "berth-team"), json!({})).await);
}

/// Guards against quota that is stranded on an idle cluster, and against a pod that passes the quota by being resized.
#[tokio::test]
async fn idle_quota_moves_and_an_unreachable_share_stays_counted() {
    let (_berth, plane, a, b) = fleet().await;
    plane.apply(account("team", &["ana"], json!({}))).await;
    for (hard, words) in [
        (json!({"pods": "1.5"}), "whole number"),
        (json!({"cpus": 1}), "cpus is not"),
        (json!({"cpu": -1}), "not negative"),
        (json!({"cpu": "1 core"}), "a quantity"),
    ] {
        assert_says(plane.try_apply(quota("team", hard)).await.unwrap_err().to_string(), words);
    }
    plane.apply(quota("team", json!({"limits.cpu": 40.0}))).await;
    let ana = plane.as_user("ana");
    tokio::try_join!(ana.create_space("left", "", "a"), ana.create_space("right", "", "b")).unwrap();

    // One pod that is too large for an even share. The Event about its controller's refused create makes Berth move
    // quota to this space.
    let spec = json!({"replicas": 1, "selector": {"app": "big"}, "template": {"metadata": {"labels": {"app": "big"}}, "spec": pod_spec("30")}});
    a.admin.apply(json!({"apiVersion": "v1", "kind": "ReplicationController", "metadata": {"name": "big", "namespace": "left"}, "spec": spec})).await;
    let held = |quota: &Value, space: &str| {
        let shares = quota["status"]["namespaces"].as_array().unwrap();
        shares
            .iter()
            .find(|share| share["namespace"] == space)
            .map(|share| (amount(&share["status"]["held"]["limits.cpu"]), share["state"].clone()))
            .unwrap()
    };
    let (stranded, _) = held(&used(&plane, "team", "limits.cpu", 30).await, "left");

    a.cut();
    plane.await_message(Kind::AccountQuota, "team", "berth.dev/release=clusters/a").await;
    let asked = json!({"metadata": {"annotations": {"berth.dev/quota-wanted": "limits.cpu=25"}}});
    ana.api.merge(&views("spaces").object("", "right"), &asked).await.unwrap();
    let stored =
        plane.wait(Kind::AccountQuota, "team", |quota| quota["status"]["total"]["wanted"]["limits.cpu"] == "25").await;
    assert!(held(&stored, "left").0 >= stranded.min(30) && held(&stored, "left").1 == "Unreachable", "{stored}");
    assert_says(refusal(403, b.admin.create_pod("right", "11").await), "exceeded quota");
    plane
        .patch(Kind::AccountQuota, "team", json!({"metadata": {"annotations": {"berth.dev/release": "clusters/a"}}}))
        .await;
    b.admin.create_pod_when_quota_allows("right", "25").await;

    // When cluster `a` is back, its usage counts again. The total then exceeds the quota, so nothing can grow.
    a.proxy.pass();
    let stored = used(&plane, "team", "limits.cpu", 55).await;
    assert_eq!((&stored["status"]["phase"], annotation(&stored, "berth.dev/release")), (&json!("Exceeded"), ""));
    refusal(403, b.admin.create_pod("right", "1m").await);
    a.admin.api.delete(&resource("v1", "replicationcontrollers").object("left", "big"), json!({})).await.unwrap();
    tokio::join!(a.admin.clear_pods("left"), b.admin.clear_pods("right"));

    // With 9 of 10 CPUs in use, resizing a pod by 3 more is refused. With the quota lowered below the usage, shrinking
    // and deleting pods still work.
    plane.apply(quota("team", json!({"limits.cpu": 10}))).await;
    plane.phase(Kind::AccountQuota, "team", "Enforced").await;
    let (pod, other) = (
        b.admin.create_pod_when_quota_allows("right", "6").await,
        b.admin.create_pod_when_quota_allows("right", "3").await,
    );
    let path = |pod: &Value| resource("v1", "pods").object("right", text(&pod["metadata"]["name"]));
    let resize = async |cpu: &str| {
        let resources = json!({"limits": {"cpu": cpu}, "requests": {"cpu": cpu}});
        let patch = json!({"spec": {"containers": [{"name": "main", "resources": resources}]}});
        b.admin
            .api
            .send(
                "PATCH".parse().unwrap(),
                &path(&pod).join("resize"),
                "application/strategic-merge-patch+json",
                Some(&patch),
            )
            .await
    };
    used(&plane, "team", "limits.cpu", 9).await;
    assert_says(refusal(403, resize("9").await), "exceeded quota");
    plane.apply(quota("team", json!({"limits.cpu": 2}))).await;
    plane.phase(Kind::AccountQuota, "team", "Exceeded").await;
    used(&plane, "team", "limits.cpu", 9).await;
    resize("5").await.unwrap();
    assert!(b.admin.api.delete(&path(&other), json!({})).await.unwrap());
    refusal(403, b.admin.create_pod("right", "1m").await);

    plane.delete(Kind::AccountQuota, "team").await;
    plane.gone(Kind::AccountQuota, "team").await;
    assert!(b.admin.all(Resource::QUOTAS, "").await.is_empty());
}
