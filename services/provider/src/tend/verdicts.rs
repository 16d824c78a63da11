//! What a Cluster's status says.

use berth_model::{
    Verdict,
    kinds::{cluster_phase::*, *},
    marks,
};

/// Adds to a deleted cluster's fault what its deletion waits for, and the way out.
pub(super) fn with_blocker(cluster: &Cluster, fault: String) -> String {
    if !cluster.meta.is_deleting() {
        return fault;
    }
    let holders = [
        (cluster.meta.has_finalizer(marks::SPACES_FINALIZER), "its spaces"),
        (cluster.tenants().next().is_some(), "its requests"),
    ];
    let holders: String =
        holders.iter().filter(|(holds, _)| *holds).map(|(_, who)| format!(" and for {who}")).collect();
    format!(
        "{fault}. Its deletion waits for that{holders}. If it will not come back, run `berth force-delete cluster/{}`",
        Ref::from(&cluster.key)
    )
}

pub(super) fn updating() -> Verdict {
    Verdict::working(PROGRESSING, "Updating", "its driver is at work on it").still_ready()
}

pub(super) fn unreachable(cluster: &Cluster, fault: &anyhow::Error) -> Verdict {
    Verdict::stalled(NOT_READY, "Unreachable", with_blocker(cluster, format!("the cluster cannot be used: {fault:#}")))
}

pub(super) fn verdict_while_serving(
    cluster: &Cluster,
    nodes: Option<Nodes>,
    refusal: Option<String>,
    was_used: bool,
    awaited: Option<&str>,
) -> Verdict {
    let others: Vec<&str> =
        cluster.meta.finalizers.iter().map(String::as_str).filter(|name| *name != marks::PROVIDER_FINALIZER).collect();
    match refusal {
        _ if cluster.meta.is_deleting() && cluster.meta.flag(marks::PROTECTED) => Verdict::stalled(
            TERMINATING,
            "Protected",
            format!("it is protected, and keeps running. Remove {} to destroy it", marks::PROTECTED),
        )
        .still_ready(),
        _ if cluster.meta.is_deleting() && cluster.meta.has_finalizer(marks::SPACES_FINALIZER) => Verdict::stalled(
            TERMINATING,
            "HasSpaces",
            "it keeps running until its spaces are deleted. `kubectl get spaces` shows each one's cluster",
        )
        .still_ready(),
        _ if cluster.meta.is_deleting() => Verdict::working(
            TERMINATING,
            "WaitingForFinalizers",
            format!("it keeps running until these are gone: {}", others.join(", ")),
        )
        .still_ready(),
        _ if was_used && cluster.is_warm() => Verdict::stalled(
            NOT_READY,
            ALREADY_USED,
            "the plane says that it is warm, but it has served a request. It is kept for its data; delete it when that is not needed",
        ),
        Some(refusal) => Verdict::stalled(READY, "UnsupportedVersion", refusal).still_ready(),
        None => match awaited {
            Some(cause) => Verdict::working(PROGRESSING, WAITING_FOR_BUNDLES, cause),
            None => Verdict::ready(READY, "Serving", nodes.map_or("the API server is ready".into(), Nodes::remark)),
        },
    }
}
