//! The statuses that a worker reports, given what its driver or its target has answered.

use berth_model::{
    Explanation, Readiness, Reason, Time, Write,
    kinds::{cluster_phase::*, *},
    well_known,
};

/// If the cluster is being deleted, adds to the error what the deletion is waiting for, and how to force it.
pub(crate) fn with_deletion_advice(cluster: &Cluster, error: String) -> Explanation {
    if !cluster.meta.is_deleting() {
        return error.into();
    }
    let holders = [
        (cluster.meta.has_finalizer(well_known::SPACES_FINALIZER), "its spaces"),
        (cluster.tenants().next().is_some(), "its requests"),
    ];
    let holders: String =
        holders.iter().filter(|(holds, _)| *holds).map(|(_, who)| format!(" and for {who}")).collect();
    Explanation::new(
        format!("{error}. Its deletion waits for that{holders}"),
        format!("If it will not come back, run `berth force-delete cluster/{}`", Ref::from(&cluster.key)),
    )
}

/// The status of a Cluster whose profile's ProviderConfig was deleted by force, so that it has no driver.
pub fn config_not_found(profile: &ClusterProfile) -> Readiness {
    let cause = format!("the ProviderConfig {} is gone", profile.spec.provider_config_ref.name);
    Readiness::stalled(ERROR, Reason::ConfigNotFound, Explanation::new(cause, "Publish it again"))
}

/// The status of a Cluster that is not created, because its Kubernetes version is refused.
pub fn never_started(version_refusal: &str) -> Readiness {
    Readiness::stalled(ERROR, Reason::UnsupportedVersion, version_refusal)
}

pub(crate) fn updating() -> Readiness {
    Readiness::reconciling(PROGRESSING, Reason::Updating, "its driver is at work on it").still_ready()
}

pub(crate) fn unreachable(cluster: &Cluster, error: &anyhow::Error) -> Readiness {
    Readiness::stalled(
        NOT_READY,
        Reason::Unreachable,
        with_deletion_advice(cluster, format!("the cluster cannot be used: {error:#}")),
    )
}

/// The status of a Cluster whose API server responds.
///
/// `refusal` is why it cannot have the version in its spec, `was_used` whether it has served a request before, and
/// `awaited` the Bundle that it still lacks.
pub fn readiness_while_serving(
    cluster: &Cluster,
    nodes: Option<Nodes>,
    refusal: Option<String>,
    was_used: bool,
    awaited: Option<&str>,
) -> Readiness {
    let others: Vec<&str> = cluster
        .meta
        .finalizers
        .iter()
        .map(String::as_str)
        .filter(|name| *name != well_known::PROVIDER_FINALIZER)
        .collect();
    match refusal {
        _ if cluster.meta.is_deleting() && cluster.meta.flag(well_known::PROTECTED) => Readiness::stalled(
            TERMINATING,
            Reason::Protected,
            Explanation::new(
                "it is protected, and keeps running",
                format!("Remove {} to destroy it", well_known::PROTECTED),
            ),
        )
        .still_ready(),
        _ if cluster.meta.is_deleting() && cluster.meta.has_finalizer(well_known::SPACES_FINALIZER) => {
            Readiness::stalled(
                TERMINATING,
                Reason::HasSpaces,
                "it keeps running until its spaces are deleted. `kubectl get spaces` shows each one's cluster",
            )
            .still_ready()
        }
        _ if cluster.meta.is_deleting() => Readiness::reconciling(
            TERMINATING,
            Reason::WaitingForFinalizers,
            format!("it keeps running until these are gone: {}", others.join(", ")),
        )
        .still_ready(),
        _ if was_used && cluster.is_warm() => Readiness::stalled(
            NOT_READY,
            Reason::AlreadyUsed,
            "the plane says that it is warm, but it has served a request. It is kept for its data; delete it when that is not needed",
        ),
        Some(refusal) => Readiness::stalled(READY, Reason::UnsupportedVersion, refusal).still_ready(),
        None => match (awaited, cluster.data_notice(Time::default())) {
            (Some(cause), _) => Readiness::reconciling(PROGRESSING, Reason::WaitingForBundles, cause),
            (None, Some((reason, notice))) => Readiness::ready(READY, reason, notice),
            (None, None) if cluster.meta.annotations.contains_key(well_known::OUTDATED) => {
                let cause = format!("it serves, but is outdated: {}", cluster.meta.annotations[well_known::OUTDATED]);
                Readiness::ready(
                    READY,
                    Reason::Outdated,
                    Explanation::new(cause, format!("To replace it, run `berth drain {}`", Ref::from(&cluster.key))),
                )
            }
            (None, None) => Readiness::ready(
                READY,
                Reason::Serving,
                nodes.map_or("the API server is ready".into(), Nodes::describe),
            ),
        },
    }
}

/// The status of an Access that must be revoked, while its cluster has not confirmed the revocation.
pub(crate) fn revocation_pending(cause: &str) -> Readiness {
    Readiness::stalled(
        "Revoking",
        Reason::RevocationPending,
        format!("not revoked yet, so the token may still work: {cause}"),
    )
}

/// The write that completes a revocation, once the cluster has confirmed it.
pub fn revoked(access: &Access, now: Time) -> Option<Write> {
    if access.meta.is_deleting() {
        let write = access.remove_finalizer(well_known::ACCESS_FINALIZER);
        return write.map(|write| write.audited("withdrawn", "the cluster has confirmed the revocation"));
    }
    let expired = Readiness::stalled("Expired", Reason::Expired, "its time to live has passed, and it is revoked");
    access.set_conditions(&expired, now)
}

/// The status of a Delivery whose objects are all in its cluster.
pub fn applied() -> Readiness {
    Readiness::ready("Applied", Reason::Applied, "the cluster holds its objects")
}
