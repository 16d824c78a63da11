//! Requests that are made for an Account.

use berth_tests::*;

#[tokio::test]
async fn a_request_for_an_account_falls_under_its_quota_templates_and_limit() {
    let (berth, plane) = Berth::up("").await;
    plane.purposes(json!({"shared": {"requireAccount": true}})).await;
    berth.ok("user add ann").await;
    let mut shop = account("shop", &["ann"], json!({"templateInstances": [{"spec": {"template": "rules"}}]}));
    shop["spec"]["requestLimit"] = json!(1);
    let rules = template("rules", json!([config_map("rules", json!({}))]));
    plane.apply_all([shop, account("other", &["bob"], json!({})), quota("shop", json!({"pods": 1})), rules]).await;
    let ann = |arguments: &str| {
        let mut command = berth.command(arguments);
        command.env("BERTH_DIR", berth.folder.join("users/ann"));
        command
    };
    assert_says(fails(&mut ann("request a --purpose shared")).await, "only requests that are made for an account");
    assert_says(fails(&mut ann("request a --purpose shared --account other")).await, "belongs to no account");

    let preview = Plane::of(&succeeds(&mut ann("request a --purpose shared --account shop")).await).await;
    let namespace = preview.login.namespace.clone().unwrap();
    assert!(preview.find(Resource::CONFIG_MAPS, &namespace, "rules").await.is_some());
    preview.create_pod_when_quota_allows(&namespace, "").await;
    assert_says(preview.create_pod(&namespace, "").await.unwrap_err().to_string(), "exceeded quota");
    until("her quota shows the pod", async || succeeds(&mut ann("get quotas")).await.matches("pods=1").count() == 2)
        .await;

    let mut second = ann("request b --purpose shared --account shop");
    let release = async {
        plane.await_message(Kind::ClusterRequest, "ann/b", "has reached its requestLimit (1)").await;
        succeeds(&mut ann("release a")).await;
    };
    let second = Plane::of(&tokio::join!(succeeds(&mut second), release).0).await;
    plane.gone(Kind::Namespace, &namespace).await;

    // The kubeconfig comes through a pipe, as it does under Compose, so it can be read only once.
    let (pipe, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, plane.kubeconfig().as_bytes()).unwrap();
    drop(writer);
    let removed = succeeds(berth.command("user remove ann --revoke --kubeconfig /dev/stdin").stdin(pipe)).await;
    assert_says(removed, "platform   ann         b");
    assert!(!second.may_list(Resource::CONFIG_MAPS, second.login.namespace.as_deref().unwrap()).await);
    until("her leaving is logged", async || berth.ok("audit").await.contains("ann has left")).await;
    assert_says(berth.ok("usage -o csv").await, "shop,ann,shared,2,");
}
