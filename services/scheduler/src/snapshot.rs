//! Decides whether a ClusterSnapshot may be made, hands it to the cluster's worker, and deletes it when it expires.

use berth_model::{
    Explanation, Key, Known, Op, Plan, Readiness, Reason, Write,
    kinds::{snapshot_phase::*, *},
    well_known,
};
use serde_json::json;

use crate::{fork, index::View};

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let snapshot = view.get::<ClusterSnapshotSpec>(key)?;
    let Some(snapshot) = snapshot.filter(|snapshot| !snapshot.meta.is_deleting()) else { return Ok(Plan::idle()) };
    let expires_at = snapshot.end();
    let write = match &snapshot.status.detail.source {
        _ if expires_at.is_some_and(|end| end <= view.now) => {
            Some(snapshot.delete().audited("expired", "its time to live has passed"))
        }
        None => {
            let (readiness, source) = match source(view, snapshot)? {
                Ok(source) => (
                    Readiness::reconciling(
                        SAVING,
                        Reason::Saving,
                        format!("the worker of Cluster {} is saving it", source.cluster),
                    ),
                    Some(source),
                ),
                Err(readiness) => (readiness, None),
            };
            snapshot.update_status(&readiness, ClusterSnapshotStatus { source, size: None, expires_at }, view.now)
        }
        Some(source) if snapshot.is_being_saved() && !source_cluster_exists(view, source)? => snapshot.set_conditions(
            &Readiness::stalled(FAILED, Reason::SaveFailed, "its cluster was deleted before it was saved"),
            view.now,
        ),
        Some(_) => (!snapshot.is_observed() || snapshot.status.detail.expires_at != expires_at).then(|| {
            Write::new(
                key,
                Op::Status(
                    snapshot.meta.version(),
                    json!({"observedGeneration": snapshot.meta.generation, "expiresAt": expires_at}),
                ),
            )
        }),
    };
    Ok(Plan::of(write).recheck_at(expires_at.filter(|end| *end > view.now)))
}

fn source_cluster_exists(view: &View, source: &SnapshotSource) -> Known<bool> {
    Ok(view
        .follow::<ClusterSpec>(source.cluster.cluster())?
        .is_some_and(|cluster| cluster.meta.uid == source.cluster_uid))
}

/// The cluster to save, or the status that says why there is none.
fn source(view: &View, snapshot: &ClusterSnapshot) -> Known<Result<SnapshotSource, Readiness>> {
    let refuse = |reason, cause: String, remedy: &str| {
        Ok(Err(Readiness::stalled(PENDING, reason, Explanation::new(cause, remedy))))
    };
    let (name, user) = (&snapshot.spec.request, snapshot.meta.requester().map(well_known::person));
    let Some(request) =
        view.follow::<ClusterRequestSpec>(snapshot.request_key())?.filter(|request| !request.meta.is_deleting())
    else {
        return refuse(
            Reason::RequestNotFound,
            format!("there is no ClusterRequest {name:?} in its namespace"),
            "`berth get requests` lists them",
        );
    };
    let is_admin = user == Some(well_known::ADMIN_USER);
    let may_use = |owner: &&str| is_admin || user.is_some_and(|user| user == *owner || request.is_shared_with(user));
    if let Some(owner) = request.meta.owner().filter(|owner| !may_use(owner)) {
        return refuse(
            Reason::NotAllowed,
            format!("{name} belongs to {owner}"),
            "Its owner names themselves in the annotation berth.dev/requester, as `berth snapshot` does",
        );
    }
    let cluster = view.follow::<ClusterSpec>(request.assigned_cluster())?;
    let Some(cluster) = cluster.filter(|cluster| cluster.binds(&request.tenant()) && cluster.has_been_ready()) else {
        return Ok(Err(Readiness::reconciling(
            PENDING,
            Reason::WaitingForAssignment,
            format!("waiting until the cluster of {name} has started"),
        )));
    };
    if cluster.spec.tenancy == Tenancy::Shared && !is_admin {
        return refuse(
            Reason::NotAllowed,
            format!("the cluster of {name} is Shared, and holds other tenants' Secrets"),
            "Save an Exclusive cluster, or ask the admin",
        );
    }
    let config = fork::config_of(view, &cluster.spec)?;
    let Some(config) = config.filter(|config| config.spec.local.is_some() || config.spec.docker.is_some()) else {
        return refuse(
            Reason::Unsupported,
            format!("the driver of {name} cannot save a cluster"),
            "Only the drivers local and docker can",
        );
    };
    let meta = &cluster.meta;
    Ok(Ok(SnapshotSource {
        cluster: (&cluster.key).into(),
        cluster_uid: meta.uid.clone(),
        identity: meta.annotation(well_known::IDENTITY).unwrap_or_default().into(),
        provider: config.spec.provider.clone(),
        driver: config.spec.driver().into(),
        host: meta.annotation(well_known::HOST).map(Into::into),
        nodes: cluster.nodes().map_or(0, |nodes| nodes.count),
        kubernetes_version: meta.label(well_known::RUNNING_VERSION).unwrap_or_default().into(),
    }))
}
