//! Users' events: bad ones, repeated ones and late ones.

use async_nats::jetstream;
use berth_tests::*;
use futures::StreamExt;

#[tokio::test]
async fn bad_events_get_a_result_that_names_the_cause_and_block_nothing() {
    let (berth, plane) = Berth::shared("--workers 0").await;
    let mut user = BusUser::admin(&berth).await;
    let head = "apiVersion: clusters.openmcp.cloud/v1alpha1\nkind: ClusterRequest\nmetadata:\n";
    let cases = [
        ("apply", format!("{head}  name: [a\nspec: 1\n"), "line"),
        ("apply", "# nothing\n".into(), "no object"),
        ("apply", format!("{head}  name: a\nspec:\n  purpose: dev\n  purpse: x\n"), "line 7, column 3: .spec.purpse: unknown field"),
        ("apply", format!("{head}  name: Not_A_Name\nspec: {{purpose: dev}}\n"), "line 4, column 3: ClusterRequest.clusters.openmcp.cloud \"Not_A_Name\" is invalid"),
        ("apply", format!("{head}  name: ../../secrets/a\n"), "not a valid name"),
        ("apply", format!("{head}  name: 7\n"), "metadata.name is missing, or is not text"),
        ("apply", format!("{head}  name: a\n  namespace: nowhere\n"), "\"nowhere\" not found"),
        ("apply", format!("{head}  name: a\nspec: {{purpose: [1]}}\n"), "expected string"),
        ("apply", head.replace("Request", "Wish") + "  name: a\n", "unknown kind \"ClusterWish\""),
        ("apply", "apiVersion: nope/v1\nkind: A\nmetadata: {name: a}\n".into(), "is not served"),
        ("apply", "kind: A\nmetadata: 3\n".into(), "apiVersion is missing"),
        ("apply", format!("# {}", "x".repeat(5 << 20)), "too large"),
        ("apply", json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "x".repeat(7 << 19)}}).to_string(), "too large"),
        ("remove", request("a", "dev").to_string(), "Berth-Action must be apply or delete"),
    ];
    for (id, (action, payload, _)) in cases.iter().enumerate() {
        user.send(&id.to_string(), action, payload.as_bytes()).await;
    }
    for (id, (_, _, cause)) in cases.iter().enumerate() {
        let result = user.result(&id.to_string()).await;
        assert_eq!(result["ok"], false, "{result}");
        assert_says(text(&result["message"]), cause);
    }
    assert!(plane.list(Kind::ClusterRequest).await.is_empty());

    // One invalid object does not stop the others, a repeated message id is dropped as a duplicate, and deleting a
    // missing object succeeds.
    let mixed = json!([request("BAD", "dev"), request("good", "dev")]).to_string();
    assert!(!user.send("mixed", "apply", mixed.clone()).await);
    assert!(user.send("mixed", "apply", mixed).await);
    user.send("missing", "delete", request("missing", "dev").to_string()).await;
    let objects = user.result("mixed").await["objects"].take();
    assert_eq!((&objects[0]["ok"], &objects[1]["ok"]), (&json!(false), &json!(true)));
    assert_eq!(user.result("missing").await["ok"], true);

    // What kubectl exports can be published again, in any encoding, and changes nothing.
    let before = plane.phase(Kind::ClusterRequest, "good", "Granted").await;
    let exported = succeeds(
        tool("kubectl")
            .args(["get", "cr", "-o", "yaml", "--show-managed-fields", "--cache-dir="])
            .env("KUBECONFIG", berth.folder.join("kubeconfig")),
    )
    .await;
    berth.file(
        "export.yaml",
        format!("\u{feff}{}", exported.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<u8>>(),
    );
    berth.ok("publish -f export.yaml").await;
    assert_eq!(plane.get(Kind::ClusterRequest, "good").await.unwrap(), before);

    berth.file("immutable.json", request("good", "shared").to_string());
    assert_says(berth.refuses("publish -f immutable.json").await, "spec is immutable");
}

/// Guards against events that are redelivered or reordered.
#[tokio::test]
async fn a_redelivered_event_revives_nothing_and_an_old_uid_touches_no_new_object() {
    let (berth, plane) = Berth::up("--workers 0").await;
    let mut user = BusUser::admin(&berth).await;

    // Someone else pulls the create and never acknowledges it. The delete behind it must not overtake it.
    berth.kill("watcher-platform").await;
    user.send("create", "apply", request("a", "dev").to_string()).await;
    user.send("delete", "delete", request("a", "dev").to_string()).await;
    let (other_consumer, _) = connect(&berth.folder.join("services/watcher-platform/bus.json")).await;
    let pull = async || {
        let inbox = other_consumer.new_inbox();
        let mut pulled = other_consumer.subscribe(inbox.clone()).await.unwrap();
        other_consumer
            .publish_with_reply("$JS.API.CONSUMER.MSG.NEXT.BERTH_APPLY_platform_admin.watcher", inbox, "1".into())
            .await
            .unwrap();
        in_time(pulled.next()).await.unwrap()
    };
    assert_eq!(pull().await.headers.unwrap().get("Nats-Msg-Id").unwrap().as_str(), "create");
    berth.ok("up").await;
    assert_eq!(
        (&user.result("create").await["objects"][0]["message"], &user.result("delete").await["objects"][0]["message"]),
        (&json!("created"), &json!("deleted"))
    );
    plane.gone(Kind::ClusterRequest, "a").await;

    // The watcher applies an event and its acknowledgement is lost. The object is deleted before the event comes back.
    let accounts = berth.read("bus/accounts.conf");
    berth
        .reload_accounts(
            &accounts
                .replace("$JS.ACK.BERTH_APPLY_platform_admin.>", "_INBOX.>")
                .replace(r#""allow_responses": true"#, r#""allow_responses": false"#),
        )
        .await;
    user.send("unacknowledged", "apply", request("b", "dev").to_string()).await;
    user.result("unacknowledged").await;
    let old = plane.phase(Kind::ClusterRequest, "b", "Granted").await;
    plane.delete(Kind::ClusterRequest, "b").await;
    plane.gone(Kind::ClusterRequest, "b").await;
    until("the acknowledgement was refused", async || berth.read("logs/nats.log").contains("Subject \"$JS.ACK.")).await;
    berth.reload_accounts(&accounts).await;
    user.send("next", "apply", core("ConfigMap", "next").to_string()).await;
    user.result("next").await;
    assert_eq!(plane.get(Kind::ClusterRequest, "b").await, None);

    let cluster = plane.place(request("b", "dev")).await;
    user.send("late", "delete", old.to_string()).await;
    assert_eq!(user.result("late").await["ok"], true);
    assert!(plane.get(Kind::ClusterRequest, "b").await.unwrap()["metadata"]["deletionTimestamp"].is_null());
    plane.wait_all(Kind::Cluster, |all| all.len() == 1 && name_of(&all[0]["metadata"]) == cluster).await;
}

#[tokio::test]
async fn an_event_waits_for_a_plane_that_is_away_and_outlasts_a_lost_stream_of_results() {
    let (berth, plane) = Berth::up("--workers 0").await;
    let mut user = BusUser::admin(&berth).await;
    let state =
        jetstream::with_prefix(user.client.clone(), "berth.js").get_stream_no_info("BERTH_STATE").await.unwrap();
    let marker = async || state.get_last_raw_message_by_subject("berth.state.platform.plane._.platform").await.unwrap();
    let before = marker().await;
    berth.kill("platform-apiserver").await;
    user.send("patient", "apply", request("a", "dev").to_string()).await;
    until("the watcher has noticed", async || berth.endpoint("watcher-platform", "/readyz").await.contains(" 503 "))
        .await;
    berth.ok("up").await;
    assert_eq!(user.result("patient").await["ok"], true);
    plane.assigned("a").await;

    // The Plane object has the same contents as before the outage. For CloudEvents this is still a new event, so it
    // needs a new id.
    let after = marker().await;
    assert_eq!(before.payload, after.payload);
    assert_ne!(before.headers.get("ce-id"), after.headers.get("ce-id"));
    for header in ["ce-datacontenttype", "content-type"] {
        assert_eq!(after.headers.get(header).unwrap().as_str(), "application/json");
    }

    let accounts = berth.read("bus/accounts.conf");
    berth.reload_accounts(&accounts.replace("STREAM.PURGE.BERTH_STATE", "STREAM.DELETE.BERTH_RESULTS")).await;
    let (as_watcher, _) = connect(&berth.folder.join("services/watcher-platform/bus.json")).await;
    jetstream::new(as_watcher).delete_stream("BERTH_RESULTS").await.unwrap();
    user.send("first", "apply", core("ConfigMap", "first").to_string()).await;
    user.send("second", "apply", core("ConfigMap", "second").to_string()).await;
    until("the queue has moved on", async || plane.has_config_map("second").await).await;
}
