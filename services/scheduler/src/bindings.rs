//! Reconciles one Cluster's bindings, the finalizers that tie requests to it. It removes those that are no longer
//! needed, restores those that were lost, and deletes the Cluster when its last request is released.

use berth_model::{Key, Known, Lookup, Plan, kinds::*, node_access, version, well_known};

use crate::{
    config, desired,
    draft::Draft,
    index::{Term, View, takes_tenants},
};

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let settings = config::settings(view)?;
    let Some(cluster) = view.get::<ClusterSpec>(key)?.filter(|cluster| !cluster.meta.is_ignored()) else {
        return Ok(Plan::idle());
    };
    let mut draft = Draft::of(cluster);

    let (mut released, mut recheck) = (false, None);
    for tenant in cluster.tenants() {
        let has_ended = match view.fate::<ClusterRequestSpec>(&tenant.plane, &tenant.uid) {
            Ok(Lookup::Live(request)) if desired::is_handled(request, &settings, view.now) => {
                let is_committed_here = request.assigned_cluster().as_ref() == Some(key);
                if is_committed_here && cluster.spec.tenancy == Tenancy::Exclusive {
                    draft.copy_passed_metadata(request);
                }
                request.meta.is_deleting()
                    || !is_committed_here && (request.status.detail.cluster.is_some() || cluster.meta.is_deleting())
            }
            Ok(Lookup::Departed) => settings.selectors.clusters.matches(&cluster.meta.labels),
            Ok(Lookup::Live(request)) => {
                recheck = recheck
                    .into_iter()
                    .chain(desired::latest_end(request, &settings).filter(|end| *end > view.now))
                    .min();
                false
            }
            // Keep the binding of a request whose state is unknown, or that is missing but was never seen with a
            // deletion timestamp. Its plane may have been restored from a backup, and releasing the cluster could
            // destroy data.
            Ok(Lookup::Missing) | Err(_) => false,
        };
        if has_ended {
            draft.unbind(&tenant);
            released = true;
        }
    }

    // Restore a lost binding only if there is nothing to release. Restoring needs a live read, which would delay the
    // releases if the request's plane is unreachable.
    let lost = lost_bindings(view, cluster, &settings);
    if let Some(request) =
        lost.iter().find(|request| !released && view.synced(request.key.plane()).is_ok() && !request.meta.is_ignored())
    {
        draft.bind(request);
        // Confirm with a live read that the request still exists. If the cache is behind, the binding may be missing
        // because the request was deleted.
        return Ok(Plan::of([request.confirm()].into_iter().chain(draft.write())));
    }

    let is_draining = cluster.meta.flag(well_known::DRAINING);
    let is_disposable = (is_draining || cluster.meta.label(well_known::DELETE_WITHOUT_REQUESTS) == Some("true"))
        && !cluster.meta.flag(well_known::PROTECTED)
        && !cluster.meta.has_finalizer(well_known::SPACES_FINALIZER);
    if (released || is_draining)
        && is_disposable
        && !cluster.meta.is_deleting()
        && lost.is_empty()
        && draft.cluster.tenants().next().is_none()
    {
        // Delete the Cluster before removing its last binding. In the other order, a crash between the two writes would
        // leave a cluster that nothing ever deletes.
        return Ok(Plan::of([cluster
            .delete()
            .audited("retired", if is_draining { "it is drained" } else { "its last request was released" })]));
    }
    let annotations = &mut draft.cluster.meta.annotations;
    match difference_from_template(cluster, &settings) {
        Some(difference) => annotations.insert(well_known::OUTDATED.into(), difference),
        None => annotations.remove(well_known::OUTDATED),
    };
    Ok(Plan::of(draft.write()).recheck_at(recheck))
}

/// How a Shared cluster differs from the current template of the purpose that it was created for; `None` if it does
/// not.
fn difference_from_template(cluster: &Cluster, settings: &SchedulerConfigSpec) -> Option<String> {
    let is_from_template = cluster.spec.tenancy == Tenancy::Shared
        && !cluster.is_warm()
        && cluster.meta.labels.contains_key(well_known::DELETE_WITHOUT_REQUESTS);
    let name = cluster.spec.purposes.last().filter(|_| is_from_template)?;
    let Template { metadata, spec } = &settings.purpose_mappings.get(name)?.template;
    let running_version = cluster.meta.label(well_known::RUNNING_VERSION).or(cluster.spec.version());
    let difference = match spec.version() {
        _ if spec.tenancy != Tenancy::Shared => "Exclusive clusters".into(),
        _ if spec.profile != cluster.spec.profile => format!("the profile {}", spec.profile),
        Some(wanted) if !running_version.is_some_and(|running| version::satisfies(running, wanted)) => {
            format!("Kubernetes {wanted}")
        }
        _ => metadata
            .labels
            .iter()
            .find(|(key, value)| cluster.meta.label(key) != Some(value))
            .map(|(key, value)| format!("the label {key}={value}"))?,
    };
    Some(format!("the purpose {name} now asks for {difference}"))
}

/// The requests whose status names this cluster, but whose binding is missing, as after a restore. They still count as
/// its tenants.
pub(crate) fn lost_bindings<'a>(
    view: &View<'a>,
    cluster: &Cluster,
    settings: &SchedulerConfigSpec,
) -> Vec<&'a ClusterRequest> {
    let bound: std::collections::HashSet<Tenant> = cluster.tenants().collect();
    let committed =
        view.keys(Term::Committed(cluster.key.clone())).filter_map(|key| view.last_seen::<ClusterRequestSpec>(key));
    committed
        .filter(|request| !bound.contains(&request.tenant()) && may_restore(view, cluster, request, settings))
        .map(|request| &**request)
        .collect()
}

/// Whether a lost binding to this cluster may be restored, given that the only evidence for it is the request's status.
pub(crate) fn may_restore(
    view: &View,
    cluster: &Cluster,
    request: &ClusterRequest,
    settings: &SchedulerConfigSpec,
) -> bool {
    let (tenant, tenants) = (request.tenant(), cluster.tenants().count());
    if cluster.meta.is_deleting()
        || cluster.meta.has_finalizer(&tenant.finalizer())
        || !settings.selectors.requests.matches(&request.meta.labels)
    {
        return false;
    }
    let purpose = settings.purpose_mappings.get(&request.spec.purpose);
    match cluster.spec.tenancy {
        Tenancy::Exclusive => {
            tenants == 0
                && match cluster.meta.annotation(well_known::HOLDER) {
                    Some(holder) => holder == tenant.to_string(),
                    None => {
                        tenant.plane.is_platform()
                            && matches!(node_access::cluster_refusal(view, request, cluster), Ok(None))
                    }
                }
        }
        Tenancy::Shared if purpose.is_some_and(|purpose| tenants >= purpose.capacity()) => false,
        // A tenant plane can write any cluster into a request's status. So restore the binding only if the scheduler
        // could have placed the request on this cluster.
        Tenancy::Shared => {
            tenant.plane.is_platform()
                || cluster.spec.purposes.contains(&request.spec.purpose)
                    && takes_tenants(cluster)
                    && desired::DesiredCluster::of(request, settings)
                        .is_ok_and(|desired| desired.purpose.is_shared() && desired.accepts(cluster))
        }
    }
}
