//! The wake proxy of a `local` cluster, which runs as a separate process next to its servers. In a container, the main
//! process acts as the proxy.

use std::{convert::Infallible, net::SocketAddr};

use tokio::{net::TcpListener, process::Command};

use crate::{
    ControlPlane, check_free, files,
    wake_proxy::{self, Remote, WakeProxy},
};

impl ControlPlane {
    /// The file with the key of its wake proxy. A control plane has a wake proxy if and only if this file exists.
    pub const WAKE_PROXY_KEY: &str = "wake-proxy.key";

    /// Enables the wake proxy. Call it only before the control plane's first start.
    pub fn add_wake_proxy(&self) -> anyhow::Result<()> {
        self.wake_proxy_key().map(drop)
    }

    /// Whether this control plane has a wake proxy, and so can sleep.
    pub fn has_wake_proxy(&self) -> bool {
        self.folder.join(Self::WAKE_PROXY_KEY).exists()
    }

    fn wake_proxy_key(&self) -> anyhow::Result<String> {
        files::read_or_create(&self.folder.join(Self::WAKE_PROXY_KEY), || Ok(crate::random_secret()))
    }

    /// Starts the proxy unless it runs, and waits until it answers.
    pub async fn start_wake_proxy(&self) -> anyhow::Result<Remote> {
        let record = self.require_record()?;
        let remote = Remote { address: record.listen.local(record.port), key: self.wake_proxy_key()? };
        if self.wake_proxy.pid().is_none() {
            self.wake_proxy.await_exit().await;
            check_free(record.listen.address, record.port)?;
            // Use `/proc/self/exe` and not this program's path, because the link still works after an upgrade has
            // replaced the file.
            self.wake_proxy
                .start(Command::new("/proc/self/exe").arg0("berth").arg("wake-proxy").current_dir(&self.folder))
                .await?;
            self.wait(&[&self.wake_proxy], "the wake proxy", || async {
                remote.send(wake_proxy::Command::Report).await.map(drop)
            })
            .await?;
        }
        Ok(remote)
    }

    /// Runs the wake proxy in this process. This is what `berth wake-proxy` calls.
    pub async fn serve_wake_proxy(self) -> anyhow::Result<Infallible> {
        let (record, proxy) = (self.require_record()?, WakeProxy::new(&self.folder, self.wake_proxy_key()?));
        let listener = TcpListener::bind((record.listen.address, record.port)).await?;
        let backend = move || {
            self.require_record()
                .map(|record| record.bind_address())
                .map(|(listen, port)| SocketAddr::new(listen.address, port))
        };
        Ok(proxy.serve(listener, true, backend).await)
    }
}
