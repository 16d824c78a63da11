//! Explains why the scheduler did not place a waiting request on each cluster of its purpose, for `berth explain`.

use berth_model::{
    kinds::{Cluster, ClusterRequest, SchedulerConfig, Tenancy},
    well_known,
};

use crate::{config, desired::DesiredCluster, index::takes_tenants};

/// Why a request cannot be placed on a cluster; `None` if it can, if the cluster is of another purpose, or if the
/// request is invalid.
pub fn passed_over(config: &SchedulerConfig, request: &ClusterRequest, cluster: &Cluster) -> Option<String> {
    let settings = config::in_force(config);
    let desired = DesiredCluster::of(request, &settings)
        .ok()
        .filter(|_| cluster.spec.purposes.contains(&request.spec.purpose))?;
    let (meta, tenants) = (&cluster.meta, cluster.tenants().count());
    Some(match () {
        () if meta.is_deleting() => "it is being deleted".into(),
        () if meta.is_ignored() => format!("it has the annotation {}: ignore", well_known::OPERATION),
        () if meta.flag(well_known::CORDONED) => "it is cordoned".into(),
        () if cluster.is_already_used() => "it has served another request".into(),
        () if meta.annotations.contains_key(well_known::USED) => {
            "it was restored, and its worker has not seen that it is unused".into()
        }
        () if !takes_tenants(cluster) => format!("it is broken: {}", cluster.status.message()),
        () if !cluster.is_warm() && cluster.spec.tenancy == Tenancy::Exclusive => match tenants {
            0 => "it is Exclusive, and in no warm pool".into(),
            _ => "it is Exclusive, and another request holds it".into(),
        },
        () if !cluster.is_warm() && !desired.purpose.is_shared() => "it is Shared, and the purpose is Exclusive".into(),
        () if tenants >= desired.purpose.capacity() => {
            format!("it is full: tenancyCount is {}", desired.purpose.capacity())
        }
        () => desired.objection(cluster)?.into(),
    })
}
