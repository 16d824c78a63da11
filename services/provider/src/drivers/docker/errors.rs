//! Adds the remedy to Docker's errors. Its API gives most of them one status code, so only their text tells them apart.

use berth_host::container::DISK_FULL;

/// Names the remedy if the cause is a full disk, or that Docker has no addresses left.
pub(super) fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}").to_lowercase();
    if text.contains("no space left on device") && !text.contains(&DISK_FULL.to_lowercase()) {
        error.context(DISK_FULL)
    } else if text.contains("address pool") {
        error.context(
            "Docker has no addresses for another network. Release a cluster, run `docker network prune`, \
             or give Docker more default-address-pools",
        )
    } else {
        error
    }
}

/// Names the remedy if Docker has refused a node one of its capabilities.
pub(super) fn with_capability_remedy(error: bollard::errors::Error, capabilities: &[String]) -> anyhow::Error {
    let text = error.to_string().to_lowercase();
    let is_refusal = ["capabilit", "apply caps", "authorization denied"].iter().any(|words| text.contains(words));
    anyhow::Error::new(error).context(match capabilities {
        [_, ..] if is_refusal => format!(
            "Docker refuses a node's capabilities ({}). Use a Docker that runs as root and grants them, \
             or a profile with fewer capabilities or no nodes",
            capabilities.join(", ")
        ),
        _ => "cannot start the container".into(),
    })
}
