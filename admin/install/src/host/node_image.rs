//! Builds the image for `berth up --nodes`. It copies in the running program, so it needs no checkout and no compiler.

use std::{
    collections::BTreeSet,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context as _, ensure};
use berth_model::names;
use tokio::process::Command;

use super::tools;
use crate::state::NodeSettings;

const DOCKERFILE: &str = include_str!("../../../../deploy/Dockerfile");
/// A line in the Dockerfile. The stages above it install everything except Berth, and are the ones used here.
const FROM_SOURCE: &str = "# Berth from source.";

/// Finds Docker, builds the image if it is missing, and returns what the workers need to know.
pub async fn prepare() -> anyhow::Result<NodeSettings> {
    let image = name()?;
    build_if_missing(&image).await?;
    Ok(NodeSettings { image, docker_host: docker_host().await? })
}

/// `BERTH_DOCKER_IMAGE`, or a name that changes with the program, so that an upgrade builds a new image.
fn name() -> anyhow::Result<String> {
    if let Some(given) = std::env::var("BERTH_DOCKER_IMAGE").ok().filter(|given| !given.is_empty()) {
        return Ok(given);
    }
    let program = std::env::current_exe()?.metadata()?;
    let build = names::hash(&[&program.len().to_string(), &program.mtime().to_string()]);
    Ok(format!("berth:{}-{build}", env!("CARGO_PKG_VERSION")))
}

async fn docker(arguments: &[&str]) -> anyhow::Result<std::process::Output> {
    let output = Command::new("docker").args(arguments).stdin(Stdio::null()).output().await;
    output.context("nodes need Docker, and the command docker cannot be run. Install it, or use simulated nodes")
}

/// The address of the engine in the user's Docker context. Under Docker Desktop or Colima, that is not the usual
/// socket.
async fn docker_host() -> anyhow::Result<String> {
    let output = docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Builds the image unless Docker has it.
async fn build_if_missing(image: &str) -> anyhow::Result<()> {
    let listed = docker(&["image", "ls", "--quiet", "--", image]).await?;
    ensure!(listed.status.success(), "nodes need Docker: {}", String::from_utf8_lossy(&listed.stderr).trim());
    if !listed.stdout.is_empty() {
        return Ok(());
    }
    berth_terminal::acting(format!(
        "building the image {image}. The first time, that downloads Kubernetes and containerd"
    ));
    let context = tempfile::tempdir()?;
    write_context(context.path())?;
    let mut build = Command::new("docker");
    build.args(["build", "--tag", image]).arg(context.path()).stdin(Stdio::null()).stdout(std::io::stderr());
    ensure!(build.status().await?.success(), "cannot build the image {image}; Docker's output above says why");
    Ok(())
}

/// Writes the build context. It includes this host's dynamic loader and shared libraries, because the program may need
/// a newer C library than the image has.
fn write_context(context: &Path) -> anyhow::Result<()> {
    let program = context.join("program");
    berth_host::files::write(&context.join("deploy/install-tools.sh"), tools::SCRIPT)?;
    std::fs::create_dir(&program)?;
    std::fs::copy("/proc/self/exe", program.join("berth"))?;
    let mut entrypoint = vec!["/opt/berth/berth".to_owned()];
    for library in libraries()? {
        let name = library.file_name().unwrap_or_default().to_string_lossy();
        std::fs::copy(&library, program.join(&*name)).with_context(|| format!("cannot read {}", library.display()))?;
        if name.starts_with("ld-") && entrypoint.len() == 1 {
            entrypoint.splice(..0, [format!("/opt/berth/{name}"), "--library-path".into(), "/opt/berth".into()]);
        }
    }
    let (base, _) = DOCKERFILE.split_once(FROM_SOURCE).context("the Dockerfile has no stages without Berth")?;
    let dockerfile = format!(
        "{base}FROM debian:trixie-slim AS program\nCOPY program /opt/berth\nRUN chmod -R a+rx /opt/berth\n\n\
         FROM base\nCOPY --from=program /opt/berth /opt/berth\nENTRYPOINT {}\n",
        serde_json::to_string(&entrypoint)?
    );
    Ok(std::fs::write(context.join("Dockerfile"), dockerfile)?)
}

/// The program's shared libraries, under the names by which its loader looks for them.
fn libraries() -> anyhow::Result<BTreeSet<PathBuf>> {
    let listed = std::process::Command::new("ldd").arg(std::env::current_exe()?).output().context("cannot run ldd")?;
    Ok(String::from_utf8_lossy(&listed.stdout)
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
        .map(PathBuf::from)
        .collect())
}
