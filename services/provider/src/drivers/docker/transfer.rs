//! Copies files out of a cluster's volumes and into them.
//!
//! Docker can copy a volume's files only through a container, so this creates a helper container. It is never started
//! and its image is empty, so copying works whether or not the cluster's own containers and image exist.

use std::{
    collections::HashMap,
    io::{Read, Write},
    pin::pin,
    time::Duration,
};

use bollard::{Docker, body_full, body_try_stream, models::*, query_parameters::*};
use futures::{TryStreamExt, stream};

use super::engine::{self, CLUSTER_LABEL, unless_missing};

/// Docker answers an upload only when it has unpacked all of it.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const CHUNK: u64 = 1 << 20;

/// The helper container. Each volume is mounted at `/<the volume's name>`.
pub(super) struct Transfer {
    docker: Docker,
    /// The name of both the container and its image.
    name: String,
}

impl Transfer {
    pub fn of(docker: &Docker, identity: &str) -> Self {
        Self { docker: docker.clone(), name: format!("{}-transfer", engine::name_of(identity)) }
    }

    /// Creates the container. The volumes must exist.
    pub async fn open(&self, identity: &str, volumes: impl Iterator<Item = &String>) -> anyhow::Result<()> {
        self.close().await?;
        let source =
            CreateImageOptions { from_src: Some("-".into()), repo: Some(self.name.clone()), ..Default::default() };
        let nothing = body_full(tar::Builder::new(Vec::new()).into_inner()?.into());
        self.docker.create_image(Some(source), Some(nothing), None).try_collect::<Vec<_>>().await?;
        let mount = |volume: &String| Mount {
            typ: Some(MountType::VOLUME),
            source: Some(volume.clone()),
            target: Some(format!("/{volume}")),
            ..Default::default()
        };
        let container = ContainerCreateBody {
            image: Some(self.name.clone()),
            cmd: Some(vec!["never-started".into()]),
            labels: Some(HashMap::from([(CLUSTER_LABEL.into(), identity.into())])),
            host_config: Some(HostConfig {
                mounts: Some(volumes.map(mount).collect()),
                network_mode: Some("none".into()),
                ..Default::default()
            }),
            ..Default::default()
        };
        let options = CreateContainerOptions { name: Some(self.name.clone()), ..Default::default() };
        Ok(self.docker.create_container(Some(options), container).await.map(drop)?)
    }

    /// Removes the container and its image, if they exist.
    pub async fn close(&self) -> anyhow::Result<()> {
        engine::remove_container(&self.docker, &self.name).await?;
        Ok(unless_missing(self.docker.remove_image(&self.name, None::<RemoveImageOptions>, None).await).map(drop)?)
    }

    /// Writes a file or a folder as a tar archive. Returns false if there is nothing at that path.
    pub async fn download(&self, path: &str, mut output: impl Write) -> anyhow::Result<bool> {
        let options = DownloadFromContainerOptions { path: format!("/{path}") };
        let mut chunks = pin!(self.docker.download_from_container(&self.name, Some(options)));
        loop {
            match unless_missing(chunks.try_next().await)? {
                Some(Some(chunk)) => output.write_all(&chunk)?,
                end => return Ok(end.is_some()),
            }
        }
    }

    /// Unpacks a tar archive in a folder that exists. Owners and modes are those in the archive.
    pub async fn upload(&self, folder: &str, mut archive: impl Read + Send + 'static) -> anyhow::Result<()> {
        let chunks = std::iter::from_fn(move || {
            let mut chunk = Vec::new();
            let read = archive.by_ref().take(CHUNK).read_to_end(&mut chunk);
            read.map(|length| (length > 0).then(|| chunk.into())).transpose()
        });
        let options = UploadToContainerOptions { path: format!("/{folder}"), ..Default::default() };
        let docker = self.docker.clone().with_timeout(UPLOAD_TIMEOUT);
        Ok(docker.upload_to_container(&self.name, Some(options), body_try_stream(stream::iter(chunks))).await?)
    }

    /// Makes a folder, and those above it.
    pub async fn make_folder(&self, path: &str) -> anyhow::Result<()> {
        let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
        header.set_entry_type(tar::EntryType::Directory);
        header.set_size(0);
        header.set_mode(0o755);
        archive.append_data(&mut header, path, std::io::empty())?;
        self.upload("", std::io::Cursor::new(archive.into_inner()?)).await
    }
}
