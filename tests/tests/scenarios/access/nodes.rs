//! Who may get an Exclusive cluster with nodes. No worker runs, because that is decided before any driver is called.

use berth_tests::*;

const REFUSAL: &str = "so root on its Docker host";

fn provider_with_nodes(name: &str) -> Value {
    object(Kind::ProviderConfig, name, json!({"docker": {}, "profiles": [{"name": name, "parameters": {"nodes": 1}}]}))
}

#[tokio::test]
async fn a_cluster_with_nodes_goes_only_to_the_admin_until_its_purpose_is_opened() {
    let (berth, plane) = Berth::up("--workers 0 --plane east").await;
    berth.ok("user add payments --namespace pay").await;
    plane.apply_all([provider_with_nodes("nodes"), core("Namespace", "other"), core("Namespace", "ci")]).await;
    plane
        .purposes(json!({
            "dev": purpose("nodes", "Exclusive", json!({})),
            "shared": purpose("nodes", "Shared", json!({})),
            "early": purpose("late", "Exclusive", json!({})),
        }))
        .await;

    // The admin gets such a cluster without any annotation, through `berth publish`, NATS, kubectl or `berth request`.
    let quickstart = std::fs::read_to_string(root().join("examples/quickstart.yaml")).unwrap();
    let named = |name: &str| quickstart.replace("name: quickstart", &format!("name: {name}"));
    berth.file("quickstart.yaml", &quickstart);
    berth.ok("publish -f quickstart.yaml").await;
    let (nats, _) = connect(&berth.folder.join("bus.json")).await;
    nats.publish("berth.apply.platform.admin", named("by-nats").into()).await.unwrap();
    let mut kubectl = tool("kubectl");
    kubectl.env("KUBECONFIG", berth.folder.join("kubeconfig")).env("KUBECACHEDIR", berth.scratch.path());
    succeeds(kubectl.args(["apply", "-f"]).arg(berth.file("kubectl.yaml", named("by-kubectl")))).await;
    let _waiting_for_a_worker = berth.spawn("request mine --purpose dev -n other");
    for name in ["quickstart", "by-nats", "by-kubectl", "other/mine"] {
        plane.assigned(name).await;
        // The access-granter looks for the profile only once it has allowed the request.
        plane.wait(Kind::AccessRequest, name, |access| readiness(access)["reason"] == "ProfileNotFound").await;
    }

    // A team's request is refused, whether it is made through the bus or with the team's kubeconfig. So is a request
    // from a tenant plane.
    for (flag, file) in [("--bus", "bus.json"), ("--kubeconfig", "kubeconfig")] {
        let mut command = berth.command("request mine --purpose dev");
        let refusal = fails(command.arg(flag).arg(berth.folder.join("users/payments").join(file))).await;
        assert_says(&refusal, REFUSAL);
        assert_says(&refusal, "adding payments to spec.purposeMappings.dev.teams");
    }
    assert_says(berth.refuses("request mine --purpose dev --plane east").await, "adding east/default to");

    // A RoleBinding counts even if its name cannot be part of a subject on the bus.
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "ci:requesters", "namespace": "ci"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "berth:requester"},
        "subjects": [{"kind": "User", "name": "alice"}],
    });
    berth.file("ci.json", json!([binding, request("ci/job", "dev")]).to_string());
    assert_says(berth.ok("diff -f ci.json").await, "adding platform/ci to");
    plane.apply(binding).await;
    eventually("the RoleBinding is known", async || {
        berth.file("job.json", request("ci/job", "dev").to_string());
        let preview = berth.ok("diff -f job.json").await;
        if preview.contains("alice") { Ok(()) } else { Err(preview) }
    })
    .await;
    Plane::of(&berth.login("alice").to_yaml("plane", "alice")).await.apply(request("ci/job", "dev")).await;
    plane.await_message(Kind::ClusterRequest, "ci/job", "not open to the User \"alice\"").await;

    // The team can still use Shared clusters. If a profile gets nodes only after a request was assigned, access is
    // denied.
    let team = Plane::of(&berth.read("users/payments/kubeconfig")).await;
    team.place(request("pay/tenant", "shared")).await;
    team.place(request("pay/early", "early")).await;
    team.apply_all(
        ["tenant", "early"].map(|name| format!("pay/{name}")).map(|name| access(&name, &name, "cluster-admin")),
    )
    .await;
    plane.apply(provider_with_nodes("late")).await;
    team.await_message(Kind::AccessRequest, "pay/tenant", "may have admin in its own namespace, not").await;
    let denied = team.await_message(Kind::AccessRequest, "pay/early", REFUSAL).await;
    assert_eq!(denied["status"]["phase"], "Denied");

    // `explain` names the remedy, `diff` predicts its effect, and publishing it opens the purpose to this team alone.
    team.apply(request("pay/waiting", "dev")).await;
    team.await_message(Kind::ClusterRequest, "pay/waiting", REFUSAL).await;
    let explained = berth.command("explain clusterrequest/waiting -n pay").output().await.unwrap();
    assert_says(String::from_utf8_lossy(&explained.stdout), "adding payments to");
    let opened = json!({"purposeMappings": {"dev": purpose("nodes", "Exclusive", json!({"teams": ["payments"]}))}});
    berth.file("open.json", object(Kind::SchedulerConfig, "default", opened).to_string());
    let preview: Value = serde_json::from_str(&berth.ok("diff -f open.json -o json").await).unwrap();
    let placed = preview["effects"].as_array().unwrap().iter().filter(|effect| effect["verb"] == "placed");
    assert_eq!(placed.map(|effect| text(&effect["object"]["name"])).collect::<Vec<_>>(), ["waiting"], "{preview:#}");
    berth.ok("publish -f open.json").await;
    team.assigned("pay/waiting").await;
    assert_says(message(&plane.get(Kind::ClusterRequest, "ci/job").await.unwrap()), REFUSAL);

    // A team that is given the namespace `default` could read the admin's kubeconfigs there, so those grants are
    // revoked.
    berth.ok("user add search --namespace default").await;
    plane.await_message(Kind::AccessRequest, "quickstart", "not open to the team search").await;
    assert_says(berth.refuses("request again --purpose dev").await, "not open to the team search");
}
