//! Tells a container when its cluster sleeps. The first one is also the wake proxy.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::ensure;
use berth_host::{
    container::{API_PORT, CREDENTIALS, FOLDER, NodeConfig, PROXY_KEY, PROXY_PORT},
    files,
    wake_proxy::{State, WakeProxy},
};
use rustix::process::{Pid, Signal, getppid, kill_process_group};
use tokio::net::TcpListener;

use crate::network::Network;

pub(crate) enum Sleep {
    Never,
    Proxy(Arc<WakeProxy>),
    /// A further node, which reads the proxy's state from the volume that all nodes share.
    Follower,
}

impl Sleep {
    pub async fn start(node: Option<(&NodeConfig, &Network)>) -> anyhow::Result<Self> {
        if node.is_some_and(|(config, _)| config.number > 1) {
            return Ok(Self::Follower);
        }
        let key = files::read_or_create(&Path::new(FOLDER).join(PROXY_KEY), || Ok(berth_host::random_secret()))?;
        let proxy = WakeProxy::new(Path::new(if node.is_some() { CREDENTIALS } else { FOLDER }), key);
        let published = node
            .into_iter()
            .flat_map(|(config, network)| config.ports.iter().map(|port| SocketAddr::from((network.address, *port))));
        for (port, backend) in (PROXY_PORT..).zip([(Ipv4Addr::LOCALHOST, API_PORT).into()].into_iter().chain(published))
        {
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?;
            tokio::spawn(proxy.clone().serve(listener, port == PROXY_PORT, move || Ok(backend)));
        }
        Ok(Self::Proxy(proxy))
    }

    /// Resolves once the cluster sleeps or, for `false`, once it does not.
    pub async fn until(&self, is_asleep: bool) {
        match self {
            Self::Never if is_asleep => std::future::pending().await,
            Self::Never => {}
            Self::Proxy(proxy) => proxy.until(|state| (state == State::Asleep) == is_asleep).await,
            Self::Follower => {
                while (State::stored_in(Path::new(CREDENTIALS)) == State::Asleep) != is_asleep {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            }
        }
    }
}

/// Kills every other process of a node's container but its init. Pods would outlive containerd and the kubelet.
pub(crate) fn kill_pods() -> anyhow::Result<()> {
    ensure!(getppid() == Some(Pid::INIT), "a node must be the main process of its container");
    // The process group 1 stands for all processes. It is an error only that there are none.
    let _ = kill_process_group(Pid::INIT, Signal::KILL);
    Ok(())
}
