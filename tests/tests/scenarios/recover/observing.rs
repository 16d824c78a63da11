//! Traces, metrics, `berth logs` and `berth doctor`.

use std::{
    process::Stdio,
    sync::{Arc, Mutex},
};

use berth_tests::*;
use futures::StreamExt;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

/// Each span with the name of its service.
type Spans = Arc<Mutex<Vec<(String, Value)>>>;

/// Answers one OTLP request.
async fn collect(stream: TcpStream, spans: Spans) -> std::io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head).await? > 2 {}
    assert!(head.starts_with("POST /v1/traces ") && head.contains("x-team: a b\r\n"), "{head}");
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap()];
    stream.read_exact(&mut body).await?;
    let batch = serde_json::from_slice::<Value>(&body)?["resourceSpans"][0].take();
    let service = text(&batch["resource"]["attributes"][0]["value"]["stringValue"]);
    let batch = batch["scopeSpans"][0]["spans"].as_array().unwrap();
    spans.lock().unwrap().extend(batch.iter().map(|span| (service.into(), span.clone())));
    stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{}").await
}

#[tokio::test]
async fn one_request_is_one_trace_across_services_and_planes() {
    let (listener, spans) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Spans::default());
    let (berth, endpoint, sink) =
        (Berth::unstarted(), format!("http://{}", listener.local_addr().unwrap()), spans.clone());
    let collector = tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(collect(stream, sink.clone()));
        }
    });
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint), ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b")];
    succeeds(berth.command("up --plane team").envs(variables)).await;
    let (plane, team) = (berth.plane("platform").await, berth.plane("team").await);
    let _driver = StandIn::install(&berth, &plane, "ci").await;
    let (admin, _) = connect(&berth.folder.join("bus.json")).await;
    let mut states = admin.subscribe("berth.state.platform.access.>").await.unwrap();
    admin.flush().await.unwrap();

    let (cluster, _) = futures::join!(berth.request("a --purpose ci --plane team"), berth.request("b --purpose ci"));
    let mut traces = Vec::new();
    for (plane, name, watcher) in [(&team, "a", "berth-watcher-team"), (&plane, "b", "berth-watcher-platform")] {
        let trace = text(&plane.get(Kind::ClusterRequest, name).await.unwrap()["metadata"]["uid"]).replace('-', "");
        eventually("the trace is whole", async || {
            let all = spans.lock().unwrap().clone();
            let own: Vec<_> = all.iter().filter(|(_, span)| span["traceId"] == trace).collect();
            let count = |by: &str, name: &str| own.iter().filter(|own| own.0 == by && own.1["name"] == name).count();
            let steps = [
                count(watcher, "new ClusterRequest") == 1,
                count("berth-scheduler", "assigned ClusterRequest") > 0,
                count("berth-watcher-platform", "create Cluster") > 0,
                count("berth-provider-default", "driver-ensure Cluster") == 1,
                count("berth-watcher-platform", "create Access") > 0,
                count(watcher, "deliver AccessRequest") > 0,
                own.iter().any(|(by, _)| by == "berth-access-granter"),
                own.iter()
                    .filter(|(_, span)| !own.iter().any(|(_, own)| own["spanId"] == span["parentSpanId"]))
                    .count()
                    == 1,
            ];
            let seen = || own.iter().map(|(by, span)| format!("{by}: {}", span["name"])).collect::<Vec<_>>();
            if steps.contains(&false) { Err((steps, seen())) } else { Ok(()) }
        })
        .await;
        traces.push(trace);
    }
    let state = in_time(states.next()).await.unwrap();
    let header = state.headers.as_ref().unwrap().get("traceparent").unwrap().to_string();
    assert!(traces.iter().any(|trace| header.starts_with(&format!("00-{trace}-"))), "{header}");
    assert!(!json!(*spans.lock().unwrap()).to_string().contains(cluster.login.token.as_ref().unwrap()));
    assert!(!json!(plane.list(Kind::Cluster).await).to_string().contains(&traces[1]));

    collector.abort();
    berth.request("c --purpose ci").await;
    until("the loss is counted", async || berth.metric("scheduler", "spans_dropped_total").await > 0).await;
}

#[tokio::test]
async fn the_doctor_and_the_logs_say_what_is_so() {
    let (berth, _plane) = Berth::up("").await;
    assert_says(berth.ok("logs").await, "scheduler | ");
    assert_eq!(berth.ok("logs scheduler").await, berth.read("logs/scheduler.log"));
    std::fs::write(berth.folder.join("logs/own.log"), format!("first\n{}\nlast\n", "x".repeat(200_000))).unwrap();
    assert_eq!((&*berth.ok("logs own --tail 1").await, berth.ok("logs own --tail 2").await.len()), ("last\n", 200_006));
    assert_says(berth.refuses("logs nobody").await, "provider-1");

    let healthy = berth.ok("doctor").await;
    for check in ["program etcd", "port", "certificates", "stream BERTH_STATE", "APIService v1alpha1.tenancy.kiosk.sh"]
    {
        assert_says(&healthy, &format!("✔ {check}"));
    }
    let mut follower = berth.command("logs scheduler -f --tail 1").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    lines.next_line().await.unwrap().unwrap();
    for name in ["scheduler", "views", "nats"] {
        berth.kill(name).await;
    }
    let bus: Value = serde_json::from_str(&berth.read("bus.json")).unwrap();
    let squatter = TcpListener::bind(text(&bus["url"]).replace("nats://", "")).await.unwrap();
    std::fs::write(berth.folder.join("planes/platform/kubeconfig"), "rubbish").unwrap();
    let ill = berth.refuses("doctor").await;
    for words in [
        "✗ process scheduler: it is not running\n    Run `berth up`",
        "another program has taken it from nats",
        "✗ credential planes/platform/kubeconfig",
        "✗ APIService",
        "✗ bus",
    ] {
        assert_says(&ill, words);
    }
    assert_says(
        fails(berth.command("doctor").env("BERTH_TOOLS", "/none").env("PATH", "")).await,
        "berth install-tools",
    );

    drop(squatter);
    berth.ok("up").await;
    while !lines.next_line().await.unwrap().unwrap().contains("is starting") {}
    eventually("all is well again", async || {
        let output = berth.command("doctor").output().await.unwrap();
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stdout).into_owned()) }
    })
    .await;
}
