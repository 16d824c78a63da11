//! The data of the clusters that Berth runs itself, for `berth backup --clusters` and `berth restore`.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use berth_model::{DnsLabel, Explanation, kinds::Cluster};
use serde::{Deserialize, Serialize};

use super::{
    docker::{self, saved::SavedVolumes},
    local_data::{self, SavedFolder},
};
use crate::options::Options;

/// A cluster of the `local` or the `docker` driver, whether or not its data exists.
#[derive(Clone)]
pub struct HostedCluster {
    state: PathBuf,
    identity: DnsLabel,
    is_local: bool,
}

/// A description of a cluster's saved data. The data itself is in *parts*, which are too large for memory.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SavedData {
    /// There is one part, which holds etcd's data.
    Local(SavedFolder),
    /// Its parts are tar archives.
    Docker(SavedVolumes),
}

/// The result of [`HostedCluster::save`].
pub struct Saved {
    /// What the parts are.
    pub data: SavedData,
    /// The parts, as temporary files in the state folder.
    pub parts: Vec<File>,
    /// What had to be left out of the parts, and why.
    pub omitted: Vec<String>,
}

/// The status message for a cluster whose data is being restored, and which a worker must therefore not start.
pub(super) fn being_restored() -> Explanation {
    Explanation::new("`berth restore` is putting its data back", "If that has ended, run it again")
}

impl HostedCluster {
    /// The cluster with this identity; `None` if `driver` is neither `local` nor `docker`.
    pub fn new(state: &Path, driver: &str, identity: DnsLabel) -> Option<Self> {
        ["local", "docker"].contains(&driver).then(|| Self {
            state: state.into(),
            identity,
            is_local: driver == "local",
        })
    }

    fn folder(&self) -> PathBuf {
        Options::clusters_folder(&self.state).join(&*self.identity)
    }

    /// Describes the data that is missing.
    pub async fn missing_data(&self, cluster: &Cluster) -> anyhow::Result<Option<String>> {
        match self.is_local {
            true => Ok(local_data::missing(&self.folder())),
            false => docker::volumes::missing(&self.identity, cluster).await,
        }
    }

    /// Makes a consistent copy of its data. Call [`Self::resume`] afterwards, even if this fails or is cancelled.
    pub async fn save(&self) -> anyhow::Result<Saved> {
        let mut omitted = Vec::new();
        let (data, parts) = if self.is_local {
            let store = tempfile::tempfile_in(&self.state)?;
            (SavedData::Local(local_data::save(&self.folder(), &store).await?), vec![store])
        } else {
            let (volumes, archives) = docker::saved::save(&self.identity, &self.state, &mut omitted).await?;
            (SavedData::Docker(volumes), archives)
        };
        Ok(Saved { data, parts, omitted })
    }

    /// Undoes the effects of [`Self::save`], such as paused containers. It also undoes a restore that was interrupted
    /// before it replaced any data.
    pub async fn resume(&self) -> anyhow::Result<()> {
        if self.is_local { Ok(()) } else { docker::saved::resume(&self.identity).await }
    }

    /// Whether the cluster still uses the store that was backed up. That is not so if the data is
    /// gone, or the cluster was made again without it.
    pub async fn is_intact(&self, data: &SavedData) -> anyhow::Result<bool> {
        match data {
            SavedData::Local(saved) => Ok(saved.is_intact(&self.folder())),
            SavedData::Docker(saved) => saved.is_intact(&self.identity).await,
        }
    }

    /// Does the part of a restore that destroys no existing data. [`Staged::commit`] does the rest.
    pub async fn stage<Part: Read + Send + 'static>(
        &self,
        data: SavedData,
        mut parts: Vec<Part>,
    ) -> anyhow::Result<Staged<Part>> {
        let mut staged = Staged { cluster: self.clone(), pending: None };
        let result = match data {
            SavedData::Local(saved) => {
                saved.stage(&self.folder(), parts.pop().context("the backup lacks its store")?).await
            }
            // Docker cannot rename a volume, so the data cannot be staged under another name. Existing volumes are
            // replaced only in `commit`.
            SavedData::Docker(saved) if docker::saved::begin_restore(&self.identity).await? => {
                staged.pending = Some((saved, parts));
                Ok(())
            }
            SavedData::Docker(saved) => saved.fill(&self.identity, parts).await,
        };
        match result {
            Ok(()) => Ok(staged),
            Err(error) => {
                let _ = staged.abandon().await;
                Err(error)
            }
        }
    }
}

/// A cluster whose data is ready to be put in place. No worker starts it before that.
pub struct Staged<Part> {
    cluster: HostedCluster,
    /// The volumes that have yet to replace existing ones.
    pending: Option<(SavedVolumes, Vec<Part>)>,
}

impl<Part: Read + Send + 'static> Staged<Part> {
    /// Replaces whatever the cluster has with the saved data.
    pub async fn commit(self) -> anyhow::Result<()> {
        let Self { cluster, pending } = self;
        if cluster.is_local {
            return local_data::commit(&cluster.folder()).await;
        }
        if let Some((saved, parts)) = pending {
            saved.fill(&cluster.identity, parts).await?;
        }
        docker::saved::end_restore(&cluster.identity).await
    }

    /// Cancels the restore: discards the staged data, and leaves the cluster as it was before.
    pub async fn abandon(self) -> anyhow::Result<()> {
        match (self.cluster.is_local, self.pending) {
            (true, _) => local_data::destroy(&local_data::staging(&self.cluster.folder())).await.map(drop),
            (false, Some(_)) => docker::saved::end_restore(&self.cluster.identity).await,
            (false, None) => docker::engine::destroy(&self.cluster.identity).await.map(drop),
        }
    }
}
