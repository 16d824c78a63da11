//! What the bus' accounts and permissions keep apart.

use std::time::Duration;

use async_nats::{HeaderMap, Request};
use berth_bus::{Bus, Context, Role};
use berth_model::{DnsLabel, Failure, Key, Op, Secret};
use berth_tests::*;
use futures::StreamExt;

#[tokio::test]
async fn a_user_cannot_write_state_call_a_watcher_act_as_another_or_suppress_their_events() {
    let (berth, plane) = Berth::up("--workers 0").await;
    berth.ok("user add alice").await;
    berth.ok("user add mallory").await;
    let cluster = plane.place(request("alice/hers", "dev")).await;
    let context = |user: &str| berth.folder.join(format!("users/{user}/bus.json"));
    let ((admin, _), (alice, _), (mallory, _)) = (
        connect(&berth.folder.join("bus.json")).await,
        connect(&context("alice")).await,
        connect(&context("mallory")).await,
    );
    let subject = format!("berth.state.platform.cluster.{}", cluster.replace('/', "."));
    let state = eventually("the cluster is mirrored", async || last_state(&admin, &subject).await.ok_or(())).await;
    let mut overheard = mallory.subscribe(">").await.unwrap();
    let with_id = || HeaderMap::from_iter([("Nats-Msg-Id".parse().unwrap(), "shared-id".parse().unwrap())]);

    for (name, user) in [("mallory", &mallory), ("admin", &admin)] {
        user.publish(subject.clone(), "{}".into()).await.unwrap();
        // JetStream's acknowledgement and the watcher's reply go to whatever reply subject the sender names. That must
        // not be a way to write to a state subject.
        user.publish_with_reply_and_headers(
            format!("berth.apply.platform.{name}"),
            subject.clone(),
            with_id(),
            "x".into(),
        )
        .await
        .unwrap();
        user.publish_with_reply(format!("berth.fetch.platform.{name}"), subject.clone(), "x".into()).await.unwrap();
        user.publish("berth.apply.platform.alice", request("alice/planted", "dev").to_string().into()).await.unwrap();
    }
    // Use a second connection. On the first, Mallory's subscription to `>` would count as a responder to each request.
    let (caller, _) = connect(&context("mallory")).await;
    for forbidden in [
        "berth.call.platform.scheduler",
        "berth.fetch.platform.alice",
        "$JS.API.STREAM.PURGE.BERTH_APPLY_platform_alice",
        "berth.js.STREAM.INFO.BERTH_STATE",
    ] {
        let reply = caller
            .send_request(forbidden, Request::new().payload("[]".into()).timeout(Some(Duration::from_secs(1))))
            .await;
        let reply = reply.map(|reply| String::from_utf8_lossy(&reply.payload).into_owned());
        assert!(reply.as_ref().map_or(true, |reply| reply.contains("not enabled")), "{forbidden}: {reply:?}");
    }
    let fetch = json!({"kind": "ClusterRequest", "namespace": "alice", "name": "hers"}).to_string();
    assert_says(
        String::from_utf8_lossy(&caller.request("berth.fetch.platform.mallory", fetch.into()).await.unwrap().payload),
        "forbidden",
    );

    // Mallory has used this id, and it still works for Alice.
    let mut results = alice.subscribe("berth.result.platform.alice").await.unwrap();
    alice
        .publish_with_headers(
            "berth.apply.platform.alice",
            with_id(),
            request("alice/second", "dev").to_string().into(),
        )
        .await
        .unwrap();
    let result: Value = serde_json::from_slice(&in_time(results.next()).await.unwrap().payload).unwrap();
    assert_eq!((&result["id"], &result["ok"]), (&json!("shared-id"), &json!(true)));
    plane.assigned("alice/second").await;
    assert_eq!(plane.get(Kind::ClusterRequest, "alice/planted").await, None);
    assert_eq!(last_state(&admin, &subject).await, Some(state));

    mallory.publish("the.end", "".into()).await.unwrap();
    while let Some(message) = in_time(overheard.next()).await.filter(|message| &*message.subject != "the.end") {
        assert!(
            &*message.subject != "berth.result.platform.alice"
                && !String::from_utf8_lossy(&message.payload).contains("resourceVersion"),
            "{message:?}"
        );
    }
}

#[tokio::test]
async fn a_worker_cannot_read_another_groups_secrets_or_speak_as_another_role() {
    let (berth, plane) = Berth::up("").await;
    StandIn::install(&berth, &plane, "quick").await;
    berth.ok("group add rival").await;
    berth.request("a --purpose quick").await;
    let cluster = plane.list(Kind::Cluster).await.remove(0)["metadata"].take();
    let (key, uid) = (Key::platform(Kind::Cluster, "clusters", text(&cluster["name"])).unwrap(), text(&cluster["uid"]));
    plane.apply(object(Kind::ProviderConfig, "rival", json!({"provider": "rival", "local": {}}))).await;
    let profile =
        json!({"providerRef": {"name": "rival"}, "providerConfigRef": {"name": "rival"}, "supportedVersions": []});
    plane.apply(object(Kind::ClusterProfile, "rival", profile)).await;
    plane
        .apply(object(
            Kind::Cluster,
            "own",
            json!({"profile": "rival", "tenancy": "Shared", "clusterConfigs": [{"name": "a.kubeconfig"}]}),
        ))
        .await;

    let context = |role: &Role| berth.folder.join(format!("services/{role}/bus.json"));
    let call = async |role: &Role, key: &Key, op: Op| {
        let bus =
            eventually("the role can connect", async || Bus::connect(&Context::read(&context(role)).unwrap()).await)
                .await;
        let mut outcome = bus.call(role, &DnsLabel::platform(), &vec![(key.clone(), op)]).await;
        outcome.failure.map_or_else(|| Ok(outcome.done.remove(0).secret), Err)
    };
    let (owner, rival) = (Role::Provider(DnsLabel::fixed("default")), Role::Provider(DnsLabel::fixed("rival")));
    assert!(call(&owner, &key, Op::ReadCredential(uid.into())).await.unwrap().is_some());
    // A call that arrives after its Cluster has gone leaves no credential behind.
    let late = Op::StoreCredential("gone".into(), Secret([("kubeconfig".into(), "x".into())].into()));
    assert!(matches!(call(&owner, &key, late).await, Err(Failure::Conflict)));
    assert!(call(&owner, &key, Op::ReadCredential("gone".into())).await.unwrap().is_none());
    let request = Key::platform(Kind::AccessRequest, "default", "a").unwrap();
    for role in [&rival, &Role::Scheduler, &Role::Granter] {
        for (key, op) in [
            (&key, Op::ReadCredential(uid.into())),
            (&key, Op::ReadSource),
            (&request, Op::Deliver("x".into(), Secret::default())),
        ] {
            assert!(matches!(call(role, key, op).await, Err(Failure::Refused(_))), "{role}");
        }
    }
    // A worker cannot use a Cluster of its own group to read another Cluster's credential, or any Secret that the spec
    // names.
    let own = Key::platform(Kind::Cluster, "default", "own").unwrap();
    assert_eq!(
        eventually("it may ask about its own", async || call(&rival, &own, Op::ReadCredential(uid.into())).await).await,
        None
    );
    assert!(matches!(call(&rival, &own, Op::ReadSource).await, Err(Failure::Refused(_))));
    // A deleted Cluster that still has another's finalizer keeps running, and needs its credential. But a call that
    // arrives during the teardown does not bring back the credential that the teardown has deleted.
    let finalizers = |names: &[&str]| json!({"metadata": {"finalizers": names}});
    let held = plane.patch(Kind::Cluster, "own", finalizers(&["berth.dev/provider", "example.com/hold"])).await;
    plane.delete(Kind::Cluster, "own").await;
    let own_uid = text(&held["metadata"]["uid"]);
    let store = || Op::StoreCredential(own_uid.into(), Secret([("kubeconfig".into(), "x".into())].into()));
    let is_stored = async || call(&rival, &own, Op::ReadCredential(own_uid.into())).await.unwrap().is_some();
    call(&rival, &own, store()).await.unwrap();
    assert!(is_stored().await);
    plane.patch(Kind::Cluster, "own", finalizers(&["berth.dev/provider"])).await;
    call(&rival, &own, Op::DropCredential(own_uid.into())).await.unwrap();
    assert!(matches!(call(&rival, &own, store()).await, Err(Failure::Conflict)));
    assert!(!is_stored().await);

    let (client, mut errors) = connect(&context(&rival)).await;
    for subject in [
        "berth.call.platform.provider-default",
        "berth.state.platform.cluster.default.own",
        "berth.apply.platform.admin",
        "berth.presence.provider-default",
    ] {
        client.publish(subject, "[]".into()).await.unwrap();
        assert_says(
            in_time(errors.recv()).await.unwrap().to_lowercase(),
            &format!("permissions violation for publish to \"{subject}\""),
        );
    }
    for subject in ["_INBOX.provider-default.>", "berth.call.>"] {
        let _listening = client.subscribe(subject).await.unwrap();
        assert_says(in_time(errors.recv()).await.unwrap().to_lowercase(), "permissions violation for subscription");
    }
}

#[tokio::test]
async fn an_external_bus_serves_with_the_generated_accounts() {
    let (berth, port) = (Berth::unstarted(), berth_host::free_port([127, 0, 0, 1].into()).unwrap());
    berth.ok(&format!("init --nats-url nats://127.0.0.1:{port}")).await;
    berth.file("accounts.conf", berth.read("bus/accounts.conf"));
    berth.file(
        "external.conf",
        format!("listen: 127.0.0.1:{port}\njetstream {{ store_dir: store }}\ninclude accounts.conf\n"),
    );
    let _server = tool("nats-server")
        .args(["-c", "external.conf", "-l", "log"])
        .current_dir(berth.scratch.path())
        .spawn()
        .unwrap();
    eventually("it listens", async || Bus::connect(&Context::read(&berth.folder.join("bus.json")).unwrap()).await)
        .await;
    berth.ok("up").await;
    assert_eq!(berth.process("nats").await, None);
    assert!(berth.request("a --purpose dev").await.may_list(Resource::NAMESPACES, "").await);
}
