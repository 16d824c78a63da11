//! The nodes' credentials: the control plane issues them into a volume that every node reads.

use std::{path::PathBuf, time::Duration};

use berth_host::{
    ControlPlane, Pair,
    container::{API_PORT, CREDENTIALS, NodeConfig},
    files,
};
use berth_kube::{Api, Login, node_agent::node_name};

/// The file with the token for loading images. It is written last, so once it exists, the other credentials do too.
const TOKEN: &str = "token";
const POLL: Duration = Duration::from_millis(50);

/// The path of a file in the shared credentials volume.
pub(crate) fn file(name: &str) -> PathBuf {
    PathBuf::from(CREDENTIALS).join(name)
}

/// Writes the certificates and kubeconfigs that are missing, and returns the token for loading images.
pub(crate) fn issue(servers: &ControlPlane, config: &NodeConfig) -> anyhow::Result<String> {
    let authority = servers.authority()?;
    let kubeconfig = |name: &str, user: &str, group| {
        files::read_or_create(&file(&format!("{name}.kubeconfig")), || {
            // Use the container's name, which Docker's DNS resolves. Its IP address may change when it restarts.
            let server = format!("https://{}:{API_PORT}", config.control_plane);
            let Pair { certificate, key } = authority.long_lived_client(user, group)?;
            let (ca, certificate) = (Some(authority.certificate.clone()), Some((certificate, key)));
            Ok(Login { server, ca, certificate, ..Login::default() }.to_yaml("cluster", name))
        })
    };
    for node in (1..=config.count).map(node_name) {
        kubeconfig(&node, &format!("system:node:{node}"), Some("system:nodes"))?;
        authority.server(std::slice::from_ref(&node))?.keep(&file(&node))?;
    }
    kubeconfig("kube-proxy", "system:kube-proxy", None)?;
    kubeconfig("dns", "berth:dns", None)?;
    kubeconfig("agent", "berth:node-agent", None)?;
    files::write(&file("ca.crt"), authority.certificate)?;
    files::read_or_create(&file(TOKEN), || Ok(berth_host::random_secret()))
}

/// Waits until the API server answers, ready or not. Returns the agent's client, and the token for loading images.
pub(crate) async fn await_api_server() -> anyhow::Result<(Api, String)> {
    while !file(TOKEN).exists() {
        tokio::time::sleep(POLL).await;
    }
    let api = Api::trusting(Some(&file("agent.kubeconfig"))).await?;
    while api.probe().await.is_err_and(|error| error.code().is_none()) {
        tokio::time::sleep(POLL).await;
    }
    Ok((api, std::fs::read_to_string(file(TOKEN))?))
}

/// Waits until the nodes' RBAC bindings exist. A program that started before then would get Forbidden, and its back-off
/// would take longer than this wait.
pub(crate) async fn await_bindings(api: &Api) {
    while api.list_as::<k8s_openapi::api::core::v1::Node>("").await.is_err() {
        tokio::time::sleep(POLL).await;
    }
}
