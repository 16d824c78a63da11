//! Builds the pause image, whose container holds each pod's Linux namespaces, so that a node need not pull it.

use anyhow::Context as _;
use berth_model::json::to_text;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::{
    images::{ARCHITECTURE, import_command},
    shell,
};

/// Must match `sandbox_image` in containerd.toml.
const NAME: &str = "berth.local/pause:1";
const CONFIG_FILE: &str = "config.json";
const LAYER_FILE: &str = "layer.tar";

/// An OCI image configuration.
#[derive(Serialize)]
struct ImageConfig {
    os: &'static str,
    architecture: &'static str,
    config: Process,
    rootfs: RootFs,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    entrypoint: [&'static str; 2],
    user: &'static str,
}

#[derive(Serialize)]
struct RootFs {
    r#type: &'static str,
    diff_ids: [String; 1],
}

/// An entry in the `manifest.json` of an archive from `docker save`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct ManifestEntry {
    config: &'static str,
    repo_tags: [&'static str; 1],
    layers: [&'static str; 1],
}

/// Builds the image, and imports it into containerd.
pub(crate) async fn import() -> anyhow::Result<()> {
    let layer = archive(&[("pause", &std::fs::read("/usr/bin/catatonit").context("cannot read catatonit")?)])?;
    // The image's id is the digest of this exact text.
    let config = to_text(ImageConfig {
        os: "linux",
        architecture: ARCHITECTURE,
        config: Process { entrypoint: ["/pause", "-P"], user: "65535:65535" },
        rootfs: RootFs { r#type: "layers", diff_ids: [format!("sha256:{:x}", Sha256::digest(&layer))] },
    });
    let manifest =
        serde_json::to_vec(&[ManifestEntry { config: CONFIG_FILE, repo_tags: [NAME], layers: [LAYER_FILE] }])?;
    let image = archive(&[(LAYER_FILE, &layer), (CONFIG_FILE, config.as_bytes()), ("manifest.json", &manifest)])?;
    shell::run(&mut import_command(), &image).await.map(drop)
}

fn archive(files: &[(&str, &[u8])]) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, contents) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, name, *contents)?;
    }
    archive.into_inner()
}
