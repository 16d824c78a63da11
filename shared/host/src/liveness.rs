//! Probes and restarts a control plane's servers one by one, for a supervisor that must not wait on any of them.

use std::time::Duration;

use anyhow::Context as _;
use berth_kube::{Api, Login, Path};

use crate::{
    ControlPlane, Kubernetes, check_free,
    commands::{self, Flavour},
    etcd::Client,
};

/// The timeout is long, because even a slow answer shows that a server is alive.
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

impl ControlPlane {
    /// The Kubernetes release that this control plane last ran or, if that has been uninstalled, the default release.
    fn last_release(&self) -> anyhow::Result<Kubernetes> {
        let (version, standard) = (self.require_record()?.version, Kubernetes::standard()?);
        let other = || Kubernetes::all().into_iter().find(|release| release.version == version);
        Ok(if standard.version == version { standard } else { other().unwrap_or(standard) })
    }

    /// Starts etcd unless it runs, and does not wait for it.
    pub async fn respawn_etcd(&self) -> anyhow::Result<()> {
        self.etcd.start(&mut commands::etcd(&self.folder)?).await.map(drop)
    }

    /// Starts the API server as it last ran, unless it runs, and does not wait for it.
    pub async fn respawn_api_server(&self) -> anyhow::Result<()> {
        let (record, release) = (self.require_record()?, self.last_release()?);
        let mut command =
            commands::api_server(&self.folder, &self.flags, &release, record.listen.address, record.port)?;
        // A server that was just killed may still hold its port.
        self.api_server.await_exit().await;
        check_free(record.listen.address, record.port)?;
        self.api_server.start(&mut command).await.map(drop)
    }

    /// Starts the controller manager as it last ran, unless it runs, and does not wait for it.
    pub async fn respawn_controllers(&self, flavour: Flavour) -> anyhow::Result<()> {
        let mut command = commands::controller_manager(&self.folder, &self.flags, &self.last_release()?, flavour);
        self.controllers.start(&mut command).await.map(drop)
    }

    /// Succeeds if the API server is alive, whether or not etcd is. It writes nothing, and needs no credential.
    pub async fn probe_liveness(&self) -> anyhow::Result<()> {
        // Connect directly and not through the wake proxy, which would count the probe as use and keep the cluster
        // awake.
        let (listen, port) = self.require_record()?.bind_address();
        let ca = std::fs::read_to_string(self.folder.join("ca.crt")).context("cannot read ca.crt")?;
        let server = format!("https://{}", listen.local(port));
        let api = Api::new(&Login { server, ca: Some(ca), ..Login::default() }).await?.with_timeout(PROBE_TIMEOUT);
        match api.text(&Path::fixed("/livez").with("exclude", "etcd")).await {
            // A 4xx answer counts as alive: a server that refuses anonymous callers has still answered.
            Err(error) if error.code().is_none_or(|code| code >= 500) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Whether etcd refuses writes because it has run out of space. It fails if etcd does not answer.
    pub async fn has_space_alarm(&self) -> anyhow::Result<bool> {
        Ok(Client::new(self.connect_etcd()?).await?.status().await?.has_space_alarm())
    }

    /// Compacts and defragments etcd, and clears its NOSPACE alarm so that it accepts writes again. Restarting etcd
    /// would not clear the alarm.
    pub async fn clear_space_alarm(&self) -> anyhow::Result<()> {
        Client::new(self.connect_etcd()?).await?.clear_space_alarm().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Entry;

    #[tokio::test]
    async fn etcd_takes_writes_again_once_its_space_alarm_is_cleared() {
        let folder = tempfile::tempdir().unwrap();
        let servers = ControlPlane::self_contained(folder.path());
        let mut etcd = commands::etcd(folder.path()).unwrap();
        servers.etcd.start(etcd.arg("--quota-backend-bytes=2000000")).await.unwrap();
        let outcome = async {
            servers.wait(&[&servers.etcd], "etcd", || async { servers.has_space_alarm().await.map(drop) }).await?;
            let client = Client::new(servers.connect_etcd()?).await?;
            let entry = Entry { key: "key".into(), value: vec![1; 200_000] };
            while client.put(&entry).await.is_ok() {}
            let was_raised = servers.has_space_alarm().await?;
            servers.clear_space_alarm().await?;
            client.put(&entry).await?;
            anyhow::Ok((was_raised, servers.has_space_alarm().await?))
        }
        .await;
        servers.destroy().await.unwrap();
        assert_eq!(outcome.unwrap(), (true, false));
    }
}
