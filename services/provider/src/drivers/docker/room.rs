//! Checks whether the Docker host has enough memory for another cluster.
//!
//! A cluster's memory is reserved by a label on its first container. So all workers on the host compute the same total,
//! whichever installation they belong to, and removing the container frees the reservation.

use anyhow::{Context as _, ensure};
use berth_model::{Explanation, Quantity};
use bollard::Docker;

use super::{
    engine::{self, CLUSTER_LABEL},
    parameters::bytes,
};

/// Label on a cluster's first container: the bytes of memory that the cluster may use.
pub(super) const MEMORY_LABEL: &str = "dev.berth.memory";

/// Why a cluster has to wait for memory; `None` if `wanted` bytes fit beside the other clusters' reservations. `budget`
/// defaults to the host's memory.
pub(super) async fn shortage(
    docker: &Docker,
    identity: &str,
    wanted: u64,
    budget: Option<Quantity>,
) -> anyhow::Result<Option<Explanation>> {
    let budget = match budget {
        Some(budget) => bytes(budget),
        None => docker.info().await?.mem_total.context("Docker does not say how much memory it has")?.try_into()?,
    };
    let labels = engine::containers(docker, MEMORY_LABEL).await?.into_iter().filter_map(|container| container.labels);
    let others = labels.filter(|labels| labels.get(CLUSTER_LABEL).is_some_and(|owner| owner != identity));
    let reserved: Vec<u64> = others.filter_map(|labels| labels.get(MEMORY_LABEL)?.parse().ok()).collect();
    check_budget(wanted, &reserved, budget)
}

fn check_budget(wanted: u64, reserved: &[u64], budget: u64) -> anyhow::Result<Option<Explanation>> {
    let gib = |bytes: u64| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30));
    let (taken, count) = (reserved.iter().sum::<u64>(), reserved.len());
    ensure!(
        wanted <= budget,
        "the cluster's memory limit is {}, and the Docker host has only {} for clusters. Lower the profile's \
         parameter memory, or raise the workers' BERTH_DOCKER_MEMORY",
        gib(wanted),
        gib(budget)
    );
    Ok((taken + wanted > budget).then(|| {
        let cause = format!(
            "waiting for memory on the Docker host: the cluster needs {}, and others ({count}) hold {} of {}",
            gib(wanted),
            gib(taken),
            gib(budget)
        );
        Explanation::new(
            cause,
            "Release one, lower the profile's parameter memory, or raise the workers' BERTH_DOCKER_MEMORY",
        )
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_waits_only_for_room_that_can_come() {
        const GIB: u64 = 1 << 30;
        assert_eq!(check_budget(3 * GIB, &[3 * GIB, 2 * GIB], 8 * GIB).unwrap(), None);
        let cause = check_budget(3 * GIB, &[3 * GIB, 3 * GIB], 8 * GIB).unwrap().unwrap().to_string();
        assert!(cause.contains("needs 3.0 GiB, and others (2) hold 6.0 GiB of 8.0 GiB"), "{cause}");
        assert!(check_budget(9 * GIB, &[], 8 * GIB).is_err());
    }
}
