//! Writes a backup that includes the clusters' data.

use std::{
    io::{BufWriter, Write},
    path::Path,
    pin::pin,
};

use anyhow::{Context as _, anyhow, bail, ensure};
use berth_host::{Archive, files};
use berth_install::StateFolder;
use berth_model::DnsLabel;
use berth_provider::drivers::saved::Saved;

use super::{
    file::{Index, SavedCluster, Writer},
    inventory,
};
use crate::unmanaged;

/// What was written.
pub struct Summary {
    /// The backup's size in bytes.
    pub size: u64,
    /// How many clusters it holds.
    pub clusters: usize,
    /// The Clusters that it should hold, and whose data could not all be read.
    pub failed: Vec<String>,
}

/// Like [`save`], into a file that only its owner can read. An existing file is replaced only once the new one is
/// complete.
pub async fn save_as(state: &StateFolder, planes: &[u8], path: &Path) -> anyhow::Result<Summary> {
    let about = || format!("cannot write {}", path.display());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    files::private_dir(folder)?;
    let staged = tempfile::NamedTempFile::new_in(folder).with_context(about)?;
    let summary = save(state, planes, staged.as_file()).await?;
    staged.as_file().sync_all().with_context(about)?;
    staged.persist(path).with_context(about)?;
    Ok(summary)
}

/// Writes `planes`, which is a backup without clusters, and after it the data of its Clusters. Whatever is left out is
/// named on the terminal, and in the backup.
pub async fn save(state: &StateFolder, planes: &[u8], output: impl Write) -> anyhow::Result<Summary> {
    let archive = Archive::from_bytes(planes)?;
    ensure!(
        archive.planes.iter().any(|plane| plane.name == *DnsLabel::platform()),
        "--clusters needs a platform plane that Berth runs, since a cluster is restored with its Cluster"
    );
    let (about, mut stop) = ("cannot write the backup", pin!(berth_runtime::stop_signal()?));
    let mut writer = Writer::new(BufWriter::new(output), planes).context(about)?;
    let (mut index, mut failed) = (Index::default(), Vec::new());
    let mut leave_out = |what: String| {
        berth_terminal::waiting(format!("not in the backup: {what}"));
        index.left_out.push(what);
    };
    for (cluster, hosted) in inventory::clusters(state, &archive) {
        let key = &cluster.key;
        let Ok(hosted) = hosted.map_err(|reason| leave_out(format!("the data of {key}: {reason}"))) else { continue };
        berth_terminal::acting(format!("saving the data of {key}"));
        let saved = tokio::select! {
            biased;
            _ = &mut stop => None,
            saved = hosted.save() => Some(saved),
        };
        let resumed = hosted.resume().await.map_err(|error| anyhow!("it may still be paused: {error:#}"));
        let Some(saved) = saved else { bail!("interrupted") };
        match saved.and_then(|saved| resumed.map(|()| saved)) {
            Ok(Saved { data, parts, omitted }) => {
                failed.extend((!omitted.is_empty()).then(|| key.to_string()));
                omitted.into_iter().for_each(|what| leave_out(format!("of {key}, {what}")));
                index.clusters.push(SavedCluster { uid: cluster.meta.uid.clone(), data, parts: parts.len() });
                parts.into_iter().try_for_each(|part| writer.add_part(part)).context(about)?;
            }
            Err(error) => {
                leave_out(format!("the data of {key}: {error:#}"));
                failed.push(key.to_string());
            }
        }
    }
    for stray in unmanaged::not_in(state, &archive).await {
        leave_out(format!("the unmanaged cluster {}: adopt it first", stray.identity));
    }
    Ok(Summary { size: writer.finish(&index).context(about)?, clusters: index.clusters.len(), failed })
}
