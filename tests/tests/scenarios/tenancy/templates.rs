//! Templates in spaces: pruning, repair, bad input and confinement.

use std::{collections::BTreeSet, time::Instant};

use berth_tests::*;
use futures::{StreamExt, stream};

use super::refusal;

async fn one_cluster() -> (Berth, Plane, Target) {
    let (berth, plane) = Berth::up("").await;
    plane.let_everyone("kiosk-edit").await;
    let target = Target::import(&berth, "a").await;
    (berth, plane, target)
}

fn instance(name: &str, template: &str, parameters: Value) -> Value {
    object(Kind::TemplateInstance, name, json!({"template": template, "sync": true, "parameters": parameters}))
}

/// Guards against a restarted service that prunes objects before its cache is complete.
#[tokio::test]
async fn a_restarted_service_prunes_nothing_before_its_cache_is_complete() {
    let (berth, plane, Target { admin: cluster, proxy: _proxy }) = one_cluster().await;
    let mandatory = json!({"templateInstances": [{"spec": {"template": "base", "sync": true}}]});
    plane
        .apply_all([
            template("base", json!([config_map("base", json!({"a": "b"}))])),
            account("team", &["ana"], mandatory),
        ])
        .await;
    stream::iter(0..50)
        .for_each_concurrent(5, async |n| drop(plane.create_space(&format!("s{n}"), "team", "").await.unwrap()))
        .await;
    let uids = async || {
        let mut uids = BTreeSet::new();
        for resource in [Resource::NAMESPACES, Resource::ROLE_BINDINGS, Resource::CONFIG_MAPS] {
            let own =
                cluster.api.list(&resource.within("").with("labelSelector", "berth.dev/delivered-to")).await.unwrap();
            uids.extend(own.iter().map(|object| text(&object["metadata"]["uid"]).to_owned()));
        }
        uids
    };
    let before = uids().await;
    assert_eq!(before.len(), 200);
    for _ in 0..10 {
        for service in ["watcher-platform", "tenancy", "provider-1", "scheduler", "access-granter", "views"] {
            berth.kill(service).await;
        }
        berth.ok("up").await;
    }
    // Once a change has reached every space, each has been reconciled since the last restart.
    plane.apply(template("base", json!([config_map("base", json!({"a": "c"}))]))).await;
    until("all follow", async || {
        cluster.all(Resource::CONFIG_MAPS, "").await.iter().filter(|map| map["data"]["a"] == "c").count() == 50
    })
    .await;
    assert_eq!(uids().await, before);
    for plural in ["namespaces", "rolebindings", "configmaps"] {
        assert_eq!(cluster.calls("DELETE", plural).await, 0, "{plural}");
    }
    assert!(cluster.calls("APPLY", "configmaps").await >= 100);
}

#[tokio::test]
async fn templates_are_pruned_repaired_and_confined() {
    let (berth, plane, Target { admin: cluster, proxy: _proxy }) = one_cluster().await;
    let rules = json!([{"apiGroups": ["config.kiosk.sh"], "resources": ["templates", "templateinstances"], "verbs": ["get", "create", "patch", "delete"]}]);
    plane.apply(json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": "author"}, "rules": rules})).await;
    plane.let_everyone("author").await;
    plane.apply(account("team", &["ana"], json!({}))).await;
    plane.as_user("ana").create_space("own", "", "").await.unwrap();
    pruning_and_repair(&plane, &cluster).await;
    confinement(&plane, &cluster).await;
    mandatory_templates(&plane, &cluster).await;
    helm_charts(&berth, &plane, &cluster).await;
}

/// An object that leaves a template is pruned, another field manager's fields are left alone, and bad input keeps the
/// last good objects.
async fn pruning_and_repair(plane: &Plane, cluster: &Plane) {
    let (maps, kept) =
        (Resource::CONFIG_MAPS, annotated(config_map("kept", json!({})), "helm.sh/resource-policy", "keep"));
    let with = |manifests: Value| {
        let mut template = template("maps", manifests);
        template["parameters"] = json!([{"name": "N", "value": "1", "validation": "^[0-9]+$"}]);
        template
    };
    let a = config_map("a", json!({"ours": "n${N}"}));
    plane
        .apply_all([with(json!([a, config_map("b", json!({})), kept])), instance("own/maps", "maps", json!([]))])
        .await;
    plane.phase(Kind::TemplateInstance, "own/maps", "Deployed").await;
    cluster.api.create(&maps.within("own"), &config_map("c", json!({}))).await.unwrap();
    plane.apply(with(json!([a]))).await;
    cluster.await_absent(maps.clone(), "own", "b").await;
    let left = async || names(&cluster.all(maps.clone(), "own").await).join(" ").replace(" kube-root-ca.crt", "");
    assert_eq!(left().await, "a c kept");

    let edit = async |data: Value| {
        let path = maps.object("own", "a").with("fieldManager", "other");
        cluster
            .api
            .send("PATCH".parse().unwrap(), &path, "application/merge-patch+json", Some(&json!({"data": data})))
            .await
            .unwrap();
        cluster.await_object(maps.clone(), "own", "a", |map| map["data"]["ours"] == "n1").await
    };
    edit(json!({"theirs": "x"})).await;
    let (started, before) = (Instant::now(), cluster.calls("APPLY", "configmaps").await);
    for _ in 0..4 {
        assert_eq!(edit(json!({"ours": "mine"})).await["data"], json!({"ours": "n1", "theirs": "x"}));
    }
    let repairs = cluster.calls("APPLY", "configmaps").await - before;
    assert!(repairs <= started.elapsed().as_secs() + 2, "{repairs} repairs in {:?}", started.elapsed());

    let good = cluster.find(maps.clone(), "own", "a").await;
    plane.apply(instance("own/maps", "maps", json!([{"name": "N", "value": "x"}]))).await;
    let failed = plane.await_message(Kind::TemplateInstance, "own/maps", "spec.parameters[0]").await;
    assert_eq!([&failed["status"]["status"], &failed["status"]["reason"]], ["Failed", "ErrorValidatingParameters"]);
    plane
        .apply(with(json!([
            config_map("d", json!({})),
            config_map("a", json!({"ours": "${namespace.metadata.labels.none}"}))
        ])))
        .await;
    plane.apply(instance("own/maps", "maps", json!([]))).await;
    plane.await_message(Kind::TemplateInstance, "own/maps", "resources.manifests[1].data.ours").await;
    assert_eq!((left().await, cluster.find(maps.clone(), "own", "a").await), ("a c kept".into(), good));

    plane.delete(Kind::TemplateInstance, "own/maps").await;
    plane.gone(Kind::TemplateInstance, "own/maps").await;
    assert_eq!(left().await, "c kept");

    plane.apply_all([with(json!([a])), instance("own/maps", "maps", json!([]))]).await;
    plane.phase(Kind::TemplateInstance, "own/maps", "Deployed").await;
    plane.delete(Kind::Template, "maps").await;
    plane.await_message(Kind::TemplateInstance, "own/maps", "no Template").await;
    plane
        .apply(annotated(instance("own/maps", "maps", json!([])), "templateinstance.config.kiosk.sh/no-owner", "true"))
        .await;
    plane.delete(Kind::TemplateInstance, "own/maps").await;
    plane.gone(Kind::TemplateInstance, "own/maps").await;
    assert_eq!(left().await, "a c kept");
}

/// Guards against a confused deputy: a member must not get, through a template, what they may not create themselves.
async fn confinement(plane: &Plane, cluster: &Plane) {
    let (ana, first) = (plane.as_user("ana"), config_map("first", json!({})));
    let rbac =
        |kind: &str, name: &str| json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": {"name": name}});
    let binding = |kind: &str, name: &str| {
        let mut binding = rbac(kind, name);
        (binding["roleRef"], binding["subjects"]) =
            (json!({"kind": "ClusterRole", "name": "cluster-admin"}), users(&["ana"]));
        binding
    };
    let (mut elsewhere, mut role) = (config_map("elsewhere", json!({})), rbac("Role", "up"));
    elsewhere["metadata"]["namespace"] = json!("kube-system");
    role["rules"] = json!([{"apiGroups": [""], "resources": ["resourcequotas"], "verbs": ["delete"]}]);
    let attempts = [
        (binding("ClusterRoleBinding", "up"), "outside the space"),
        (elsewhere, "names the namespace \"kube-system\""),
        (binding("RoleBinding", "up"), "permissions not currently held"),
        (role, "permissions not currently held"),
        (binding("RoleBinding", "berth-members"), "was not made for this"),
        (config_map("c", json!({})), "was not made for this"),
    ];
    for (n, (object, words)) in attempts.into_iter().enumerate() {
        ana.apply(template(&format!("t{n}"), json!([first, object]))).await;
        ana.apply(instance(&format!("own/t{n}"), &format!("t{n}"), json!([]))).await;
        assert_eq!(
            plane.await_message(Kind::TemplateInstance, &format!("own/t{n}"), words).await["status"]["status"],
            "Failed"
        );
    }
    assert_eq!(cluster.find(Resource::CONFIG_MAPS, "own", "first").await, None);
    assert!(!cluster.as_user("ana").may_list(Resource::SECRETS, "").await);
    // This Template is nested more deeply than the JSON parser's limit. That must not keep Berth from reading the
    // plane.
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    ana.api
        .create(&Resource::from(Kind::Template).within(""), &template("deep", json!([config_map("deep", deep)])))
        .await
        .unwrap();
    ana.apply(instance("own/deep", "deep", json!([]))).await;
    plane.await_message(Kind::TemplateInstance, "own/deep", "more than 64 levels").await;
    let wide = annotated(template("wide", json!([])), "berth.dev/cluster-scoped", "true");
    assert_says(refusal(403, ana.try_apply(wide).await), "only an admin");

    let (mut plain, given) = (
        template("plain", json!([config_map("plain", json!({"a": "${{V}}", "b": "<${V}>"}))])),
        "x\n---\nkind: Secret\na: {b: ${V}}",
    );
    plain["parameters"] = json!([{"name": "V"}]);
    ana.apply(plain).await;
    ana.apply(instance("own/plain", "plain", json!([{"name": "V", "value": given}]))).await;
    let made = cluster.await_object(Resource::CONFIG_MAPS, "own", "plain", |_| true).await;
    assert_eq!(made["data"], json!({"a": given, "b": format!("<{given}>")}));
}

async fn mandatory_templates(plane: &Plane, cluster: &Plane) {
    let bo = plane.as_user("bo");
    plane
        .apply(account(
            "strict",
            &["bo"],
            json!({"templateInstances": [{"metadata": {"name": "rules"}, "spec": {"template": "rules"}}]}),
        ))
        .await;
    let bindings = Box::pin(cluster.api.watch(&Resource::ROLE_BINDINGS.within("strict"), "").await.unwrap());
    assert_says(refusal(409, bo.create_space("strict", "", "").await), "no Template named \"rules\"");
    plane.gone(Kind::Namespace, "strict").await;
    assert_eq!(cluster.get(Kind::Namespace, "strict").await, None);

    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "${NAMESPACE}"}, "value": 1});
    plane
        .apply(annotated(
            template("rules", json!([config_map("rules", json!({"rule": "all"})), class])),
            "berth.dev/cluster-scoped",
            "true",
        ))
        .await;
    bo.create_space("strict", "", "").await.unwrap();
    let classes = Resource { namespaced: false, ..resource("scheduling.k8s.io/v1", "priorityclasses") };
    let rules = cluster.find(Resource::CONFIG_MAPS, "strict", "rules").await.unwrap();
    assert!(cluster.find(classes.clone(), "", "strict").await.is_some());
    // Members got their rights only after the mandatory objects were in place.
    let version = |object: &Value| text(&object["metadata"]["resourceVersion"]).parse::<u64>().unwrap();
    let first =
        in_time(bindings.map(Result::unwrap).filter(|event| std::future::ready(event.change == "ADDED")).next()).await;
    assert!(version(&first.unwrap().object) > version(&rules));

    // A member who deletes the mandatory instance, or replaces its object, gets it back.
    let old = plane.get(Kind::TemplateInstance, "strict/rules").await.unwrap();
    bo.delete(Kind::TemplateInstance, "strict/rules").await;
    plane
        .wait(Kind::TemplateInstance, "strict/rules", |new| {
            new["metadata"]["uid"] != old["metadata"]["uid"] && new["status"]["status"] == "Deployed"
        })
        .await;
    assert_eq!(cluster.find(Resource::CONFIG_MAPS, "strict", "rules").await, Some(rules));
    let replacement =
        json!({"metadata": {"name": "rules", "finalizers": ["example.com/held"]}, "data": {"rule": "none"}});
    let (path, maps) = (Resource::CONFIG_MAPS.object("strict", "rules"), Resource::CONFIG_MAPS.within("strict"));
    eventually("it is replaced", async || {
        cluster.api.delete(&path, json!({})).await.and(cluster.api.create(&maps, &replacement).await)
    })
    .await;
    cluster.await_object(Resource::CONFIG_MAPS, "strict", "rules", |map| map["data"]["rule"] == "all").await;
    cluster.api.delete(&path, json!({})).await.unwrap();
    cluster.api.merge(&path, &json!({"data": {"rule": "none"}})).await.unwrap();
    cluster.await_object(Resource::CONFIG_MAPS, "strict", "rules", |map| map["data"]["rule"] == "all").await;
    cluster.api.merge(&path, &json!({"metadata": {"finalizers": null}})).await.unwrap();

    // An instance that the Account no longer lists is pruned. A Template that a member can change is refused as a
    // mandatory one.
    bo.apply(annotated(template("bos", json!([])), "berth.dev/author", "bo")).await;
    plane
        .patch(
            Kind::Account,
            "strict",
            json!({"spec": {"space": {"templateInstances": [{"spec": {"template": "bos"}}]}}}),
        )
        .await;
    cluster.await_absent(classes, "", "strict").await;
    plane.await_object(views("spaces"), "", "strict", |space| message(space).contains("bo can change it")).await;
}

async fn helm_charts(berth: &Berth, plane: &Plane, cluster: &Plane) {
    let charts = Charts::serve(berth, "localhost").await;
    charts.publish("app", "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, data: {v: {{ .Values | toJson | quote }} }}").await;
    let entry = |key: &str| json!({"namespace": "default", "name": "charts", "key": key});
    let repository = json!({"name": "app", "repoUrl": format!("{}/private", charts.url), "username": entry("user"), "password": entry("password")});
    let set = json!([{"name": "n", "value": "1"}, {"name": "s", "value": "1", "forceString": true}]);
    let mut chart = template("chart", json!([]));
    chart["resources"]["helm"] =
        json!({"chart": {"repository": repository}, "values": "space: ${NAMESPACE}", "setValues": set});
    assert_says(refusal(403, plane.as_user("ana").try_apply(chart.clone()).await), "only an admin");
    plane.apply_all([chart, instance("own/chart", "chart", json!([]))]).await;
    assert_eq!(
        plane.await_message(Kind::TemplateInstance, "own/chart", "default/charts does not exist").await["status"]["reason"],
        "ErrorHelm"
    );

    plane.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "charts"}, "stringData": {"user": "ci", "password": "s3cret\rx\u{85}y"}})).await;
    plane.phase(Kind::TemplateInstance, "own/chart", "Deployed").await;
    assert_eq!(
        cluster.find(Resource::CONFIG_MAPS, "own", "chart").await.unwrap()["data"]["v"],
        r#"{"n":1,"s":"1","space":"own"}"#
    );
    let shown = plane.get(Kind::TemplateInstance, "own/chart").await.unwrap();
    berth.file("manifests", text(&shown["status"]["templateManifests"]));
    assert_says(
        succeeds(tool("sh").args(["-c", "base64 -d manifests | gunzip"]).current_dir(berth.scratch.path())).await,
        "kind: ConfigMap",
    );
    let stored = walk(&berth.folder.join("nats")).into_iter().chain(walk(&berth.folder.join("logs")));
    assert!(
        stored
            .filter_map(|file| std::fs::read(file).ok())
            .all(|bytes| !bytes.windows(6).any(|window| window == b"s3cret"))
    );
}
