//! The Clusters in a backup, and where each one's data is.

use std::path::Path;

use berth_host::Archive;
use berth_install::StateFolder;
use berth_model::{kinds::*, well_known};
use berth_provider::drivers::{self, saved::HostedCluster};

use crate::stored;

/// Every Cluster in the backup, with either a handle to its data on this host, or the reason why there is none.
pub fn clusters(state: &StateFolder, archive: &Archive) -> Vec<(Cluster, Result<HostedCluster, String>)> {
    let (profiles, configs) = (stored::all::<ClusterProfileSpec>(archive), stored::all::<ProviderConfigSpec>(archive));
    let own_host = archive.file(Path::new("host-id")).map(|id| String::from_utf8_lossy(id).into_owned());
    // Under Compose, a worker that runs on the host keeps its host id in BERTH_DIR, which the backup does not include.
    let own_host = own_host.or_else(|| drivers::host_id(&state.path));
    let locate = |cluster: &Cluster| {
        let profile = profiles.iter().find(|profile| profile.key.name() == cluster.spec.profile && profile.is_ours());
        let config = profile
            .and_then(|profile| configs.iter().find(|config| Some(&config.key) == profile.config_key().as_ref()));
        let driver = drivers::name(&config.ok_or("none of Berth's drivers runs it")?.spec);
        let identity = cluster.meta.annotation(well_known::IDENTITY).and_then(|identity| identity.parse().ok());
        let identity = identity.filter(|_| cluster.has_been_ready()).ok_or("it has not been ready yet")?;
        let hosted = HostedCluster::new(&state.path, driver, identity)
            .ok_or_else(|| format!("its driver is {driver}, so it needs a backup of its own"))?;
        match cluster.meta.annotation(well_known::HOST) {
            Some(host) if Some(host) != own_host.as_deref() => Err(format!("its data is on another host, {host}")),
            _ if !cluster.may_hold_data() => Err("it waits unused in a warm pool".to_owned()),
            _ => Ok(hosted),
        }
    };
    let with_data = |cluster: Cluster| {
        let data = locate(&cluster);
        (cluster, data)
    };
    stored::all(archive).into_iter().map(with_data).collect()
}
