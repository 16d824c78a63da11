//! Traces, metrics, `berth logs` and `berth doctor`.

use std::sync::{Arc, Mutex};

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
    let state = states.next().await.unwrap();
    let header = state.headers.as_ref().unwrap().get("traceparent").unwrap().to_string();
    assert!(traces.iter().any(|trace| header.starts_with(&format!("00-{trace}-"))), "{header}");
    assert!(!json!(*spans.lock().unwrap()).to_string().contains(cluster.login.token.as_ref().unwrap()));
    assert!(!json!(plane.list(Kind::Cluster).await).to_string().contains(&traces[1]));

    collector.abort();
    berth.request("c --purpose ci").await;
    until("the loss is counted", async || berth.metric("scheduler", "spans_dropped_total").await > 0).await;
}
