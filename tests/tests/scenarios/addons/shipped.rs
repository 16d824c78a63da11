//! Real add-ons, installed from their upstream manifests.

use std::time::Duration;

use berth_tests::*;

use super::{await_healthy, simulated};

/// Waits for a period in which the worker applies nothing to the cluster and nothing changes in the plane. `BERTH_REST`
/// sets the period's length in seconds.
async fn await_no_writes(berth: &Berth, cluster: &Plane) {
    let rest = Duration::from_secs(std::env::var("BERTH_REST").map_or(3, |seconds| seconds.parse().unwrap()));
    let count = async || {
        let metrics = cluster.api.text(&berth_kube::Path::fixed("/metrics")).await.unwrap();
        let applies = metrics
            .lines()
            .filter(|line| line.starts_with("apiserver_request_total{") && line.contains(r#"verb="APPLY""#))
            // The simulated node renews its Lease, as a kubelet does.
            .filter(|line| !line.contains(r#"resource="leases""#));
        (applies.map(String::from).collect::<Vec<_>>(), berth.metric("watcher-platform", "facts_total").await)
    };
    until("Berth rests", async || {
        let before = count().await;
        tokio::time::sleep(rest).await;
        count().await == before
    })
    .await;
}

#[tokio::test]
async fn each_add_on_installs_with_one_command_rests_and_is_removed() {
    let Some(addons) = addons() else { return };
    let (berth, plane, cluster) = simulated().await;
    let install = async |name: &str, file: &str| {
        succeeds(berth.command(&format!("bundle {name} --clusters= --wait -f")).arg(addons.join(file))).await;
        await_healthy(&plane, name).await;
        await_no_writes(&berth, &cluster).await;
    };
    let image = async || cluster.kubectl("get deployments -n ingress-nginx -o jsonpath={..image}").await;
    install("storage", "local-path-storage.yaml").await;
    install("metrics", "metrics-server.yaml").await;
    // Remove metrics-server first, because kube-prometheus registers the same APIService.
    plane.delete(Kind::Bundle, "metrics").await;
    plane.gone(Kind::Bundle, "metrics").await;
    install("ingress", "ingress-nginx-1.12.1.yaml").await;
    install("ingress", "ingress-nginx-1.12.2.yaml").await;
    assert_says(image().await, "v1.12.2");
    berth.ok("bundle ingress --undo --wait").await;
    assert_says(image().await, "v1.12.1");
    await_no_writes(&berth, &cluster).await;
    install("monitoring", "kube-prometheus.tar.gz").await;
    assert!(plane.list(Kind::Delivery).await.iter().all(|delivery| delivery["spec"].to_string().len() < 1000));

    for name in ["storage", "ingress", "monitoring"] {
        plane.delete(Kind::Bundle, name).await;
    }
    plane.wait_all(Kind::Bundle, <[Value]>::is_empty).await;
    let kinds = "namespaces,crds,apiservices,clusterroles,clusterrolebindings,roles,rolebindings,storageclasses,validatingwebhookconfigurations,ingressclasses,all";
    assert_says(cluster.kubectl(&format!("get {kinds} -A -l berth.dev/owner")).await, "No resources found");
    until("the stored objects are gone", async || {
        names(&plane.all(Resource::SECRETS, "berth-system").await).iter().all(|name| !name.starts_with("bundle-"))
    })
    .await;
}

#[tokio::test]
async fn a_crd_whose_deletion_stalls_is_changed_so_that_its_clean_up_runs_again() {
    let (berth, plane) = Berth::shared("").await;
    let cluster = berth.request("a --purpose dev").await;
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": "example.com", "scope": "Cluster", "names": {"kind": "Thing", "plural": "things"}, "versions": [version]});
    let name = "things.example.com";
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name}, "spec": spec});
    plane.apply(object(Kind::Bundle, "things", json!({"clusters": {}, "manifests": [crd]}))).await;
    await_healthy(&plane, "things").await;
    let path = Resource::CRDS.object("", name);
    cluster.api.merge(&path, &json!({"metadata": {"finalizers": ["example.com/held"]}})).await.unwrap();

    plane.delete(Kind::Bundle, "things").await;
    let is_nudged = |crd: Value| crd["metadata"]["annotations"]["berth.dev/deletion-nudges"].is_string();
    until("it is nudged", async || cluster.find(Resource::CRDS, "", name).await.is_some_and(is_nudged)).await;
    cluster.api.merge(&path, &json!({"metadata": {"finalizers": null}})).await.unwrap();
    plane.gone(Kind::Bundle, "things").await;
}
