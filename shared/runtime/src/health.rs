//! The HTTP endpoints `/healthz`, `/readyz` and `/metrics`.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Context as _;
use axum::{Router, extract::State, response::IntoResponse, routing::any};
use http::{StatusCode, header::CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
pub use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::registry::{Metric, Registry};
use tokio::net::TcpListener;

/// One [`Gauge`] for each set of labels.
pub type Gauges = prometheus_client::metrics::family::Family<Vec<(&'static str, String)>, Gauge>;

/// The longest that a connection stays open. `axum::serve` has no such limit, so idle clients could use up the file
/// descriptors.
const CONNECTION_LIFE: Duration = Duration::from_secs(10);

/// A service's readiness and metrics.
#[derive(Clone)]
pub struct Health(Arc<Mutex<Inner>>);

struct Inner {
    /// Each part that is not ready, and why.
    unready: BTreeMap<String, String>,
    registry: Registry,
    ready: Gauge,
}

impl Default for Health {
    fn default() -> Self {
        let unready = BTreeMap::from([(Self::STATE.into(), "starting".into())]);
        let (mut registry, ready) = (Registry::with_prefix("berth"), Gauge::default());
        registry.register("ready", "Whether /readyz says that the service is ready", ready.clone());
        Self(Arc::new(Mutex::new(Inner { unready, registry, ready })))
    }
}

impl Health {
    /// The readiness check that every service has: whether its cache is in sync. It starts as not ready.
    pub const STATE: &str = "state";

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records that one part of the service is ready, or why not. `/readyz` succeeds only while every part is.
    pub fn set_ready(&self, part: &str, ready: Result<(), String>) {
        match ready {
            Ok(()) => self.lock().unready.remove(part),
            Err(cause) => self.lock().unready.insert(part.into(), cause),
        };
    }

    /// Whether `/readyz` succeeds.
    pub fn is_ready(&self) -> bool {
        self.lock().unready.is_empty()
    }

    /// Registers a [`Counter`] or a [`Gauge`] as `berth_<name>`.
    pub fn metric<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        let metric = M::default();
        self.lock().registry.register(name, help, metric.clone());
        metric
    }

    /// Serves the endpoints on this address, in the background, until the process ends.
    pub async fn serve(&self, address: SocketAddr) -> anyhow::Result<()> {
        let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        let router = Router::new()
            // A service runs on one thread, so any response at all shows that its reconcile loop is not blocking that
            // thread.
            .route("/healthz", any(async || "ok\n"))
            .route("/readyz", any(readiness))
            .route("/metrics", any(metrics))
            .fallback(async || (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n"))
            .with_state(self.clone());
        tokio::spawn(async move {
            loop {
                let stream = TokioIo::new(crate::accept(&listener).await);
                let service = TowerToHyperService::new(router.clone());
                let connection = http1::Builder::new().keep_alive(false).serve_connection(stream, service);
                tokio::spawn(tokio::time::timeout(CONNECTION_LIFE, connection));
            }
        });
        Ok(())
    }
}

async fn readiness(State(health): State<Health>) -> (StatusCode, String) {
    match health.lock().unready.first_key_value() {
        None => (StatusCode::OK, "ok\n".into()),
        Some((part, cause)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{part}: {cause}\n")),
    }
}

async fn metrics(State(health): State<Health>) -> impl IntoResponse {
    let (inner, mut body) = (health.lock(), String::new());
    inner.ready.set(inner.unready.is_empty().into());
    // Writing to a String cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut body, &inner.registry);
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body)
}
