//! `/healthz`, `/readyz` and `/metrics`.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Context as _;
use http::{Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
pub use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::registry::{Metric, Registry};
use tokio::net::TcpListener;

const CONNECTION_LIFE: Duration = Duration::from_secs(10);

/// A service's readiness and metrics.
#[derive(Clone)]
pub struct Health(Arc<Mutex<State>>);

struct State {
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
        Self(Arc::new(Mutex::new(State { unready, registry, ready })))
    }
}

impl Health {
    /// The part that every service has: its view of the state. It starts as not ready.
    pub const STATE: &str = "state";

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says that one part of the service is ready, or why not.
    pub fn set_ready(&self, part: &str, ready: Result<(), String>) {
        match ready {
            Ok(()) => self.state().unready.remove(part),
            Err(cause) => self.state().unready.insert(part.into(), cause),
        };
    }

    /// Registers a [`Counter`] or a [`Gauge`] as `berth_<name>`.
    pub fn metric<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        let metric = M::default();
        self.state().registry.register(name, help, metric.clone());
        metric
    }

    /// Answers on this address from now on.
    pub async fn serve(&self, address: SocketAddr) -> anyhow::Result<()> {
        let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        let health = self.clone();
        tokio::spawn(async move {
            loop {
                let stream = crate::accept(&listener).await;
                let health = health.clone();
                let answer = service_fn(move |request| {
                    std::future::ready(Ok::<_, Infallible>(health.answer(request.uri().path())))
                });
                let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), answer);
                tokio::spawn(tokio::time::timeout(CONNECTION_LIFE, connection));
            }
        });
        Ok(())
    }

    /// Services run on one thread, so any answer to `/healthz` shows that their loop is not stuck.
    fn answer(&self, path: &str) -> Response<String> {
        let state = self.state();
        let mut content_type = "text/plain; charset=utf-8";
        let (status, body) = match (path, state.unready.first_key_value()) {
            ("/healthz", _) | ("/readyz", None) => (StatusCode::OK, "ok\n".into()),
            ("/readyz", Some((part, cause))) => (StatusCode::SERVICE_UNAVAILABLE, format!("{part}: {cause}\n")),
            ("/metrics", _) => {
                let mut body = String::new();
                state.ready.set(state.unready.is_empty().into());
                let _ = prometheus_client::encoding::text::encode(&mut body, &state.registry);
                content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                (StatusCode::OK, body)
            }
            _ => (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n".into()),
        };
        Response::builder().status(status).header(CONTENT_TYPE, content_type).body(body).unwrap_or_default()
    }
}
