//! The alert rules and the dashboard's queries, checked by `promtool` and by a real Prometheus.

use std::{collections::BTreeSet, net::Ipv4Addr, process::Stdio};

use berth_kube::Path;
use berth_tests::*;

/// For each alert: series that make it fire within 70 minutes, as `promtool test rules` writes them.
const FIRING: [(&str, &[(&str, &str)]); 12] = [
    ("BerthServiceDown", &[("up", "0x70")]),
    ("BerthServiceNotReady", &[("berth_ready", "0x70")]),
    ("BerthNoLeader", &[("berth_leader", "0x70")]),
    ("BerthBrakeHolds", &[("berth_provider_braked", "3x70")]),
    ("BerthWritesFail", &[("berth_failures_total", "0+5x70")]),
    ("BerthClustersBroken", &[("berth_provider_broken", "1x70")]),
    ("BerthClustersWaitForWorkers", &[("berth_provider_backlog", "2x70")]),
    ("BerthRequestsWait", &[("berth_purpose_longest_wait_seconds", "0+60x70")]),
    ("BerthWarmPoolEmpty", &[("berth_purpose_warm_ready", "0x70"), ("berth_purpose_warm_wanted", "2x70")]),
    ("BerthPlannerBehind", &[("berth_tasks", "2000x70")]),
    ("BerthCertificateEnds", &[("berth_certificate_expiry_timestamp_seconds", "86400x70")]),
    ("BerthSpansDropped", &[("berth_spans_dropped_total", "0+1x70")]),
];

fn monitoring(file: &str) -> (std::path::PathBuf, Value) {
    let path = root().join("deploy/monitoring").join(file);
    let contents = berth_model::manifest::documents(&std::fs::read(&path).unwrap()).unwrap().remove(0);
    (path, contents)
}

#[tokio::test]
async fn each_alert_fires_on_its_own_cause_alone() {
    let ((file, rules), folder) = (monitoring("alerts.yaml"), tempfile::tempdir().unwrap());
    let alerts = rules["groups"][0]["rules"].as_array().unwrap().iter().map(|rule| text(&rule["alert"]));
    assert_eq!(Vec::from_iter(alerts), FIRING.map(|(alert, _)| alert));
    let tests = FIRING.map(|(alert, series)| {
        let input = |(name, values): &(&str, &str)| json!({"series": format!(r#"{name}{{job="berth", purpose="ci"}}"#), "values": values});
        let firing = json!({
            "expr": r#"count by (alertname) (ALERTS{alertstate="firing"})"#,
            "eval_time": "70m",
            "exp_samples": [{"labels": format!(r#"{{alertname="{alert}"}}"#), "value": 1}],
        });
        json!({"interval": "1m", "input_series": Vec::from_iter(series.iter().map(input)), "promql_expr_test": [firing]})
    });
    let cases = folder.path().join("cases.json");
    std::fs::write(&cases, json!({"rule_files": [file], "tests": tests}).to_string()).unwrap();
    succeeds(tool("promtool").args(["check", "rules"]).arg(file)).await;
    succeeds(tool("promtool").args(["test", "rules"]).arg(cases)).await;
}

#[tokio::test]
async fn prometheus_reads_every_metric_that_the_alerts_and_the_dashboard_use() {
    let (berth, plane) = Berth::up("").await;
    StandIn::install(&berth, &plane, "quick").await;
    plane
        .purposes(json!({
            "quick": purpose("quick", "Exclusive", json!({"warm": 2})),
            "unserved": purpose("none", "Exclusive", json!({"warm": 1})),
            "one": purpose("quick", "Exclusive", json!({"maxClusters": 1})),
        }))
        .await;
    plane.apply_all(["a", "b", "c"].map(|name| request(name, "one"))).await;

    let ((alerts, rules), (_, dashboard), mut jobs) =
        (monitoring("alerts.yaml"), monitoring("dashboard.json"), Vec::new());
    for service in ["watcher-platform", "scheduler", "provider-1"] {
        let targets = [berth.health_address(service).await];
        jobs.push(json!({"job_name": format!("berth-{service}"), "static_configs": [{"targets": targets}]}));
    }
    let intervals = json!({"scrape_interval": "2s", "evaluation_interval": "2s"});
    berth.file(
        "prometheus.yml",
        json!({"global": intervals, "rule_files": [alerts], "scrape_configs": jobs}).to_string(),
    );
    let address = format!("127.0.0.1:{}", berth_host::free_port(Ipv4Addr::LOCALHOST.into()).unwrap());
    let mut prometheus = tool("prometheus");
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=samples", "--web.listen-address", &address]);
    let _running = prometheus.current_dir(berth.scratch.path()).stderr(Stdio::null()).spawn().unwrap();
    let api = Api::new(&Login { server: format!("http://{address}"), ..Login::default() }).await.unwrap();
    let has_samples = async |query: &str| {
        let path = Path::fixed("/api/v1/query").with("query", query);
        until(
            query,
            async || matches!(api.get(&path).await, Ok(Some(answer)) if answer["data"]["result"][0].is_object()),
        )
        .await;
    };

    for query in [
        r#"berth_purpose_warm_ready{purpose="quick"} == 2"#,
        r#"berth_purpose_waiting_requests{purpose="one"} == 2"#,
        r#"berth_purpose_longest_wait_seconds{purpose="one"} > 1"#,
        r#"ALERTS{alertname="BerthWarmPoolEmpty", purpose="unserved"}"#,
    ] {
        has_samples(query).await;
    }
    let rules = rules.to_string();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for metric in words.filter(|word| word.starts_with("berth_")).collect::<BTreeSet<_>>() {
        has_samples(metric).await;
    }
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        has_samples(&text(&target["expr"]).replace("$job", ".*").replace("$__rate_interval", "1m")).await;
    }
    berth.kill("scheduler").await;
    has_samples(r#"ALERTS{alertname="BerthServiceDown", job="berth-scheduler"}"#).await;
}
