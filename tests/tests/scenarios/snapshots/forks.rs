//! Snapshots of `local` clusters.

use berth_host::files;
use berth_tests::*;

use crate::chaos::machine::Disk;

#[tokio::test]
async fn a_fork_has_the_objects_and_none_of_the_credentials() {
    let (berth, plane) = Berth::up("").await;
    let options = json!({"featureGates": {"MutatingAdmissionPolicy": true}, "runtimeConfig": {"admissionregistration.k8s.io/v1beta1": "true"}, "admissionPlugins": {"disable": ["ServiceAccount"]}});
    let profiles =
        json!([{"name": "gated", "parameters": options}, {"name": "wrong", "parameters": {"featureGates": ["A"]}}]);
    plane.apply(object(Kind::ProviderConfig, "gated", json!({"local": {}, "profiles": profiles}))).await;
    plane.purposes(json!({"gated": purpose("gated", "Exclusive", json!({"warm": 1})), "wrong": purpose("wrong", "Exclusive", json!({}))})).await;
    assert_says(berth.refuses("request none --purpose wrong").await, "featureGates: invalid type");
    plane.wait_all(Kind::Cluster, |all| all.len() == 1).await;
    berth.ok("user add ana --namespace team").await;
    let ana = format!("--bus={}", berth.folder.join("users/ana/bus.json").display());
    let by_ana = |arguments: &str| {
        let mut command = berth.command(arguments);
        command.arg(&ana);
        command
    };
    let original = Plane::of(&succeeds(&mut by_ana("request original --purpose gated")).await).await;
    plane.purposes(json!({"gated": {"warm": 0}})).await;
    original
        .all(
            Resource {
                namespaced: false,
                ..resource("admissionregistration.k8s.io/v1beta1", "mutatingadmissionpolicies")
            },
            "",
        )
        .await;
    assert!(original.create_pod("default", "").await.unwrap()["spec"]["serviceAccountName"].is_null());
    assert_says(succeeds(&mut by_ana("logs --request original apiserver")).await, "apiserver | ");

    let mut secret = annotated(core("Secret", "lasting"), "kubernetes.io/service-account.name", "default");
    secret["type"] = "kubernetes.io/service-account-token".into();
    original.apply_all([core("ConfigMap", "data"), secret]).await;
    let token_of = async |cluster: &Plane| {
        cluster
            .await_object(Resource::SECRETS, "default", "lasting", |secret| secret["data"]["token"].is_string())
            .await["data"]["token"]
            .take()
    };
    let identity = async |cluster: &Plane| {
        cluster.find(Resource::NAMESPACES, "", "kube-system").await.unwrap()["metadata"]["uid"].take()
    };
    let (old_token, old_identity, old_name) =
        (token_of(&original).await, identity(&original).await, plane.identity("team/original").await);
    let certificate = berth
        .servers(&plane.get(Kind::Cluster, &plane.assigned("team/original").await).await.unwrap())
        .admin()
        .unwrap();

    plane.apply(object(Kind::ClusterSnapshot, "team/nameless", json!({"request": "original"}))).await;
    plane.await_message(Kind::ClusterSnapshot, "team/nameless", "original belongs to ana").await;
    if let Some(disk) = Disk::mount(&berth.folder.join("snapshots")).await {
        disk.fill().await;
        assert_says(fails(&mut by_ana("snapshot original --name base")).await, "No space left");
        disk.free();
        assert_eq!(walk(&berth.folder.join("snapshots")), [] as [std::path::PathBuf; 0]);
    } else {
        skip("filling a disk needs the right to mount");
    }
    succeeds(&mut by_ana("snapshot original --name base --ttl 2h")).await;
    assert_says(succeeds(&mut by_ana("get snapshots")).await, "ana");
    succeeds(&mut by_ana("release original")).await;

    assert_says(
        berth.refuses("request other --purpose dev --snapshot base").await,
        "there is no ClusterSnapshot default/base",
    );
    assert_says(berth.refuses("request other --purpose dev --snapshot team/base").await, "own namespace");
    assert_says(
        fails(&mut by_ana("request old --purpose dev --snapshot base --kubernetes-version 1.33")).await,
        "newer than 1.33",
    );
    assert_says(fails(&mut by_ana("request part --purpose shared --snapshot base")).await, "Exclusive");
    plane.purposes(json!({"ci": purpose("local", "Exclusive", json!({"warm": 1, "snapshot": {"namespace": "team", "name": "base"}}))})).await;
    let cold = Plane::of(&succeeds(&mut by_ana("request cold --purpose dev --snapshot base")).await).await;
    let pooled =
        plane.all_in(Kind::Cluster, 2, "Ready").await.into_iter().find(|cluster| tenants(cluster).is_empty()).unwrap();
    plane.purposes(json!({"ci": {"maxClusters": 1}})).await;
    let warm = berth.request("warm --purpose ci").await;
    assert_eq!(plane.assigned("warm").await, name_of(&pooled["metadata"]));
    for (fork, other) in [(&cold, &warm), (&warm, &cold)] {
        assert!(fork.has_config_map("data").await && token_of(fork).await != old_token);
        assert!(![old_identity.clone(), identity(other).await].contains(&identity(fork).await));
        for foreign in [&original.login, &certificate, &other.login] {
            let api =
                Api::new(&Login { server: fork.login.server.clone(), ca: fork.login.ca.clone(), ..foreign.clone() })
                    .await
                    .unwrap();
            assert_eq!(api.user().await.unwrap_err().code(), Some(401));
        }
        let trusted = fork
            .await_object(Resource::CONFIG_MAPS, "kube-system", "extension-apiserver-authentication", |_| true)
            .await;
        assert_eq!(text(&trusted["data"]["client-ca-file"]).matches("BEGIN").count(), 1);
        for resource in [Resource::CLUSTER_ROLE_BINDINGS, Resource::SERVICE_ACCOUNTS, Resource::CONFIG_MAPS] {
            assert!(
                fork.all(resource, "")
                    .await
                    .iter()
                    .all(|object| object["metadata"]["labels"]["berth.dev/cluster"] != *old_name)
            );
        }
    }

    let file = files::entries(&berth.folder.join("snapshots")).remove(0).join("objects");
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[5000] ^= 1;
    files::write(&file, bytes).unwrap();
    assert_says(
        fails(&mut by_ana("request damaged --purpose dev --snapshot base")).await,
        "its snapshot cannot be used: it is damaged",
    );
    plane.patch(Kind::ClusterSnapshot, "team/base", json!({"spec": {"ttl": "1s"}})).await;
    plane.gone(Kind::ClusterSnapshot, "team/base").await;
    assert!(!file.exists() && berth.local_clusters().len() == 2 && cold.has_config_map("data").await);
    plane.await_message(Kind::SchedulerConfig, "default", "the purpose ci can make no cluster").await;
}
