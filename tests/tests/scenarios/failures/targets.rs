//! Targets that stop answering, and credentials that stop working.

use berth_tests::*;

pub(super) async fn import(berth: &Berth, name: &str, login: &Login) {
    berth.file("import.kubeconfig", login.to_yaml("cluster", "user"));
    berth.ok(&format!("import {name} --kubeconfig import.kubeconfig --purpose lent")).await;
}

/// Guards against head-of-line blocking, where calls to a dead cluster hold up those to a healthy one, and against a
/// Cluster that stays Ready after it has stopped answering.
#[tokio::test]
async fn a_silent_cluster_shows_as_not_ready_gets_no_tenants_and_delays_no_other() {
    let (berth, plane) = Berth::up("--plane target").await;
    let target = berth.plane("target").await;
    let proxy = Proxy::to(&target.login.server).await;
    plane.purposes(json!({"lent": purpose("none", "Shared", json!({}))})).await;
    plane.patch(Kind::SchedulerConfig, "default", json!({"spec": {"strategy": "Simple"}})).await;
    import(&berth, "a-silent", &Login { server: format!("https://{}", proxy.address), ..target.login.clone() }).await;
    berth.request("stuck --purpose lent").await;
    import(&berth, "b-healthy", &target.login).await;
    berth.ok("cordon a-silent").await;
    assert_eq!(plane.place(request("free", "lent")).await, "clusters/b-healthy");
    berth.ok("uncordon clusters/a-silent").await;

    // The worker is paused while the backlog builds, so it gets all of it at once, and still considers the cluster
    // healthy.
    let worker = berth.pid("provider-1").await;
    signal(worker, Signal::STOP);
    proxy.fall_silent();
    plane.apply_all((0..250).map(|n| access(&format!("stuck-{n}"), "stuck", "view"))).await;
    plane.wait_all(Kind::Access, |all| all.len() == 252).await;
    signal(worker, Signal::CONT);
    plane.apply(access("free", "free", "view")).await;
    plane.granted("free").await;
    // Had the grant queued behind the backlog, over 240 would have failed by now. Eight run at once and each takes
    // eight seconds to fail, so 200 cannot fail within `PATIENCE`, and a slow machine cannot reach this limit.
    let failed =
        plane.list(Kind::Access).await.iter().filter(|access| readiness(access)["reason"] == "GrantFailed").count();
    assert!(failed < 200, "{failed} had to fail first");

    let silent = plane.await_message(Kind::Cluster, "clusters/a-silent", "did not answer").await;
    assert_eq!(silent["status"]["phase"], "Not Ready");
    assert_eq!(plane.place(request("later", "lent")).await, "clusters/b-healthy");
    plane.delete(Kind::AccessRequest, "stuck").await;
    plane.await_message(Kind::AccessRequest, "stuck", "revoking").await;

    proxy.pass();
    plane.gone(Kind::AccessRequest, "stuck").await;
    plane.all_in(Kind::AccessRequest, 251, "Granted").await;
}

/// Guards against a worker that keeps using its cached admin credential after that has been replaced.
#[tokio::test]
async fn a_replaced_credential_is_picked_up_without_a_restart() {
    let (berth, plane) = Berth::up("--plane target").await;
    let target = berth.plane("target").await;
    let account = async |name: &str| {
        target.apply(core("ServiceAccount", name)).await;
        let (role, subject) = (
            json!({"kind": "ClusterRole", "name": "cluster-admin"}),
            json!({"kind": "ServiceAccount", "namespace": "default", "name": name}),
        );
        target.apply(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": name}, "roleRef": role, "subjects": [subject]})).await;
        // This token does not expire. Given one that does, `berth import` would create its own service account instead.
        let mut secret = annotated(core("Secret", name), "kubernetes.io/service-account.name", name);
        secret["type"] = "kubernetes.io/service-account-token".into();
        target.apply(secret).await;
        let read = async || {
            berth_kube::secret_value(&target.find(Resource::SECRETS, "default", name).await.unwrap(), "token")
                .ok_or("not yet")
        };
        target.login.with_token(String::from_utf8(eventually("its token is issued", read).await).unwrap())
    };
    plane.purposes(json!({"lent": purpose("none", "Shared", json!({}))})).await;
    import(&berth, "lent", &account("old").await).await;
    berth.request("before --purpose lent").await;

    target.api.delete(&Resource::SERVICE_ACCOUNTS.object("default", "old"), json!({})).await.unwrap();
    let cluster = plane.await_message(Kind::Cluster, "clusters/lent", "Unauthorized").await;
    let entries = berth_model::Secret([("kubeconfig".into(), account("new").await.to_yaml("cluster", "user"))].into());
    plane
        .apply(berth_kube::secret_object(
            json!({"namespace": "clusters", "name": cluster["spec"]["clusterConfigs"][0]["name"]}),
            &entries,
        ))
        .await;
    plane.phase(Kind::Cluster, "clusters/lent", "Ready").await;
    berth.request("after --purpose lent").await;
    assert_eq!(plane.assigned("after").await, "clusters/lent");
}
