//! Ways of being stuck, each brought about in a running Berth and compared with a golden file.

use berth_tests::*;
use futures::future::join_all;

use super::{golden, json_of};

const REQUEST: Kind = Kind::ClusterRequest;

async fn explains(berth: &Berth, cases: &[(&str, &str)]) {
    let explain = async |(name, object): &(&str, &str)| {
        golden(berth, &format!("explain/{name}"), &format!("explain {object}")).await;
    };
    join_all(cases.iter().map(explain)).await;
}

#[tokio::test]
async fn each_way_of_being_stuck_has_its_cause_and_remedy() {
    let (berth, plane) = Berth::up("--plane team").await;
    let (_ci, broken, far) = (
        StandIn::install(&berth, &plane, "ci").await,
        StandIn::install(&berth, &plane, "broken").await,
        StandIn::install(&berth, &plane, "far").await,
    );
    broken.hook(r#"[[ $1 == delete ]] || { echo "no capacity in zone b" >&2; exit 1; }"#);
    let proxy = Proxy::to(&plane.login.server).await;
    far.prints(&plane.kubeconfig().replace(&plane.login.server, &format!("https://{}", proxy.address)));
    let edge = json!({"provider": "edge", "import": {}, "profiles": [{"name": "edge"}]});
    plane.apply(object(Kind::ProviderConfig, "edge", edge)).await;
    plane
        .purposes(json!({
            "small": purpose("ci", "Shared", json!({"tenancyCount": 1, "maxClusters": 2})),
            "typo": purpose("lcoal", "Exclusive", json!({})),
            "edge": purpose("edge", "Exclusive", json!({})),
        }))
        .await;

    let (_, cordoned) = (plane.place(request("first", "small")).await, plane.place(request("second", "small")).await);
    berth.ok(&format!("cordon {cordoned}")).await;
    let (protected, held) = (plane.place(request("kept", "ci")).await, plane.place(request("holder", "ci")).await);
    for cluster in [&protected, &held, &cordoned] {
        plane.phase(Kind::Cluster, cluster, "Ready").await;
    }
    plane.patch(Kind::Cluster, &protected, json!({"metadata": {"labels": {"berth.dev/protected": "true"}}})).await;
    plane.patch(Kind::Cluster, &cordoned, json!({"metadata": {"labels": {"addons": "yes"}}})).await;
    let gadget = json!({"apiVersion": "example.com/v1", "kind": "Gadget", "metadata": {"name": "g"}});
    let policy =
        json!({"namespaces": ["berth-system"], "roleRefs": [{"kind": "ClusterRole", "name": "view"}], "approvals": 1});
    let (mut foreign, mut orphan) = (
        request("foreign", "nothing"),
        object(Kind::Cluster, "forgotten", json!({"profile": "ci", "tenancy": "Exclusive"})),
    );
    foreign["metadata"]["finalizers"] = json!(["example.com/billing"]);
    orphan["metadata"]["finalizers"] = json!([format!("{TENANT}6f0d1c1e-5a4b-4c3d-9e2f-0123456789ab")]);
    plane
        .apply_all([
            request("lost", "nothing"),
            request("third", "small"),
            request("typo", "typo"),
            request("edge", "edge"),
            request("doomed", "broken"),
            access("doomed", "doomed", "admin"),
            access("greedy", "first", "cluster-admin"),
            access("alone", "nobody", "view"),
            object(Kind::AccessPolicy, "reviewed", policy),
            annotated(access("berth-system/reviewed", "holder", "view"), "berth.dev/requester", "berth:admin"),
            request("far", "far"),
            access("far", "far", "view"),
            annotated(request("paused", "ci"), "openmcp.cloud/operation", "ignore"),
            foreign,
            orphan,
            object(
                Kind::Bundle,
                "addons",
                json!({"clusters": {"matchLabels": {"addons": "yes"}}, "manifests": [gadget]}),
            ),
            object(Kind::AccountQuota, "stray", json!({"account": "nobody", "quota": {"hard": {"pods": 1}}})),
        ])
        .await;
    plane.granted("far").await;
    drop(proxy);
    plane.await_message(Kind::Cluster, &plane.assigned("far").await, "refused").await;
    plane.await_message(REQUEST, "foreign", "unknown purpose").await;
    for (kind, name) in
        [(Kind::AccessRequest, "far"), (REQUEST, "foreign"), (Kind::Cluster, &protected), (Kind::Cluster, &held)]
    {
        plane.delete(kind, name).await;
    }
    for (kind, name, words) in [
        (REQUEST, "third", "in the queue"),
        (Kind::AccessRequest, "doomed", "no capacity"),
        (Kind::AccessRequest, "alone", "does not exist"),
        (Kind::AccessRequest, "berth-system/reviewed", "approvals"),
        (Kind::AccessRequest, "far", "revoking"),
        (Kind::Cluster, &protected, "protected"),
        (Kind::Cluster, &held, "keeps running"),
        (Kind::Cluster, "forgotten", "is ready"),
        (Kind::Cluster, &plane.assigned("edge").await, "no worker"),
        (Kind::Bundle, "addons", "Gadget"),
        (Kind::AccountQuota, "stray", "no Account"),
    ] {
        plane.await_message(kind, name, words).await;
    }
    let (protected, held) = (format!("cluster/{protected}"), format!("cluster/{held}"));
    explains(
        &berth,
        &[
            ("unknown-purpose", "clusterrequest/lost"),
            ("purpose-full", "clusterrequest/third"),
            ("missing-profile", "clusterrequest/typo"),
            ("no-worker", "clusterrequest/edge"),
            ("driver-fails", "accessrequest/doomed"),
            ("access-denied", "accessrequest/greedy"),
            ("dangling-request", "accessrequest/alone"),
            ("awaiting-approval", "accessrequest/reviewed"),
            ("unreachable-cluster", "clusterrequest/far"),
            ("deletion-on-dead-target", "accessrequest/far"),
            ("foreign-finalizer", "clusterrequest/foreign"),
            ("protected", &protected),
            ("deleted-while-held", &held),
            ("paused", "clusterrequest/paused"),
            ("orphan", "cluster/forgotten"),
            ("bundle-refused", "bundle/addons"),
            ("missing-account", "quota/stray"),
            ("nothing-wrong", "clusterrequest/first"),
        ],
    )
    .await;
    let orphans = json_of(&berth, "get orphans").await;
    let orphans: Vec<&str> =
        super::items(&orphans["items"]).iter().map(|item| text(&item["metadata"]["name"])).collect();
    assert_eq!(orphans, ["forgotten"]);

    // A remedy works as it is printed.
    let remedy = json_of(&berth, "explain clusterrequest/paused").await["remedy"].clone();
    berth.ok(&format!("{} --yes", text(&remedy).split('`').nth(1).unwrap().strip_prefix("berth ").unwrap())).await;
    plane.assigned("paused").await;

    let invalid = json!({"spec": {"purposeMappings": {"nothing": purpose("ci", "Exclusive", json!({"warm": 3, "maxClusters": 1}))}}});
    plane.patch(Kind::SchedulerConfig, "default", invalid).await;
    plane.phase(Kind::SchedulerConfig, "default", "Invalid").await;
    let team = berth.plane("team").await;
    team.apply(request("away", "unheard-of")).await;
    team.await_message(REQUEST, "away", "unknown purpose").await;
    until("the bus has it", async || berth.ok("get cr --plane team").await.contains("unknown purpose")).await;
    berth.kill("watcher-team").await;
    explains(&berth, &[("invalid-configuration", "clusterrequest/lost"), ("plane-not-synced", "clusterrequest/away")])
        .await;

    berth.kill("scheduler").await;
    plane.apply(request("unseen", "ci")).await;
    until("the bus has it", async || berth.ok("get cr --plane platform").await.contains("unseen")).await;
    explains(&berth, &[("scheduler-stopped", "clusterrequest/unseen")]).await;
}
