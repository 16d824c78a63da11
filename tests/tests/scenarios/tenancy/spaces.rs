//! Creating, seeing, entering and deleting spaces.

use berth_tests::*;
use futures::{StreamExt, future::join_all};

use super::{fleet, refusal};

#[tokio::test]
async fn spaces_keep_their_limits_their_owners_and_their_clusters() {
    let (berth, plane, a, b) = fleet().await;
    limits(&plane).await;
    visibility(&plane).await;
    ownership(&plane, &a).await;
    access(&berth, &plane).await;
    client_disconnects(&berth, &plane, &b).await;
    deletions(&plane, &a, &b).await;
}

/// Several Clusters may point at one API server, even the plane's own. A foreign provider's Cluster has no worker, and
/// so cannot take spaces.
#[tokio::test]
async fn the_planes_own_api_server_takes_spaces_and_a_foreign_cluster_does_not() {
    let (berth, plane) = Berth::up("").await;
    let mut foreign = object(Kind::Cluster, "foreign", json!({"profile": "theirs", "tenancy": "Shared"}));
    foreign["metadata"]["labels"] = json!({"berth.dev/spaces": "true"});
    plane.apply_all([foreign, account("team", &["ana"], json!({})), quota("team", json!({"pods": 1}))]).await;
    assert_says(refusal(409, plane.create_space("own", "team", "").await), "has no worker");
    berth.file("self", plane.kubeconfig());
    berth.ok("import self --kubeconfig self --label berth.dev/spaces=true --timeout 3m").await;
    assert_eq!(plane.create_space("own", "team", "").await.unwrap()["status"]["state"], "Ready");
    plane.as_user("ana").create_pod_when_quota_allows("own", "").await;
    refusal(403, plane.as_user("ana").create_pod("own", "").await);
    misspelt_names(&berth, &plane).await;
    // A space that was made without an account is not an orphan.
    plane.create_space("free", "", "").await.unwrap();
    assert_says(berth.refuses("destroy space/free --yes").await, "is no orphan");
    assert!(plane.space("free").await.unwrap()["metadata"]["deletionTimestamp"].is_null());
    plane.delete_space("free").await.unwrap();
    plane.delete_space("own").await.unwrap();
    plane.gone(Kind::Namespace, "own").await;
    plane.wait_all(Kind::Delivery, <[Value]>::is_empty).await;
}

/// A misspelt name does not look healthy.
async fn misspelt_names(berth: &Berth, plane: &Plane) {
    plane.apply(quota("taem", json!({"pods": 1}))).await;
    plane.await_message(Kind::AccountQuota, "taem", "there is no Account taem").await;
    let release = json!({"metadata": {"annotations": {"berth.dev/release": "clusters/none"}}});
    plane.patch(Kind::AccountQuota, "team", release).await;
    let has = |text: String, words: &str| if text.contains(words) { Ok(()) } else { Err(text) };
    eventually("the audit", async || has(berth.ok("audit").await, "no unreachable share on clusters/none")).await;

    plane.apply(account("team", &["ana"], json!({"clusterRole": "admn"}))).await;
    let says = async |words: &str| {
        let state = async || plane.find(views("spaces"), "", "own").await.unwrap()["status"].to_string();
        eventually(words, async || has(state().await, words)).await;
    };
    says("no ClusterRole admn").await;
    plane.apply(account("team", &["ana"], json!({"clusterRole": "admin"}))).await;
    says("holds all that it should").await;
}

/// Twenty creations at once against a limit of three. A server that counted the spaces and then created one would
/// exceed the limit.
async fn limits(plane: &Plane) {
    let mut team = account("team", &["ana"], json!({"limit": 3}));
    team["spec"]["clusters"] = json!([{"selector": {"matchLabels": {"site": "a"}}, "spaceLimit": 1}, {"selector": {"matchLabels": {"site": "b"}}}]);
    plane.apply(team).await;
    let (ana, spaces) =
        (plane.as_user("ana"), Resource::NAMESPACES.within("").with("labelSelector", "kiosk.sh/account"));
    let results = join_all((0..20).map(async |n| ana.create_space(&format!("race-{n}"), "", "").await)).await;
    let (made, refused): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
    refused.into_iter().for_each(|result| assert_says(refusal(403, result), "limit of 3"));
    let mut clusters: Vec<String> = made.iter().flatten().map(|space| name_of(&space["spec"]["cluster"])).collect();
    clusters.sort();
    assert_eq!(clusters, ["clusters/a", "clusters/b", "clusters/b"]);
    // No namespace was created beyond the limit and then deleted again.
    assert_eq!((plane.api.list(&spaces).await.unwrap().len(), plane.calls("DELETE", "namespaces").await), (3, 0));
    plane.patch(Kind::Account, "team", json!({"spec": {"space": {"limit": null}}})).await;
    assert_says(refusal(403, ana.create_space("more", "", "a").await), "limit of 1");
}

async fn visibility(plane: &Plane) {
    let mut other = account("other", &["bo"], json!({}));
    other["spec"]["clusters"] = json!([{"selector": {"matchLabels": {"site": "a"}}}]);
    plane.apply(other).await;
    let bo = plane.as_user("bo");
    let mut events = Box::pin(bo.api.watch(&views("spaces").within(""), "").await.unwrap());
    assert_says(refusal(403, bo.create_space("theirs", "team", "").await), "not a member");
    assert_says(refusal(403, bo.create_space("bos", "", "b").await), "may use no cluster");
    refusal(404, bo.create_space("bos", "none", "").await);
    assert_says(refusal(400, plane.as_user("nobody").create_space("bos", "", "").await), "no account");
    bo.create_space("bos", "", "").await.unwrap();
    assert_eq!(names(&bo.all(views("spaces"), "").await), ["bos"]);
    assert_eq!(names(&bo.all(views("accounts"), "").await), ["other"]);
    assert_eq!(names(&bo.all(views("clusterviews"), "").await), ["a"]);
    assert_eq!(names(&plane.as_user("ana").all(views("clusterviews"), "").await), ["a", "b"]);
    assert_eq!((plane.as_user("ana").space("bos").await, plane.all(views("spaces"), "").await.len()), (None, 4));

    // Bo's watch shows his own space, and the spaces of the account `team` for as long as he is a member of it.
    let mut changes = async |count: usize| {
        let mut changes = Vec::new();
        while changes.len() < count {
            let event = in_time(events.next()).await.unwrap().unwrap();
            changes.extend(
                ["ADDED", "DELETED"]
                    .contains(&&*event.change)
                    .then(|| format!("{} {}", event.change, text(&event.object["spec"]["account"]))),
            );
        }
        changes
    };
    assert_eq!(changes(1).await, ["ADDED other"]);
    for (members, change) in [(&["ana", "bo"][..], "ADDED team"), (&["ana"], "DELETED team")] {
        plane.patch(Kind::Account, "team", json!({"spec": {"subjects": users(members)}})).await;
        assert_eq!(changes(3).await, [change; 3]);
    }
}

async fn ownership(plane: &Plane, a: &Target) {
    let (bo, path) = (plane.as_user("bo"), views("spaces").object("", "bos"));
    let patches = [
        (422, json!({"spec": {"account": "team"}})),
        (422, json!({"metadata": {"labels": {"kiosk.sh/account": "team"}}})),
        (403, json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}})),
        (403, json!({"metadata": {"labels": {"network": "trusted"}}})),
    ];
    for (code, patch) in patches {
        refusal(code, bo.api.merge(&path, &patch).await);
    }
    let unowned = json!({"metadata": {"labels": {"kiosk.sh/account": null}}});
    for api in [&bo, &a.admin.as_user("bo")] {
        refusal(403, api.api.merge(&Resource::NAMESPACES.object("", "bos"), &unowned).await);
    }
    refusal(403, bo.create_pod("bos", "").await);
    plane.api.merge(&path, &json!({"metadata": {"labels": {"network": "trusted"}}})).await.unwrap();
    a.admin.wait(Kind::Namespace, "bos", |namespace| namespace["metadata"]["labels"]["network"] == "trusted").await;

    // A label from the account's space template is set in the cluster, and goes back to its default when it is removed.
    const LEVEL: &str = "pod-security.kubernetes.io/enforce";
    for (given, level) in [(json!("privileged"), "privileged"), (Value::Null, "baseline")] {
        plane
            .patch(
                Kind::Account,
                "other",
                json!({"spec": {"space": {"spaceTemplate": {"metadata": {"labels": {LEVEL: given}}}}}}),
            )
            .await;
        a.admin.wait(Kind::Namespace, "bos", |namespace| namespace["metadata"]["labels"][LEVEL] == level).await;
    }

    // A namespace that exists is never taken over, in the plane or in the cluster.
    let theirs = a.admin.apply(core("Namespace", "theirs")).await;
    refusal(409, bo.create_space("default", "", "").await);
    refusal(422, bo.create_space("berth-pool", "", "").await);
    assert_says(refusal(409, bo.create_space("theirs", "", "").await), "is not this space's");
    plane.gone(Kind::Namespace, "theirs").await;
    assert_eq!(a.admin.get(Kind::Namespace, "theirs").await, Some(theirs));
    assert!(a.admin.all(Resource::ROLE_BINDINGS, "theirs").await.is_empty());
}

/// A member gets no role beyond the account's, however the request refers to it.
async fn access(berth: &Berth, plane: &Plane) {
    let (bo, role) = (plane.as_user("bo"), |name: &str| json!({"roleRefs": [{"kind": "ClusterRole", "name": name}]}));
    let asks = [
        (json!({"token": role("cluster-admin")}), "not the ClusterRole cluster-admin"),
        (
            json!({"token": {"permissions": [{"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]}]}}),
            "permissions of its own making",
        ),
        (
            json!({"token": {"roleRefs": [{"kind": "ClusterRole", "name": "view", "namespace": "default"}]}}),
            "not rights in default",
        ),
        (
            json!({"token": role("view"), "clusterRef": {"namespace": "clusters", "name": "b"}}),
            "holds Cluster clusters/b",
        ),
    ];
    for (n, (spec, words)) in asks.into_iter().enumerate() {
        bo.apply(object(Kind::AccessRequest, &format!("bos/ask-{n}"), spec)).await;
        assert_says(message(&plane.phase(Kind::AccessRequest, &format!("bos/ask-{n}"), "Denied").await), words);
    }
    assert_eq!(plane.list(Kind::Access).await, [] as [Value; 0]);
    bo.apply(object(Kind::AccessRequest, "bos/view", json!({"token": role("view")}))).await;
    let viewer = bo.granted("bos/view").await;
    assert!(viewer.may_list(Resource::CONFIG_MAPS, "bos").await && !viewer.may_list(Resource::SECRETS, "bos").await);

    berth.file("ana", berth.login("ana").to_yaml("platform", "ana"));
    assert_says(berth.refuses("kubeconfig space/bos --kubeconfig ana").await, "has no space named bos");

    // Only the API server may call views directly. A user of the plane cannot, whatever name they claim.
    let port =
        &plane.find(Resource::API_SERVICES, "", "v1alpha1.tenancy.kiosk.sh").await.unwrap()["spec"]["service"]["port"];
    let direct = Login { server: format!("https://127.0.0.1:{port}"), ca: None, insecure: true, ..plane.login.clone() };
    for login in [direct.clone(), direct.with_token("none".into())] {
        assert_eq!(Api::new(&login).await.unwrap().list(&views("spaces").within("")).await.unwrap_err().code(), None);
    }
}

/// The client disconnects partway through a creation, and through a deletion. Both must finish without it.
async fn client_disconnects(berth: &Berth, plane: &Plane, b: &Target) {
    plane.apply_all([account("solo", &["cy"], json!({"limit": 1})), quota("solo", json!({"pods": 4}))]).await;
    let (cy, worker) = (plane.as_user("cy"), berth.pid("provider-1").await);
    signal(worker, Signal::STOP);
    tokio::select! {
        made = cy.create_space("brief", "", "b") => panic!("it returned with no worker: {made:?}"),
        _ = plane.wait(Kind::Namespace, "brief", |_| true) => {}
    }
    // Kill views too, so that no handler of the call can finish the work.
    berth.kill("views").await;
    signal(worker, Signal::CONT);
    b.admin.await_object(Resource::ROLE_BINDINGS, "brief", "berth-members", |_| true).await;
    berth.ok("up").await;
    cy.await_object(views("spaces"), "", "brief", |space| space["status"]["state"] == "Ready").await;

    b.admin
        .patch(Kind::Namespace, "brief", json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}))
        .await;
    tokio::select! {
        () = async { cy.delete_space("brief").await.unwrap(); std::future::pending().await } => {}
        _ = plane.wait(Kind::Namespace, "brief", |namespace| namespace["status"]["phase"] == "Terminating") => {}
    }
    cy.await_absent(views("spaces"), "", "brief").await;
    assert_eq!(b.admin.get(Kind::Namespace, "brief").await, None);
    cy.create_space("brief", "", "a").await.unwrap();
    plane
        .wait(Kind::AccountQuota, "solo", |quota| {
            quota["status"]["namespaces"].as_array().unwrap().len() == 1
                && quota["status"]["namespaces"][0]["status"]["hard"]["pods"] == "4"
        })
        .await;
}

/// Deleting an Account or a Cluster deletes no space, and a new Account of the same name inherits none.
async fn deletions(plane: &Plane, a: &Target, b: &Target) {
    let spaces = plane.as_user("ana").all(views("spaces"), "").await;
    assert_says(
        refusal(403, plane.api.delete(&views("accounts").object("", "team"), json!({})).await),
        "still has spaces",
    );
    // An admin removes the admission policy that protects the Account, and gives its name to someone else.
    let guards = Resource {
        namespaced: false,
        ..resource("admissionregistration.k8s.io/v1", "validatingadmissionpolicybindings")
    };
    plane.api.delete(&guards.object("", "berth-accounts"), json!({})).await.unwrap();
    eventually("the account is deleted", async || {
        plane.api.delete(&Plane::path(Kind::Account, "team"), json!({})).await
    })
    .await;
    plane.apply(account("team", &["dee"], json!({}))).await;
    for space in &spaces {
        let (name, target) =
            (text(&space["metadata"]["name"]), if space["spec"]["cluster"]["name"] == "a" { a } else { b });
        plane.await_object(views("spaces"), "", name, |space| space["status"]["state"] == "Orphaned").await;
        for api in [plane, &target.admin] {
            until("nobody is bound", async || api.all(Resource::ROLE_BINDINGS, name).await.is_empty()).await;
            assert_eq!(api.get(Kind::Namespace, name).await.unwrap()["status"]["phase"], "Active");
        }
    }
    assert!(plane.as_user("dee").all(views("spaces"), "").await.is_empty());

    // A cluster outlives its deletion for as long as it has spaces.
    plane.delete(Kind::Cluster, "clusters/b").await;
    plane.await_message(Kind::Cluster, "clusters/b", "until its spaces are deleted").await;
    assert_says(refusal(409, plane.as_user("dee").create_space("late", "", "b").await), "is being deleted");
    for space in spaces.iter().filter(|space| space["spec"]["cluster"]["name"] == "b") {
        plane.delete_space(text(&space["metadata"]["name"])).await.unwrap();
    }
    plane.gone(Kind::Cluster, "clusters/b").await;
}
