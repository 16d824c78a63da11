//! Namespaces and clusters that were made after a backup, so that they exist but the restored plane has no record of
//! them.

use berth_tests::*;

use super::audited;

/// The names of the orphans of one kind.
async fn orphans(berth: &Berth, kind: &str) -> Vec<String> {
    let listed: Value = serde_json::from_str(&berth.ok("get orphans -o json").await).unwrap();
    let items = listed["items"].as_array().unwrap().iter().filter(|item| item["kind"] == kind);
    let mut names: Vec<String> = items.map(|item| text(&item["metadata"]["name"]).into()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn a_space_made_after_a_backup_is_an_orphan_that_can_be_adopted_or_destroyed() {
    let (berth, plane) = Berth::up("").await;
    let Target { admin: target, proxy: _proxy } = Target::import_with(&berth, "site", "--purpose shared").await;
    plane.apply(account("shop", &["ann"], json!({}))).await;
    plane.create_space("known", "shop", "").await.unwrap();
    berth.ok("backup saved").await;
    for name in ["adopted", "destroyed"] {
        plane.create_space(name, "shop", "").await.unwrap();
    }
    let tenant = berth.request("tenant --purpose shared").await.login.namespace.unwrap();
    let uid = target.get(Kind::Namespace, "adopted").await.unwrap()["metadata"]["uid"].clone();
    berth.ok("restore saved --yes").await;

    let listed = async |expected: &[&str]| {
        until("they are listed", async || orphans(&berth, "StrayNamespace").await == expected).await;
    };
    listed(&["adopted", "destroyed", &tenant]).await;
    assert_says(berth.refuses("destroy space/known --yes").await, "is no orphan");
    assert_says(berth.refuses("destroy space/site/known --yes").await, "nor a stray namespace");
    assert_says(berth.refuses("destroy space/destroyed").await, "add --yes");
    berth.ok("adopt space/adopted").await;
    berth.ok("destroy space/site/destroyed --yes").await;
    berth.ok(&format!("adopt namespace/{tenant}")).await;
    listed(&[]).await;
    plane.wait(Kind::Namespace, "adopted", |space| annotation(space, "berth.dev/status").contains("holds all")).await;
    target.gone(Kind::Namespace, "destroyed").await;
    assert_eq!(target.get(Kind::Namespace, "adopted").await.unwrap()["metadata"]["uid"], uid);
    let kept = target.get(Kind::Namespace, &tenant).await.unwrap();
    assert!(kept["status"]["phase"] == "Active" && kept["metadata"]["labels"]["berth.dev/cluster"].is_null());

    // The adopted space fully owns its namespace, so deleting the space deletes the namespace.
    plane.delete_space("adopted").await.unwrap();
    target.gone(Kind::Namespace, "adopted").await;
}

#[tokio::test]
async fn an_adopted_cluster_that_is_deleted_at_once_is_removed_and_only_that_is_called_destroyed() {
    let (berth, plane) = Berth::up("").await;
    let Target { admin: management, proxy: _proxy } = Target::import(&berth, "site").await;
    plane.apply(kubeconfig_secret("management", "kubeconfig", &management.kubeconfig())).await;
    let order = |name: &str| json!([{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}]);
    let manifest = json!({
        "managementSecretRef": {"namespace": "default", "name": "management"},
        "objects": order("first-${NAME}"),
        "kubeconfigSecret": {"namespace": "default", "name": "never", "key": "value"},
    });
    let config = json!({"manifest": manifest, "profiles": [{"name": "managed"}]});
    plane.apply(object(Kind::ProviderConfig, "managed", config)).await;
    plane.phase(Kind::ProviderConfig, "managed", "Ready").await;
    berth.ok("backup saved").await;

    // The template changes after the backup, so the restored one does not name what was made.
    let changed = json!({"spec": {"manifest": {"objects": order("second-${NAME}")}}});
    plane.patch(Kind::ProviderConfig, "managed", changed).await;
    let mut identities = Vec::new();
    for name in ["real", "vanished"] {
        plane.apply(object(Kind::Cluster, name, json!({"profile": "managed", "tenancy": "Exclusive"}))).await;
        let cluster = plane.await_message(Kind::Cluster, name, "waiting for the key").await;
        let identity = annotation(&cluster, "berth.dev/identity").to_owned();
        until("it is ordered", async || management.has_config_map(&format!("second-{identity}")).await).await;
        identities.push(identity);
    }
    berth.ok("scale provider=0").await;
    berth.ok("restore saved --yes").await;
    let selected = |identity: &str| {
        Resource::CONFIG_MAPS.within("default").with("labelSelector", &format!("berth.dev/makes-cluster={identity}"))
    };
    for order in management.api.list(&selected(&identities[1])).await.unwrap() {
        let path = Resource::CONFIG_MAPS.object("default", text(&order["metadata"]["name"]));
        management.api.delete(&path, json!({})).await.unwrap();
    }

    for (name, identity) in ["real", "vanished"].into_iter().zip(&identities) {
        berth.ok(&format!("adopt stray/{identity}")).await;
        plane.delete(Kind::Cluster, name).await;
    }
    plane.delete(Kind::Cluster, "clusters/site").await;
    berth.ok("scale provider=1").await;
    plane.wait_all(Kind::Cluster, <[Value]>::is_empty).await;
    assert_eq!(management.api.list(&selected(&identities[0])).await.unwrap(), [Value::Null; 0]);
    for action in ["destroyed", "forgotten", "detached"] {
        until(&format!("one cluster is {action}"), async || audited(&berth, action).await.len() == 1).await;
    }
}
