//! The Helm chart. Here its containers' commands run as processes, which needs no Docker.

mod pods;

use berth_model::manifest;
use berth_tests::*;

#[tokio::test]
async fn the_chart_is_accepted_and_a_request_is_served_under_its_rbac() {
    let chart = root().join("deploy/helm/berth");
    succeeds(tool("helm").args(["lint", "--strict"]).arg(&chart)).await;
    let render = async |settings: &[&str]| {
        let rendered =
            succeeds(tool("helm").args(["template", "berth", "--namespace=berth"]).arg(&chart).args(settings)).await;
        let mut objects: Vec<Value> =
            manifest::parse(rendered.as_bytes()).unwrap().into_iter().map(|manifest| manifest.object).collect();
        objects
            .iter_mut()
            .filter(|object| !text(&object["kind"]).starts_with("Cluster"))
            .for_each(|object| object["metadata"]["namespace"] = json!("berth"));
        objects
    };
    let (berth, plane) = Berth::up("--workers 0").await;
    plane.apply(core("Namespace", "berth")).await;
    plane.apply_all(render(&[]).await).await;
    let objects =
        render(&["--set=planes.platform.inCluster=true", "--set=providers.default.autoscaling.enabled=true"]).await;
    assert!(objects.iter().any(|object| object["kind"] == "HorizontalPodAutoscaler"));
    plane.apply_all(objects.clone()).await;

    // CRI-O refuses short image names, and OpenShift refuses pods that choose their own user.
    let nats = objects.iter().find(|object| object["kind"] == "StatefulSet").unwrap();
    assert_says(text(&nats["spec"]["template"]["spec"]["containers"][0]["image"]), "docker.io/library/nats:");
    assert_says(json!(objects).to_string(), "65532");
    let for_openshift = json!(render(&["--set=omitUserIds=true"]).await).to_string();
    assert!(for_openshift.contains("runAsNonRoot") && !for_openshift.contains("65532"));

    for service in ["watcher-platform", "scheduler", "access-granter", "tenancy", "views"] {
        berth.kill(service).await;
    }
    let mut services = Vec::new();
    for deployment in objects.iter().filter(|object| object["kind"] == "Deployment") {
        let (role, pod) = (
            text(&deployment["metadata"]["name"]).trim_start_matches("berth-"),
            &deployment["spec"]["template"]["spec"],
        );
        let account = Resource::SERVICE_ACCOUNTS.object("berth", text(&pod["serviceAccountName"])).join("token");
        let login = plane.login.with_token(
            text(&plane.api.create(&account, &json!({"spec": {}})).await.unwrap()["status"]["token"]).into(),
        );
        let own = Plane::of(&login.to_yaml("cluster", "user")).await;
        assert_eq!(own.may_list(Kind::Cluster.into(), "").await, role == "watcher-platform", "{role}");
        assert!(!own.may_list(Resource::SECRETS, "").await, "{role}");

        // Drop the flags that apply only in a pod. Here the state folder has the role's bus context, and the bus has
        // one server.
        let is_portable = |argument: &&str| {
            !["--bus=", "--health=", "--stream-replicas=", "--credentials=", "--listen="]
                .iter()
                .any(|flag| argument.starts_with(flag))
        };
        let mut arguments = pod["containers"][0]["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(text)
            .filter(is_portable)
            .collect::<Vec<_>>()
            .join(" ");
        if role == "watcher-platform" {
            berth.file("account.kubeconfig", own.kubeconfig());
            arguments += " --kubeconfig account.kubeconfig";
        }
        if role == "views" {
            assert_eq!(deployment["spec"]["replicas"], 2);
            let registered = plane.find(Resource::API_SERVICES, "", "v1alpha1.tenancy.kiosk.sh").await.unwrap();
            arguments += &format!(" --listen=127.0.0.1:{}", registered["spec"]["service"]["port"]);
        }
        services.push(berth.spawn(&arguments));
    }
    assert_eq!(services.len(), 6);
    assert!(berth.request("a --purpose dev").await.may_list(Resource::NAMESPACES, "").await);
    plane
        .patch(Kind::Cluster, &plane.assigned("a").await, json!({"metadata": {"labels": {"berth.dev/spaces": "true"}}}))
        .await;
    plane.apply_all([account("team", &["ana"], json!({})), quota("team", json!({"pods": 1}))]).await;
    eventually("a space is made", async || plane.create_space("own", "team", "").await).await;
    plane.delete_space("own").await.unwrap();
    plane
        .wait(Kind::Cluster, &plane.assigned("a").await, |cluster| {
            !cluster["metadata"]["finalizers"].to_string().contains("spaces")
        })
        .await;
    berth.ok("release a").await;
    assert!(berth.local_clusters().is_empty());
}
