//! Berth installs a chart with hooks, and the result is compared with what Helm itself does with that chart.

use berth_tests::*;
use futures::StreamExt;

use super::{has_leaked, job, simulated};

struct Registry(String);

impl Drop for Registry {
    fn drop(&mut self) {
        docker(&["rm", "--force", &self.0]);
    }
}

/// Serves the chart `demo` from Debian's registry, and returns the repository's URL.
async fn publish(berth: &Berth) -> (Registry, String) {
    let hook = |name: &str, events: &str, weight: &str, policy: &str| {
        let mut job = job(name, "any");
        job["metadata"]["annotations"] =
            json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight, "helm.sh/hook-delete-policy": policy});
        job
    };
    let seen = json!({"version": "{{ .Capabilities.KubeVersion.Version }}", "pdb": "{{ .Capabilities.APIVersions.Has `policy/v1/PodDisruptionBudget` }}", "upgrade": "{{ .Release.IsUpgrade }}", "note": "{{ .Values.note }}"});
    let (mut secret, mut service) = (core("Secret", "login"), core("Service", "web"));
    secret["stringData"] = json!({"password": "{{ upper `rendered-password` }}"});
    service["spec"] = json!({"ports": [{"port": 80}]});
    let objects = [
        service,
        job("main", "any"),
        config_map("seen", seen),
        secret,
        core("ServiceAccount", "runner"),
        annotated(core("ConfigMap", "kept"), "helm.sh/resource-policy", "keep"),
        hook("a-second", "pre-install", "2", "hook-succeeded"),
        hook("b-first", "pre-install,pre-upgrade", "-1", "before-hook-creation"),
        hook("after", "post-install", "0", "hook-succeeded"),
        hook("before-delete", "pre-delete", "0", "hook-succeeded"),
        hook("after-delete", "post-delete", "0", "hook-succeeded"),
        hook("test", "test", "0", "hook-succeeded"),
    ];
    for (number, mut object) in objects.into_iter().enumerate() {
        object["metadata"]["labels"] = json!({"chart": "demo"});
        berth.file(&format!("demo/templates/{number}.yaml"), object.to_string());
    }
    berth.file("demo/Chart.yaml", "{apiVersion: v2, name: demo, version: 1.0.0}");
    build_registry().await;
    let registry = Registry(run_docker("run --detach --publish=127.0.0.1::5000 berth-test-registry").await);
    let url = format!("oci://{}/charts", run_docker(&format!("port {} 5000", registry.0)).await);
    succeeds(&mut helm(berth, "package demo")).await;
    until("the chart is pushed", async || {
        helm(berth, &format!("push demo-1.0.0.tgz {url} --plain-http")).output().await.unwrap().status.success()
    })
    .await;
    (registry, url)
}

fn helm(berth: &Berth, arguments: &str) -> tokio::process::Command {
    let mut helm = tool("helm");
    helm.args(arguments.split(' '))
        .current_dir(berth.scratch.path())
        .env("HOME", berth.scratch.path())
        .env("KUBECONFIG", "kubeconfig");
    helm
}

/// Each creation and deletion in a namespace since a resourceVersion, in etcd's order.
async fn history(cluster: &Plane, namespace: &str, since: &str) -> Vec<String> {
    let (mut service, mut events) = (core("Service", "end"), Vec::new());
    service["spec"] = json!({"ports": [{"port": 80}]});
    let ends = [
        (Resource::CONFIG_MAPS, core("ConfigMap", "end")),
        (Resource::SECRETS, core("Secret", "end")),
        (Resource::SERVICE_ACCOUNTS, core("ServiceAccount", "end")),
        (resource("v1", "services"), service),
        (resource("batch/v1", "jobs"), job("end", "any")),
    ];
    for (resource, mut end) in ends {
        // Create a sentinel object, so that the watch below knows where each resource's history ends.
        end["metadata"]["labels"] = json!({"chart": "demo"});
        cluster.api.create(&resource.within(namespace), &end).await.unwrap();
        let watch =
            cluster.api.watch(&resource.within(namespace).with("labelSelector", "chart=demo"), since).await.unwrap();
        events.extend(
            in_time(
                watch
                    .map(Result::unwrap)
                    .take_while(|event| std::future::ready(event.object["metadata"]["name"] != "end"))
                    .collect::<Vec<_>>(),
            )
            .await,
        );
    }
    events.retain(|event| ["ADDED", "DELETED"].contains(&&*event.change));
    events.sort_by_key(|event| text(&event.object["metadata"]["resourceVersion"]).parse::<u64>().unwrap());
    // Objects of one kind are created concurrently, so the two ConfigMaps may come in either order. Only the Jobs'
    // names are therefore compared.
    events
        .iter()
        .map(|event| {
            format!(
                "{} {} {}",
                event.change,
                text(&event.object["kind"]),
                if event.object["kind"] == "Job" { text(&event.object["metadata"]["name"]) } else { "" }
            )
        })
        .collect()
}

#[tokio::test]
async fn a_chart_gives_the_objects_that_helm_gives_in_the_same_order() {
    if needs("BERTH_TEST_DOCKER").is_none() {
        return;
    }
    let (berth, plane, cluster) = simulated().await;
    let ((_registry, url), since) = (publish(&berth).await, cluster.apply(core("ConfigMap", "start")).await);
    berth.file("kubeconfig", cluster.kubeconfig());
    let seen = async |namespace| cluster.find(Resource::CONFIG_MAPS, namespace, "seen").await.unwrap()["data"].take();
    let by_helm = async {
        let chart = format!("demo {url}/demo --plain-http --namespace helm --create-namespace --set");
        succeeds(&mut helm(&berth, &format!("install {chart} note=one"))).await;
        let installed = seen("helm").await;
        succeeds(&mut helm(&berth, &format!("upgrade {chart} note=two"))).await;
        let upgraded = seen("helm").await;
        succeeds(&mut helm(&berth, "uninstall demo --namespace helm")).await;
        [installed, upgraded]
    };
    let by_berth = async {
        // The first chart in a Bundle is rendered as an install, not an upgrade, even if the Bundle had other objects
        // before.
        let (mut all, mut spec) =
            (Vec::new(), json!({"clusters": {}, "namespace": "berth", "manifests": [core("ConfigMap", "plain")]}));
        plane.apply(object(Kind::Bundle, "demo", spec.clone())).await;
        plane.phase(Kind::Bundle, "demo", "Applied").await;
        for note in ["one", "two"] {
            spec["helm"] = json!({"chart": {"repository": {"name": "demo", "repoUrl": url, "plainHTTP": true}}, "values": format!("note: {note}")});
            plane.apply(object(Kind::Bundle, "demo", spec.clone())).await;
            plane.phase(Kind::Bundle, "demo", "Applied").await;
            all.push(seen("berth").await);
            berth.kill("provider-1").await;
            berth.ok("up").await;
        }
        plane.delete(Kind::Bundle, "demo").await;
        plane.gone(Kind::Bundle, "demo").await;
        all
    };
    let (helms, berths) = tokio::join!(by_helm, by_berth);
    assert_eq!(berths, helms);
    assert_eq!([&berths[0]["pdb"], &berths[1]["upgrade"]], ["true", "true"]);
    let since = text(&since["metadata"]["resourceVersion"]);
    let (helms, berths) = tokio::join!(history(&cluster, "helm", since), history(&cluster, "berth", since));
    assert!(
        berths == helms && berths.ends_with(&["DELETED Job after-delete".into()]),
        "Helm: {helms:#?}\nBerth: {berths:#?}"
    );
    assert!(
        !has_leaked(&berth, "RENDERED-PASSWORD")
            && names(&cluster.all(Resource::SECRETS, "kube-system").await).is_empty()
    );
}
