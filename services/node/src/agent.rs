//! The node's HTTP server, which workers and `berth load` reach through the API server's node proxy.

use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context as _, anyhow, ensure};
use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Path, Request, State},
    http::StatusCode,
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, put},
};
use berth_kube::node_agent;
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::Status};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use crate::{disk, images::Imports};

/// The port and path on which each of the node's programs says whether it is ready.
const HEALTH_CHECKS: [(&str, u16, &str); 3] =
    [("kubelet", 10248, "/healthz"), ("kube-proxy", 10256, "/healthz"), ("coredns", 8181, "/ready")];

/// The node's readiness, which `/readyz` reports. The node's other tasks each record here why a pod could not start
/// yet.
pub(crate) struct Readiness(Mutex<NotReadyReasons>);

#[derive(Default)]
struct NotReadyReasons {
    control_plane: Option<String>,
    programs: Option<String>,
    node: Option<String>,
    network: Option<String>,
    dns: Option<String>,
    /// Whether the Node was deleted since the kubelet last started.
    is_node_deleted: bool,
}

impl Readiness {
    pub fn new(has_control_plane: bool) -> Self {
        let readiness = Self(Mutex::default());
        readiness.set_control_plane(!has_control_plane);
        readiness.set_node(None);
        readiness.set_dns(Err(anyhow!("its DNS server is not registered yet")));
        readiness
    }

    fn reasons(&self) -> MutexGuard<'_, NotReadyReasons> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_control_plane(&self, has_started: bool) {
        self.reasons().control_plane = (!has_started).then(|| "the control plane is starting".into());
    }

    pub fn set_programs(&self, state: anyhow::Result<()>) {
        self.reasons().programs = state.err().map(|error| format!("{error:#}"));
    }

    pub fn set_network(&self, state: anyhow::Result<()>) {
        self.reasons().network = state.err().map(|error| format!("{error:#}"));
    }

    pub fn set_dns(&self, state: anyhow::Result<()>) {
        self.reasons().dns = state.err().map(|error| format!("{error:#}"));
    }

    pub fn set_node(&self, node: Option<&Node>) {
        self.reasons().node = node.map_or(Some("the kubelet has not registered yet".into()), why_not_ready);
    }

    pub fn note_node_deletion(&self) {
        self.set_node(None);
        self.reasons().is_node_deleted = true;
    }

    pub fn take_node_deletion(&self) -> bool {
        std::mem::take(&mut self.reasons().is_node_deleted)
    }

    fn check(&self) -> anyhow::Result<()> {
        let NotReadyReasons { control_plane, programs, node, network, dns, .. } = &*self.reasons();
        [programs, control_plane, node, network, dns]
            .into_iter()
            .flatten()
            .next()
            .map_or(Ok(()), |cause| Err(anyhow!("{cause}")))
    }
}

/// Why kube-scheduler would not place pods on a Node. A cordon or a taint that the cluster's admin has set is
/// deliberate, and is ignored.
fn why_not_ready(node: &Node) -> Option<String> {
    let conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    match conditions.into_iter().find(|condition| condition.type_ == "Ready") {
        Some(ready) if ready.status == "True" => {}
        other => {
            let cause = other.and_then(|ready| ready.message.as_deref()).unwrap_or("it has no status");
            return Some(format!("the kubelet is not ready: {cause}"));
        }
    }
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let taint =
        taints.find(|taint| ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].contains(&&*taint.key));
    taint.map(|taint| format!("it still has the taint {}", taint.key))
}

/// An error in the form that Kubernetes' clients print.
fn failure(code: StatusCode, error: anyhow::Error) -> Response {
    let status = Status {
        status: Some("Failure".into()),
        code: Some(code.as_u16().into()),
        message: Some(format!("{error:#}")),
        ..Default::default()
    };
    (code, Json(status)).into_response()
}

/// Turns a result into a response. After any failure it answers 507 if the disk is full, because that is then the cause
/// that must be fixed first.
fn respond(result: anyhow::Result<()>, code: StatusCode) -> Response {
    match (result, disk::check()) {
        (Ok(()), _) => "ok".into_response(),
        (Err(_), Err(full)) => failure(StatusCode::INSUFFICIENT_STORAGE, full),
        (Err(error), Ok(())) => failure(code, error),
    }
}

/// Answers the readiness probe. Besides reading [`Readiness`], it calls the health endpoints of the node's programs,
/// because after a restart the Node's status may still say Ready before they run.
async fn readyz(State(readiness): State<Arc<Readiness>>) -> Response {
    let check = async {
        disk::check()?;
        readiness.check()?;
        for (program, port, path) in HEALTH_CHECKS {
            let asked = berth_host::ask_health((Ipv4Addr::LOCALHOST, port).into(), path).await;
            asked.with_context(|| format!("{program} is not ready"))?;
        }
        Ok(())
    };
    respond(check.await, StatusCode::SERVICE_UNAVAILABLE)
}

async fn receive_image_part(
    State(imports): State<Arc<Imports>>,
    Path((upload, number)): Path<(String, u64)>,
    part: Bytes,
) -> Response {
    respond(imports.add_part(upload, number, &part).await, StatusCode::BAD_REQUEST)
}

/// Refuses calls without the token. Other containers on the cluster's network can reach this port, and could otherwise
/// replace an image that everyone's pods run.
async fn require_token(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    let given = request.headers().get(node_agent::TOKEN_HEADER).map(|value| value.as_bytes()).unwrap_or_default();
    // Compare hashes and not the tokens themselves, so that a timing attack learns nothing about the token.
    if Sha256::digest(given) == Sha256::digest(&*token) {
        return next.run(request).await;
    }
    failure(
        StatusCode::FORBIDDEN,
        anyhow!("this needs the token in the Secret kube-system/{}", node_agent::TOKEN_SECRET),
    )
}

/// Serves `/readyz` and image uploads. Returns only on failure.
pub(crate) async fn serve(readiness: Arc<Readiness>, token: String) -> anyhow::Result<()> {
    ensure!(!token.is_empty(), "the token for loading images is empty");
    let images = Router::new()
        .route("/images/{upload}/{number}", put(receive_image_part))
        .route_layer(DefaultBodyLimit::max(2 * node_agent::PART))
        .route_layer(middleware::from_fn_with_state(Arc::from(token), require_token))
        .with_state(Arc::default());
    let routes = Router::new().route("/readyz", get(readyz)).with_state(readiness).merge(images);
    Ok(axum::serve(TcpListener::bind((Ipv4Addr::UNSPECIFIED, node_agent::PORT)).await?, routes).await?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_ready_node_is_not_enough_while_it_has_the_taint_but_a_drained_one_is() {
        let reason = |status: &str, taint: &str| {
            let node = json!({
                "spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]},
                "status": {"conditions": [{"type": "Ready", "status": status, "message": "no network"}]},
            });
            why_not_ready(&serde_json::from_value(node).unwrap())
        };
        assert_eq!(reason("True", "node.kubernetes.io/unschedulable"), None);
        assert_eq!(
            reason("True", "node.kubernetes.io/not-ready").unwrap(),
            "it still has the taint node.kubernetes.io/not-ready"
        );
        assert_eq!(reason("Unknown", "own").unwrap(), "the kubelet is not ready: no network");
        assert!(why_not_ready(&Node::default()).is_some());
    }
}
