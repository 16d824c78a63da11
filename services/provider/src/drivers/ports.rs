//! Shares the ports of `--cluster-ports` among the `local` and `docker` clusters of one host.
//!
//! A cluster keeps its port while it is stopped, because its kubeconfigs hold it. So a port is free only if no cluster
//! has it, and nothing else listens on it.

use std::{collections::BTreeSet, fs::File, path::Path};

use anyhow::Context as _;
use berth_host::{ControlPlane, PortRange, check_free, files};

use crate::options::Options;

/// The file in a `local` cluster's folder that holds its port until its API server has started.
const CLAIM: &str = "port";

/// The ports of the `local` clusters in a folder, except the one in its subfolder `own`.
pub(super) fn of_local_clusters(clusters: &Path, own: Option<&Path>) -> BTreeSet<u16> {
    let folders = files::entries(clusters);
    let ports = folders.iter().filter(|folder| Some(folder.as_path()) != own).flat_map(|folder| {
        let started = ControlPlane::self_contained(folder).address().ok().flatten().map(|(_, port)| port);
        [started, files::read_json(&folder.join(CLAIM)).ok().flatten()]
    });
    ports.flatten().collect()
}

/// The ports of the range that are not in `taken`, and on which nothing listens. A worker in a container skips the
/// second check, because it cannot see what listens on the Docker host.
pub(super) fn free_in(range: PortRange, taken: &BTreeSet<u16>, options: &Options) -> impl Iterator<Item = u16> {
    let is_unused =
        move |port: u16| options.docker_network.is_some() || check_free(options.listen.address, port).is_ok();
    range.ports().filter(move |port| !taken.contains(port) && is_unused(*port))
}

/// The error message for when [`free_in`] finds no port.
pub(super) fn exhausted(range: PortRange) -> String {
    format!("every port of --cluster-ports {range} is taken. Release a cluster, or give Berth a wider range")
}

/// Claims a port for the `local` cluster in a folder. It locks the clusters' folder, so that two workers cannot claim
/// the same port.
pub(super) fn claim(range: PortRange, mut taken: BTreeSet<u16>, options: &Options, own: &Path) -> anyhow::Result<u16> {
    let clusters = Options::clusters_folder(&options.folder);
    let lock = File::open(&clusters)?;
    lock.lock()?;
    taken.extend(of_local_clusters(&clusters, Some(own)));
    let port = free_in(range, &taken, options).next().with_context(|| exhausted(range))?;
    files::write_json(&own.join(CLAIM), &port)?;
    Ok(port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_one_clusters_until_that_is_deleted() {
        let state = tempfile::tempdir().unwrap();
        // With a Docker network no port is bound, so the test depends on nothing else on this host.
        let options = Options { folder: state.path().into(), docker_network: Some("any".into()), ..Options::default() };
        let folder = |name| Options::clusters_folder(state.path()).join(name);
        let claim = |name| {
            files::private_dir(&folder(name)).unwrap();
            claim("7000-7002".parse().unwrap(), [7001].into(), &options, &folder(name))
                .map_err(|error| error.to_string())
        };
        assert_eq!(["a", "b", "a"].map(claim), [Ok(7000), Ok(7002), Ok(7000)]);
        assert!(claim("c").unwrap_err().contains("every port of --cluster-ports 7000-7002 is taken"));
        files::remove(&folder("a")).unwrap();
        assert_eq!(claim("c"), Ok(7000));
    }
}
