//! Lists the real clusters that the drivers have made, without asking a plane. This finds clusters whose Cluster object
//! is missing, as after the plane was restored from an older backup.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use anyhow::Context as _;
use berth_host::{ControlPlane, files};
use berth_model::{Time, kinds::Cluster};

use super::docker::engine as docker;
use crate::options::Options;

/// The file, in a local cluster's folder, that holds its [`origin`].
pub(super) const ORIGIN_FILE: &str = "origin.json";
/// Label on a container: the `host-id` of the state folder whose worker made it.
pub(super) const INSTALLATION: &str = "dev.berth.installation";
const OBJECT: &str = "dev.berth.object";
const PROFILE: &str = "dev.berth.profile";
const FOOTPRINT: &str = "dev.berth.footprint";

/// The name and profile of a Cluster. They are stored with the real cluster, so that it can be adopted if the plane
/// loses the Cluster.
pub(super) fn origin(cluster: &Cluster) -> HashMap<String, String> {
    let object = format!("{}/{}", cluster.key.namespace(), cluster.key.name());
    HashMap::from([(OBJECT.into(), object), (PROFILE.into(), cluster.spec.profile.clone())])
}

/// The folder, in the state folder, with one file for each cluster of a driver that cannot list its own.
const RECORDS: &str = "made";

/// Writes the record of a cluster whose driver cannot list its clusters, together with the driver's footprint. If
/// `cluster` is `None`, the cluster is gone and its record is deleted. A worker with a read-only folder keeps no
/// records.
pub(crate) fn record(folder: &Path, identity: &str, cluster: Option<(&Cluster, Option<String>)>) {
    let file = folder.join(RECORDS).join(identity);
    let write = |(cluster, footprint): (&Cluster, Option<String>)| {
        let footprint = footprint.map(|footprint| (FOOTPRINT.to_owned(), footprint));
        files::write_json(&file, &origin(cluster).into_iter().chain(footprint).collect::<BTreeMap<_, _>>())?;
        // Make the file world-readable. Under Compose the worker runs as root, and the state folder's owner must be
        // able to read the file. It holds no secret.
        Ok(std::fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o644))?)
    };
    let result = cluster.map_or_else(|| files::remove(&file), write);
    let is_read_only = |error: &anyhow::Error| {
        error.root_cause().downcast_ref().map(std::io::Error::kind) == Some(std::io::ErrorKind::ReadOnlyFilesystem)
    };
    if let Some(error) = result.err().filter(|error| !is_read_only(error)) {
        tracing::warn!("cannot record {identity}, so it will not be found if the plane loses its Cluster: {error:#}");
    }
}

/// The footprint in a cluster's record: what its driver has created, and has to remove.
pub fn recorded_footprint(folder: &Path, identity: &str) -> Option<String> {
    files::read_json::<HashMap<String, String>>(&folder.join(RECORDS).join(identity)).ok()??.remove(FOOTPRINT)
}

/// The host id that the workers of a state folder share; `None` until one of them has run.
pub fn host_id(folder: &Path) -> Option<String> {
    std::fs::read_to_string(folder.join("host-id")).ok()
}

/// A real cluster.
#[derive(Clone, Debug)]
pub struct Found {
    /// The real cluster's name, which its Cluster has in the identity annotation.
    pub identity: String,
    /// `local`, `docker` or, for one that is known only from a worker's record, `other`.
    pub driver: &'static str,
    /// A description of its folder or container, for messages.
    pub place: String,
    /// The Cluster that it was created for, as `NAMESPACE/NAME`, if that was recorded with it.
    pub object: Option<String>,
    /// That Cluster's profile, if it was recorded too.
    pub profile: Option<String>,
    /// When it was made.
    pub created: Option<Time>,
    /// Whether its servers run.
    pub is_running: bool,
}

impl Found {
    /// The local clusters in a state folder.
    pub fn local(folder: &Path) -> Vec<Self> {
        let read = |folder: &Path| {
            let mut origin: HashMap<String, String> =
                files::read_json(&folder.join(ORIGIN_FILE)).ok().flatten().unwrap_or_default();
            Some(Self {
                identity: folder.file_name()?.to_str()?.into(),
                driver: "local",
                place: format!("the folder {}", folder.display()),
                object: origin.remove(OBJECT),
                profile: origin.remove(PROFILE),
                created: folder.metadata().and_then(|meta| meta.created()).ok().map(Time::from),
                is_running: ControlPlane::self_contained(folder).is_running(),
            })
        };
        let folders = files::entries(&Options::clusters_folder(folder));
        folders.iter().filter(|folder| folder.is_dir()).filter_map(|folder| read(folder)).collect()
    }

    /// The clusters that the state folder's workers have made through other drivers, and not removed.
    pub fn recorded(folder: &Path) -> Vec<Self> {
        let read = |file: &Path| {
            let mut origin: HashMap<String, String> = files::read_json(file).ok()??;
            let profile = origin.remove(PROFILE)?;
            Some(Self {
                identity: file.file_name()?.to_str()?.into(),
                driver: "other",
                place: format!("the driver of the profile {profile}"),
                object: origin.remove(OBJECT),
                profile: Some(profile),
                created: file.metadata().and_then(|meta| meta.modified()).ok().map(Time::from),
                is_running: true,
            })
        };
        files::entries(&folder.join(RECORDS)).iter().filter_map(|file| read(file)).collect()
    }

    /// The clusters in Docker that a state folder's workers made or, under Compose, those of the project's network.
    pub async fn containers(folder: &Path, network: Option<&str>) -> anyhow::Result<Vec<Self>> {
        let (engine, host) = (docker::connect().await?, host_id(folder));
        let read = |mut labels: HashMap<String, String>, object_type: &str| {
            let is_own = match network {
                Some(network) => labels.get(docker::WORKERS_NETWORK_LABEL)? == network,
                None => labels.get(INSTALLATION)? == host.as_ref()?,
            };
            let identity = labels.remove(docker::CLUSTER_LABEL).filter(|_| is_own)?;
            Some(Self {
                driver: "docker",
                place: format!("the {object_type} {}", docker::name_of(&identity)),
                object: labels.remove(OBJECT),
                profile: labels.remove(PROFILE),
                created: None,
                is_running: false,
                identity,
            })
        };
        // List the volumes too. A cluster whose containers were removed, or never started, still has its data in them.
        let volumes = docker::volumes(&engine, docker::CLUSTER_LABEL).await?;
        let volumes = volumes.into_iter().filter_map(|volume| read(volume.labels, "volume"));
        let containers =
            docker::containers(&engine, docker::CLUSTER_LABEL).await?.into_iter().filter_map(|container| {
                let mut labels = container.labels?;
                // Containers from earlier releases lack this label. Their only network is the workers', so use that.
                labels.entry(docker::WORKERS_NETWORK_LABEL.into()).or_insert(container.host_config?.network_mode?);
                Some(Self {
                    created: container.created.and_then(Time::from_timestamp_secs),
                    is_running: container.state.is_some_and(|state| state.to_string() == "running"),
                    ..read(labels, "container")?
                })
            });
        let clusters: BTreeMap<String, Self> =
            volumes.chain(containers).map(|found| (found.identity.clone(), found)).collect();
        Ok(clusters.into_values().collect())
    }

    /// Removes the real cluster, including its data.
    pub async fn destroy(&self, folder: &Path) -> anyhow::Result<()> {
        match self.driver {
            "local" => {
                ControlPlane::self_contained(&Options::clusters_folder(folder).join(&self.identity)).destroy().await
            }
            "docker" => docker::destroy(&self.identity).await.map(drop),
            _ => Err(anyhow::anyhow!("only a worker can run that. Adopt the cluster, and delete its Cluster")),
        }
        .with_context(|| format!("cannot remove {} from {}", self.identity, self.place))
    }
}
