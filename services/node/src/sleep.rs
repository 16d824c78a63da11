//! Tells a container when its cluster goes to sleep or wakes up. The cluster's first container also runs the wake proxy
//! (see [`berth_host::wake_proxy`]), which holds that state.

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
    /// Any node but the first. It polls the proxy's state in the volume that all nodes share.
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

    /// Waits until the cluster is asleep or, if `is_asleep` is false, until it is no longer asleep.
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

/// Kills every process in the node's container except this one and init. Stopping containerd and the kubelet would not
/// be enough, because the pods' processes would keep running.
pub(crate) fn kill_pods() -> anyhow::Result<()> {
    ensure!(getppid() == Some(Pid::INIT), "a node must be the main process of its container");
    // This is `kill(-1, SIGKILL)`, which signals every process except init and the caller. It fails only if there is no
    // such process, so the error is ignored.
    let _ = kill_process_group(Pid::INIT, Signal::KILL);
    Ok(())
}
