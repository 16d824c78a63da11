//! The default policy, and revocation.

use berth_tests::*;

#[tokio::test]
async fn a_holder_gets_what_it_asks_for_until_it_lets_go_and_nobody_else_gets_anything() {
    let (_berth, plane) = Berth::shared("").await;
    plane.apply(core("Namespace", "other")).await;
    let cluster = plane.place(request("mine", "dev")).await;
    let reading = |resource| json!({"permissions": [{"namespace": "made", "rules": [{"apiGroups": [""], "resources": [resource], "verbs": ["list"]}]}]});
    let mut narrow = access("narrow", "mine", "");
    narrow["spec"]["token"] = reading("configmaps");
    plane.apply_all([narrow, access("admin", "mine", "cluster-admin")]).await;
    let (narrow, admin) = (plane.granted("narrow").await, plane.granted("admin").await);
    assert!(narrow.may_list(Resource::CONFIG_MAPS, "made").await);
    assert!(
        !narrow.may_list(Resource::CONFIG_MAPS, "default").await && !narrow.may_list(Resource::SECRETS, "made").await
    );

    plane.patch(Kind::AccessRequest, "narrow", json!({"spec": {"token": reading("secrets")}})).await;
    plane.granted("narrow").await;
    assert!(narrow.may_list(Resource::SECRETS, "made").await && !narrow.may_list(Resource::CONFIG_MAPS, "made").await);

    // An edit that cannot be carried out still takes the old rights away, even from a binding that has a finalizer.
    plane.apply(access("edited", "mine", "edit")).await;
    let edited = plane.granted("edited").await;
    let bindings = admin
        .api
        .list(&Resource::CLUSTER_ROLE_BINDINGS.within("").with("labelSelector", "berth.dev/cluster"))
        .await
        .unwrap();
    let binding = bindings.iter().find(|binding| binding["roleRef"]["name"] == "edit").unwrap();
    let held = Resource::CLUSTER_ROLE_BINDINGS.object("", text(&binding["metadata"]["name"]));
    admin.api.merge(&held, &json!({"metadata": {"finalizers": ["test/hold"]}})).await.unwrap();
    let taken = json!({"permissions": [{"name": "view", "rules": []}]});
    plane.patch(Kind::AccessRequest, "edited", json!({"spec": {"token": taken}})).await;
    plane.await_message(Kind::AccessRequest, "edited", "is not this request's").await;
    assert!(!edited.may_list(Resource::SECRETS, "").await);
    plane.delete(Kind::AccessRequest, "edited").await;
    plane.gone(Kind::AccessRequest, "edited").await;

    // Another namespace has no right to the cluster: not by reference, and not by forging its own request's status.
    let (namespace, name) = cluster.split_once('/').unwrap();
    let reference = json!({"name": name, "namespace": namespace});
    plane.apply(request("other/forged", "unknown")).await;
    plane.await_message(Kind::ClusterRequest, "other/forged", "unknown purpose").await;
    plane
        .patch(Kind::ClusterRequest, "other/forged", json!({"status": {"phase": "Granted", "cluster": reference}}))
        .await;
    let direct = object(Kind::AccessRequest, "other/direct", json!({"clusterRef": reference, "token": {}}));
    plane
        .apply_all([direct, access("other/across", "mine", "view"), access("other/forged", "other/forged", "view")])
        .await;
    for name in ["other/direct", "other/across", "other/forged"] {
        assert_says(message(&plane.phase(Kind::AccessRequest, name, "Denied").await), "ClusterRequest");
    }
    assert_eq!(plane.list(Kind::Access).await.len(), 2);

    plane.apply(access("typo", "mine", "veiw")).await;
    plane.await_message(Kind::AccessRequest, "typo", "The role veiw does not exist").await;
    plane.delete(Kind::AccessRequest, "typo").await;
    plane.gone(Kind::AccessRequest, "typo").await;

    let accounts = Resource::SERVICE_ACCOUNTS.within("accessrequests").with("labelSelector", "berth.dev/cluster");
    plane.delete(Kind::AccessRequest, "narrow").await;
    plane.gone(Kind::AccessRequest, "narrow").await;
    assert!(!narrow.may_list(Resource::SECRETS, "made").await);
    assert!(plane.api.get(&Resource::SECRETS.object("default", "narrow.kubeconfig")).await.unwrap().is_none());
    assert_eq!(admin.api.list(&accounts).await.unwrap().len(), 1);
    assert!(admin.api.list(&Resource::ROLES.within("made")).await.unwrap().is_empty());
}

#[tokio::test]
async fn tenants_of_a_shared_cluster_get_a_namespace_each() {
    let (berth, plane) = Berth::shared("").await;
    let (a, b) = (berth.request("a --purpose shared").await, berth.request("b --purpose shared").await);
    let (namespace_a, namespace_b) = (a.login.namespace.clone().unwrap(), b.login.namespace.clone().unwrap());
    assert_eq!(a.login.server, b.login.server);
    assert!(a.may_list(Resource::SECRETS, &namespace_a).await);
    assert!(!a.may_list(Resource::SECRETS, &namespace_b).await && !a.may_list(Resource::NAMESPACES, "").await);

    plane.apply(access("greedy", "a", "cluster-admin")).await;
    assert_says(
        message(&plane.phase(Kind::AccessRequest, "greedy", "Denied").await),
        "may have admin in its own namespace",
    );

    // The namespace belongs to the ClusterRequest, so it outlives the AccessRequest. Requesting access again does not
    // make the old token work again.
    a.api.create(&Resource::CONFIG_MAPS.within(&namespace_a), &core("ConfigMap", "data")).await.unwrap();
    plane.delete(Kind::AccessRequest, "a").await;
    plane.gone(Kind::AccessRequest, "a").await;
    let again = berth.request("a --purpose shared").await;
    assert!(again.api.get(&Resource::CONFIG_MAPS.object(&namespace_a, "data")).await.unwrap().is_some());
    assert!(!a.may_list(Resource::SECRETS, &namespace_a).await);

    // A restore may lose the Access that owns the namespace. Its replacement adopts the namespace with its data.
    let owns_namespace =
        |access: &Value| access["spec"]["homeNamespace"] == namespace_a && access["spec"]["token"].is_null();
    let lost = plane.list(Kind::Access).await.into_iter().find(owns_namespace).unwrap()["metadata"].take();
    plane.patch(Kind::Access, &name_of(&lost), json!({"metadata": {"finalizers": null}})).await;
    plane.delete(Kind::Access, &name_of(&lost)).await;
    let is_next = |access: &Value| owns_namespace(access) && access["metadata"]["uid"] != lost["uid"];
    plane.wait_all(Kind::Access, |all| all.iter().any(|new| is_next(new) && readiness(new)["status"] == "True")).await;
    assert!(again.api.get(&Resource::CONFIG_MAPS.object(&namespace_a, "data")).await.unwrap().is_some());

    let admin = Api::new(&berth.servers(&plane.list(Kind::Cluster).await[0]).admin().unwrap()).await.unwrap();
    berth.ok("release a").await;
    until("a's namespace is gone", async || {
        admin.get(&Resource::NAMESPACES.object("", &namespace_a)).await.unwrap().is_none()
    })
    .await;
    assert!(b.may_list(Resource::SECRETS, &namespace_b).await);
    berth.ok("release b").await;
    plane.wait_all(Kind::Cluster, <[Value]>::is_empty).await;
    plane.wait_all(Kind::Access, <[Value]>::is_empty).await;
}

#[tokio::test]
async fn any_name_works_and_no_two_objects_share_a_derived_one() {
    let (berth, plane) = Berth::shared("").await;
    let driver = StandIn::install(&berth, &plane, "quick").await;
    let long = format!("{}x", "a.".repeat(126));
    // The fourth name equals the first one's shortened form, so a naive Secret name would be the same for both.
    let names =
        [long.clone(), long.replace('x', "y"), "0".into(), berth_model::names::shorten(&long, 52), "taken".into()];
    let foreign = plane.apply(core("Secret", "taken.kubeconfig")).await;
    let mut tokens = std::collections::BTreeSet::new();
    for name in &names {
        berth.request(&format!("{name} --purpose quick")).await;
    }
    for name in &names {
        tokens.insert(plane.granted(name).await.login.token);
    }
    assert_eq!((tokens.len(), driver.cluster_count()), (names.len(), names.len()));

    // A Cluster whose name has the maximum length, and a purpose whose name is not a valid Kubernetes name.
    let mut odd = purpose("quick", "Shared", json!({}));
    odd["template"]["metadata"]["name"] = json!(long);
    plane.purposes(json!({"long": odd, "Odd *.> purpose": purpose("quick", "Exclusive", json!({}))})).await;
    berth.request("on-long --purpose long").await;
    assert_eq!(plane.assigned("on-long").await, format!("clusters/{long}"));
    succeeds(berth.command("request odd --purpose").arg("Odd *.> purpose")).await;

    for name in names.iter().map(String::as_str).chain(["on-long", "odd"]) {
        berth.ok(&format!("release {name}")).await;
    }
    until("all clusters are removed", async || driver.cluster_count() == 0).await;
    assert_eq!(plane.api.list(&Resource::SECRETS.within("default")).await.unwrap()[0]["metadata"], foreign["metadata"]);
}
