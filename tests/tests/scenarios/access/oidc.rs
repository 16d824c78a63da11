//! Access through an OpenID Connect issuer.

use std::{net::TcpListener, os::fd::AsFd};

use berth_tests::*;

fn through(issuer: &Issuer, name: &str, holder: &str) -> Value {
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]}]);
    let bindings = json!([
        {"subjects": [{"kind": "User", "name": "ada"}], "roleRefs": [{"kind": "Role", "name": "secrets", "namespace": "apps"}]},
        {"subjects": [{"kind": "Group", "name": "readers"}], "roleRefs": [{"kind": "ClusterRole", "name": "view"}]},
    ]);
    let roles = json!([{"name": "secrets", "namespace": "apps", "rules": rules}]);
    let oidc = json!({"name": "corp", "issuer": issuer.url, "clientID": "berth", "groupsPrefix": "", "extraScopes": ["groups"], "roles": roles, "roleBindings": bindings});
    let request = object(
        Kind::AccessRequest,
        name,
        json!({"requestRef": {"name": holder, "namespace": "default"}, "oidc": oidc}),
    );
    annotated(request, "berth.dev/oidc-ca", &issuer.ca)
}

async fn gets_exactly_the_bound_rights(berth: &Berth, plane: &Plane, admin: &Plane, issuer: &Issuer) {
    plane.apply(through(issuer, "people", "mine")).await;
    let kubeconfig = berth.ok("kubeconfig people --timeout 3m").await;
    for part in [
        "oidc-login",
        &format!("--oidc-issuer-url={}", issuer.url),
        "--oidc-client-id=berth",
        "--oidc-extra-scope=groups",
        &admin.login.server,
    ] {
        assert_says(&kubeconfig, part);
    }
    assert!(!kubeconfig.contains("token:") && !kubeconfig.contains("client-key"), "{kubeconfig}");

    let user = async |name, groups: &[&str]| {
        Plane::of(&admin.login.with_token(issuer.token(name, groups)).to_yaml("cluster", "user")).await
    };
    let (ada, reader, usurper) =
        (user("ada", &[]).await, user("bob", &["readers"]).await, user("eve", &["system:masters"]).await);
    assert_eq!(ada.api.user().await.unwrap(), "corp:ada");
    until("the roles are in force", async || {
        ada.may_list(Resource::SECRETS, "apps").await && reader.may_list(Resource::CONFIG_MAPS, "").await
    })
    .await;
    assert!(!ada.may_list(Resource::SECRETS, "default").await && !ada.may_list(Resource::CONFIG_MAPS, "apps").await);
    assert!(!reader.may_list(Resource::SECRETS, "apps").await && !usurper.may_list(Resource::CONFIG_MAPS, "").await);

    let mut rival = through(issuer, "rival", "mine");
    (rival["spec"]["oidc"]["clientID"], rival["spec"]["oidc"]["roles"]) = (json!("other"), json!([]));
    plane.apply(rival).await;
    plane.await_message(Kind::AccessRequest, "rival", "for another request").await;
    plane.delete(Kind::AccessRequest, "rival").await;
    plane.gone(Kind::AccessRequest, "rival").await;

    plane.delete(Kind::AccessRequest, "people").await;
    plane.gone(Kind::AccessRequest, "people").await;
    assert!(!ada.may_list(Resource::SECRETS, "apps").await && !reader.may_list(Resource::CONFIG_MAPS, "").await);
    until("the issuer is no longer trusted", async || {
        user("new", &[]).await.api.user().await.is_err_and(|error| error.code() == Some(401))
    })
    .await;
}

#[tokio::test]
async fn an_id_token_gets_exactly_the_bound_rights_on_a_local_cluster_and_other_drivers_say_that_they_cannot() {
    let (berth, plane) = Berth::shared("").await;
    let issuer = Issuer::serve(TcpListener::bind("127.0.0.1:0").unwrap());
    for version in ["1.34", "1.33"] {
        let admin = berth.request(&format!("mine --purpose dev --kubernetes-version {version}")).await;
        gets_exactly_the_bound_rights(&berth, &plane, &admin, &issuer).await;
        berth.ok("release mine").await;
    }

    StandIn::install(&berth, &plane, "quick").await;
    plane.apply_all([request("other", "quick"), through(&issuer, "unable", "other")]).await;
    let unable = plane.await_message(Kind::AccessRequest, "unable", "cannot make it trust an OIDC issuer").await;
    assert!(
        unable["status"]["secretRef"].is_null()
            && plane.api.list(&Resource::SECRETS.within("default")).await.unwrap().is_empty()
    );
    plane.delete(Kind::AccessRequest, "unable").await;
    plane.gone(Kind::AccessRequest, "unable").await;
}

#[tokio::test]
async fn an_id_token_gets_exactly_the_bound_rights_on_a_docker_cluster() {
    let Some(image) = image().await else { return };
    if !rustix::process::geteuid().is_root() {
        return skip("only root can serve the issuer on a container's loopback");
    }
    let (test_clusters, berth, plane) = with_docker_driver(image).await;
    let admin = berth.request("mine --purpose docker").await;

    let pid = docker(&["inspect", "--format={{.State.Pid}}", &test_clusters.containers()[0]]).remove(0);
    let inside = std::thread::spawn(move || {
        rustix::thread::move_into_link_name_space(
            std::fs::File::open(format!("/proc/{pid}/ns/net")).unwrap().as_fd(),
            None,
        )
        .unwrap();
        TcpListener::bind("127.0.0.1:0").unwrap()
    });
    gets_exactly_the_bound_rights(&berth, &plane, &admin, &Issuer::serve(inside.join().unwrap())).await;
    berth.ok("release mine").await;
}
