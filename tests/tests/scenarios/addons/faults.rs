//! What goes wrong when a controller applies objects that were written for kubectl.

use berth_tests::*;
use futures::StreamExt;

use super::{await_healthy, has_leaked, job, simulated};

async fn apply(plane: &Plane, name: &str, manifests: Value) {
    plane.apply(object(Kind::Bundle, name, json!({"clusters": {}, "manifests": manifests}))).await;
}

#[tokio::test]
async fn objects_are_applied_as_the_clusters_other_controllers_expect() {
    let (berth, plane, cluster) = simulated().await;
    lists_secrets_and_large_files(&berth, &plane, &cluster).await;
    a_job_runs_once_for_each_version(&berth, &plane, &cluster).await;
    an_immutable_field_is_named(&plane, &cluster).await;
    no_field_is_fought_over(&plane, &cluster).await;
}

async fn lists_secrets_and_large_files(berth: &Berth, plane: &Plane, cluster: &Plane) {
    apply(plane, "list", json!([{"apiVersion": "v1", "kind": "List", "items": [core("ConfigMap", "listed")]}])).await;
    plane.phase(Kind::Bundle, "list", "Applied").await;
    assert!(cluster.has_config_map("listed").await);

    // Random text, so that it takes more than one Secret even when it is compressed.
    let crd = |number| {
        let description: String = std::iter::repeat_with(fastrand::alphanumeric).take(300_000).collect();
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "description": description}}});
        let spec = json!({"group": "example.com", "scope": "Cluster", "names": {"kind": format!("K{number}"), "plural": format!("k{number}s")}, "versions": [version]});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("k{number}s.example.com")}, "spec": spec})
    };
    let crds: Value = (0..8).map(crd).collect();
    berth.file("inline.json", object(Kind::Bundle, "large", json!({"clusters": {}, "manifests": crds})).to_string());
    assert_says(berth.refuses("publish -f inline.json").await, "`berth bundle`");
    let mut secret = core("Secret", "login");
    secret["stringData"] = json!({"password": "never-on-the-bus"});
    berth.file("large/crds/all.json", crds.to_string());
    berth.file("large/secret.yaml", secret.to_string());
    berth.ok("bundle large -f large large/crds --clusters= --namespace tools --wait").await;
    assert_eq!(cluster.all(Resource::CRDS, "").await.len(), 8);
    assert!(
        cluster.find(Resource::SECRETS, "tools", "login").await.is_some() && !has_leaked(berth, "never-on-the-bus")
    );
    assert_says(berth.refuses("bundle endless --clusters= -f /dev/zero").await, "a Bundle holds 32 MB");
    assert_says(
        berth.refuses("bundle twice --clusters= -f large/secret.yaml inline.json large/crds/none.yaml").await,
        "none.yaml: No such file",
    );

    berth.file("kustomized/kustomization.yaml", "{namePrefix: my-, resources: [job.yaml]}");
    berth.file("kustomized/job.yaml", job("job", "any").to_string());
    berth.ok("bundle kustomized -k kustomized --clusters= --depends-on list --wait").await;
    assert!(cluster.find(resource("batch/v1", "jobs"), "default", "my-job").await.is_some());
    let published = berth.command("publish -f kustomized/job.yaml").output().await.unwrap();
    assert_says(String::from_utf8_lossy(&published.stderr), "`berth bundle`");
}

async fn a_job_runs_once_for_each_version(berth: &Berth, plane: &Plane, cluster: &Plane) {
    let (jobs, mut brief) = (resource("batch/v1", "jobs"), job("brief", "one"));
    brief["spec"]["ttlSecondsAfterFinished"] = 0.into();
    apply(plane, "jobs", json!([brief, job("lasting", "one"), core("ConfigMap", "old")])).await;
    await_healthy(plane, "jobs").await;
    cluster.await_absent(jobs.clone(), "default", "brief").await;
    let events = Box::pin(
        cluster.api.watch(&jobs.within("default").with("fieldSelector", "metadata.name=brief"), "").await.unwrap(),
    );
    berth.kill("provider-1").await;
    berth.ok("up").await;
    apply(plane, "jobs", json!([brief, job("lasting", "two")])).await;
    await_healthy(plane, "jobs").await;
    assert!(
        cluster.find(jobs, "default", "lasting").await.unwrap().to_string().contains("two")
            && !cluster.has_config_map("old").await
    );
    // The watch delivers in order, so the first Job that it shows tells whether the old version ran again.
    brief["spec"]["template"] = job("brief", "two")["spec"]["template"].take();
    apply(plane, "jobs", json!([brief])).await;
    let mut made = events.map(Result::unwrap).filter(|event| std::future::ready(event.change == "ADDED"));
    assert_says(in_time(made.next()).await.unwrap().object["spec"].to_string(), r#""image":"two""#);
}

async fn an_immutable_field_is_named(plane: &Plane, cluster: &Plane) {
    let claim = |class: &str| {
        let mut claim = core("PersistentVolumeClaim", "data");
        claim["spec"] = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
        claim
    };
    apply(plane, "claim", json!([claim("absent")])).await;
    let unbound = plane.phase(Kind::Bundle, "claim", "Applied").await;
    assert_says(text(&condition(&unbound, "Healthy")["message"]), "default/data: it is not bound");
    apply(plane, "claim", json!([claim("other")])).await;
    assert!(
        message(&plane.await_message(Kind::Bundle, "claim", "is immutable").await).starts_with("spec is immutable")
    );
    assert_eq!(
        cluster.find(resource("v1", "persistentvolumeclaims"), "default", "data").await.unwrap()["spec"]["storageClassName"],
        "absent"
    );
}

async fn no_field_is_fought_over(plane: &Plane, cluster: &Plane) {
    let selector =
        json!({"clusterRoleSelectors": [{"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}]});
    let role = json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": "viewer"}, "aggregationRule": selector, "rules": []});
    apply(plane, "fields", json!([role, config_map("contested", json!({"a": "ours"}))])).await;
    let filled = cluster.await_object(Resource::CLUSTER_ROLES, "", "viewer", |role| role["rules"][0].is_object()).await;
    let path = Resource::CONFIG_MAPS.object("default", "contested").with("fieldManager", "rival");
    plane.phase(Kind::Bundle, "fields", "Applied").await;
    until("the fight is reported", async || {
        cluster
            .api
            .send(
                "PATCH".parse().unwrap(),
                &path,
                "application/merge-patch+json",
                Some(&json!({"data": {"a": "theirs"}})),
            )
            .await
            .unwrap();
        message(&plane.get(Kind::Bundle, "fields").await.unwrap())
            .contains("rival keeps changing ConfigMap default/contested")
    })
    .await;
    assert_eq!(cluster.find(Resource::CLUSTER_ROLES, "", "viewer").await, Some(filled));
}
