//! A team that has only the bus.

use std::process::Stdio;

use berth_tests::*;
use futures::StreamExt;

#[tokio::test]
async fn a_team_gets_its_own_changes_lists_and_results_and_the_example_client_survives_a_cut() {
    let Some(mut python) = python() else { return };
    let (berth, plane) = Berth::up("").await;
    let driver = StandIn::install(&berth, &plane, "quick").await;
    berth.ok("user add other").await;
    let mut shop = BusUser::team(&berth, "shop").await;
    let mut changes = shop.client.subscribe("berth.change.>").await.unwrap();
    shop.client.flush().await.unwrap();
    plane.place(request("other/theirs", "quick")).await;

    let mut without_namespace = request("first", "unknown");
    without_namespace["metadata"] = json!({"name": "first"});
    for id in ["one", "two"] {
        shop.send(id, "apply", without_namespace.to_string()).await;
        assert_eq!(shop.result(id).await["objects"][0]["namespace"], "shop");
    }
    let change = in_time(changes.next()).await.unwrap();
    assert_eq!(
        change.headers.unwrap().get("ce-subject").unwrap().as_str(),
        "berth.state.platform.clusterrequest.shop.first"
    );
    let ask = async |query: Value| -> Value {
        serde_json::from_slice(
            &shop.client.request("berth.fetch.platform.shop", query.to_string().into()).await.unwrap().payload,
        )
        .unwrap()
    };
    assert_eq!(ask(json!({"result": "one"})).await["result"]["objects"][0]["message"], "created");
    assert_eq!(ask(json!({"result": "three"})).await["reason"], "NotFound");
    assert_eq!(names(ask(json!({"kind": "ClusterRequest"})).await["items"].as_array().unwrap()), ["first"]);
    assert_eq!(ask(json!({"kind": "ClusterRequest", "namespace": "other"})).await["reason"], "Refused");

    // The grant comes while the client is cut off, so that it misses the change.
    let mut context: Value = serde_json::from_str(&berth.read("users/shop/bus.json")).unwrap();
    let proxy = Proxy::to(text(&context["url"])).await;
    context["url"] = json!(format!("nats://{}", proxy.address));
    driver.close_gate();
    python.arg(root().join("examples/python/client.py")).arg(berth.file("bus.json", context.to_string()));
    let client = python.args(["mine", "quick"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    plane.phase(Kind::AccessRequest, "shop/mine", "Pending").await;
    proxy.cut();
    driver.open_gate();
    plane.phase(Kind::AccessRequest, "shop/mine", "Granted").await;
    proxy.pass();
    let output = in_time(client.wait_with_output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(Plane::of(&String::from_utf8(output.stdout).unwrap()).await.may_list(Resource::NAMESPACES, "").await);
}
