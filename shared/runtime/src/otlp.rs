//! Exports spans by OTLP over HTTP with JSON. If the collector is slow or absent, spans are dropped and counted, and no
//! work waits for it.
//!
//! `opentelemetry-otlp` is not used: for this one POST it would compile the metrics SDK and the protobuf definitions
//! into every service.

use std::{sync::OnceLock, time::Duration};

use anyhow::{Context as _, ensure};
use berth_bus::Role;
use http::{HeaderMap, HeaderName, Request, Uri, header::CONTENT_TYPE};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::{sync::mpsc, time::timeout};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::{
    Counter, Health,
    otlp_format::{ExportRequest, KeyValue, Span},
};

const QUEUE_CAPACITY: usize = 4096;
const BATCH: usize = 512;
/// How long the first span of a batch waits for more.
const BATCH_DELAY: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(10);

static EXPORTER: OnceLock<(mpsc::Sender<Span>, Counter)> = OnceLock::new();

pub(crate) fn is_enabled() -> bool {
    EXPORTER.get().is_some()
}

pub(crate) fn export(span: Span) {
    if let Some((queue, dropped)) = EXPORTER.get()
        && queue.try_send(span).is_err()
    {
        dropped.inc();
    }
}

#[derive(Debug)]
struct Collector {
    url: Uri,
    headers: HeaderMap,
}

impl Collector {
    /// Reads OpenTelemetry's standard environment variables. Error messages never quote a value, because it may be a
    /// credential.
    fn from(variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Option<Self>> {
        let setting = |name: &str| variable(&format!("OTEL_EXPORTER_OTLP_{name}")).filter(|value| !value.is_empty());
        let from_base_endpoint = || Some(format!("{}/v1/traces", setting("ENDPOINT")?.trim_end_matches('/')));
        let Some(url) = setting("TRACES_ENDPOINT").or_else(from_base_endpoint) else { return Ok(None) };
        let url = url.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.context("OTEL_EXPORTER_OTLP_ENDPOINT must be a URL such as http://localhost:4318")?;
        let header = |pair: &str| {
            let (name, value) = pair.split_once('=')?;
            let value = percent_encoding::percent_decode_str(value.trim()).decode_utf8().ok()?;
            Some((name.trim().parse::<HeaderName>().ok()?, value.parse().ok()?))
        };
        let pairs = setting("TRACES_HEADERS").or_else(|| setting("HEADERS")).unwrap_or_default();
        let headers = pairs.split(',').filter(|pair| !pair.is_empty()).map(header).collect::<Option<_>>();
        Ok(Some(Self { url, headers: headers.context("OTEL_EXPORTER_OTLP_HEADERS must be NAME=VALUE,NAME=VALUE")? }))
    }

    fn client(&self) -> anyhow::Result<Client<HttpsConnector<HttpConnector>, String>> {
        let mut roots = RootCertStore::empty();
        if self.url.scheme_str() == Some("https") {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        #[expect(deprecated, reason = "ring is the provider that kube and async-nats are built with")]
        let builder = ClientConfig::builder_with_provider(crypto::ring::default_provider().into());
        let tls = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        Ok(Client::builder(TokioExecutor::new()).build(connector))
    }
}

/// Starts exporting if the environment names a collector.
pub(crate) fn start(role: &Role, health: &Health) -> anyhow::Result<()> {
    let dropped: Counter = health.metric("spans_dropped", "Spans that did not reach the collector");
    let Some(collector) = Collector::from(|name| std::env::var(name).ok())? else { return Ok(()) };
    let ((queue, mut spans), client) = (mpsc::channel(QUEUE_CAPACITY), collector.client()?);
    let _ = EXPORTER.set((queue, dropped.clone()));
    let resource = [
        KeyValue::new("service.name", format!("berth-{role}")),
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
    ];
    tokio::spawn(async move {
        let mut last_error = None;
        while let Some(first) = spans.recv().await {
            if spans.len() < BATCH {
                tokio::time::sleep(BATCH_DELAY).await;
            }
            let more = std::iter::from_fn(|| spans.try_recv().ok());
            let batch: Vec<Span> = [first].into_iter().chain(more).take(BATCH).collect();
            let send = async {
                let body = serde_json::to_string(&ExportRequest::new(&resource, &batch))?;
                let mut request = Request::post(&collector.url).header(CONTENT_TYPE, "application/json").body(body)?;
                request.headers_mut().extend(collector.headers.clone());
                let status = timeout(TIMEOUT, client.request(request)).await.context("it does not answer")??.status();
                ensure!(status.is_success(), "it answers {status}");
                Ok(())
            };
            let error = send.await.err().map(|error| format!("{error:#}"));
            if let Some(cause) = &error {
                dropped.inc_by(batch.len() as u64);
                if error != last_error {
                    tracing::warn!("cannot send spans to the collector: {cause}");
                }
            }
            last_error = error;
        }
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(set: &[(&str, &str)]) -> anyhow::Result<Option<Collector>> {
        let find = |name: &str| set.iter().find(|(own, _)| name == format!("OTEL_EXPORTER_OTLP_{own}"));
        Collector::from(|name| find(name).map(|(_, value)| (*value).into()))
    }

    #[test]
    fn the_standard_variables_are_read_and_never_quoted() {
        assert!(read(&[("ENDPOINT", "")]).unwrap().is_none());
        let collector = read(&[("ENDPOINT", "https://a:1/b/"), ("HEADERS", "x=1, y=a%20b=")]).unwrap().unwrap();
        assert_eq!(
            (&*collector.url.to_string(), collector.headers["y"].as_bytes()),
            ("https://a:1/b/v1/traces", &b"a b="[..])
        );
        let own = read(&[("ENDPOINT", "http://a"), ("TRACES_ENDPOINT", "http://b/c")]).unwrap().unwrap();
        assert_eq!(own.url, "http://b/c");
        for bad in [&[("ENDPOINT", "hush:4318")][..], &[("ENDPOINT", "http://a"), ("HEADERS", "hush")]] {
            let error = read(bad).unwrap_err().to_string();
            assert!(error.contains("must be") && !error.contains("hush"), "{error}");
        }
    }
}
