//! etcd, kube-apiserver and a controller manager, with all their data, certificates and pid files in one folder.

use std::{
    net::IpAddr,
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail};
use berth_kube::{Api, Login, Resource};
use berth_model::well_known;
use k8s_openapi::api::rbac::v1::ClusterRole;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::{
    Authority, Daemon, Kubernetes, Listen, Pair, ServerOptions, check_free,
    commands::{self, AUTHENTICATION, ETCD, Flags, Flavour, PROXY},
    files, free_port,
};

const START_TIMEOUT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(25);
const MASTERS: Option<&str> = Some("system:masters");
pub(crate) const AUTHORITY: &str = "ca.json";
pub(crate) const PROXY_AUTHORITY: &str = "proxy-ca.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub port: u16,
    pub listen: Listen,
    pub version: String,
    /// Whether the API server has ever been ready. From then on kubeconfigs hold its port, which must not change.
    has_served: bool,
    /// Whether the API server was started with the flags that an aggregated API needs.
    #[serde(default)]
    aggregates: bool,
    /// The API server's own port on loopback, if a wake proxy listens on `port` in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inner_port: Option<u16>,
}

impl Record {
    /// Where the API server itself listens.
    pub(crate) fn bind_address(&self) -> (Listen, u16) {
        self.inner_port.map_or((self.listen.clone(), self.port), |port| (Listen::default(), port))
    }
}

/// One control plane, running or not.
#[derive(Clone)]
pub struct ControlPlane {
    pub(crate) folder: PathBuf,
    /// The etcd server.
    pub etcd: Daemon,
    /// The API server.
    pub api_server: Daemon,
    /// The controller manager.
    pub controllers: Daemon,
    /// The scheduler, which runs only in a cluster with nodes.
    pub scheduler: Daemon,
    /// The process that stands in for the kubelets, in a cluster with simulated nodes.
    pub simulator: Daemon,
    /// The wake proxy, which listens on the API server's public port in a `local` cluster that can sleep.
    pub wake_proxy: Daemon,
    pub(crate) flags: Flags,
    options: ServerOptions,
    names: Vec<String>,
}

impl ControlPlane {
    /// The file in its folder that has the API server's port and version.
    pub const RECORD: &str = "control-plane.json";

    /// The control plane whose data is in `folder`. Its log files go to `logs`, with `prefix` before their names.
    pub fn new(folder: &Path, logs: &Path, prefix: &str) -> Self {
        let daemon = |name| Daemon::new(&format!("{prefix}{name}"), folder, logs);
        Self {
            folder: folder.into(),
            etcd: daemon("etcd"),
            api_server: daemon("apiserver"),
            controllers: daemon("controller-manager"),
            scheduler: daemon("scheduler"),
            simulator: daemon("simulated-nodes"),
            wake_proxy: daemon("wake-proxy"),
            flags: Flags::default(),
            options: ServerOptions::default(),
            names: vec![],
        }
    }

    /// The same control plane, whose servers get further flags when they next start.
    pub fn with_flags(self, flags: Flags) -> Self {
        Self { flags, ..self }
    }

    /// The same control plane, whose servers get a profile's options when they next start.
    pub fn with_options(self, options: ServerOptions) -> Self {
        Self { options, ..self }
    }

    /// The same control plane, whose API server's certificate also has these names and addresses.
    pub fn with_names(self, names: Vec<String>) -> Self {
        Self { names, ..self }
    }

    /// The control plane that keeps its logs with its data, as a cluster does.
    pub fn self_contained(folder: &Path) -> Self {
        Self::new(folder, folder, "")
    }

    fn record(&self) -> anyhow::Result<Option<Record>> {
        files::read_json(&self.folder.join(Self::RECORD))
    }

    fn save(&self, record: &Record) -> anyhow::Result<()> {
        files::write_json(&self.folder.join(Self::RECORD), record).map(drop)
    }

    pub(crate) fn require_record(&self) -> anyhow::Result<Record> {
        self.record()?.with_context(|| format!("{} holds no control plane", self.folder.display()))
    }

    /// The Kubernetes version that last ran in this folder; `None` if the API server has never been ready.
    pub fn version(&self) -> anyhow::Result<Option<String>> {
        Ok(self.record()?.filter(|record| record.has_served).map(|record| record.version))
    }

    /// The certificate authority.
    pub fn authority(&self) -> anyhow::Result<Authority> {
        Authority::open(&self.folder.join(AUTHORITY))
    }

    /// The API server's URL for other hosts.
    pub fn public_url(&self) -> anyhow::Result<String> {
        self.require_record().map(|record| format!("https://{}", record.listen.public(record.port)))
    }

    /// A new login for a user on this host.
    pub fn login(&self, user: &str, group: Option<&str>) -> anyhow::Result<Login> {
        let (listen, port) = self.require_record()?.bind_address();
        self.login_at(format!("https://{}", listen.local(port)), user, group)
    }

    /// A new login for a user who reaches the API server at this URL.
    pub fn login_at(&self, server: String, user: &str, group: Option<&str>) -> anyhow::Result<Login> {
        let authority = self.authority()?;
        let Pair { certificate, key } = authority.client(user, group)?;
        Ok(Login { server, ca: Some(authority.certificate), certificate: Some((certificate, key)), ..Login::default() })
    }

    /// A login for one of the cluster's own programs. They read their kubeconfig only at start-up, so the certificate
    /// is valid for as long as the certificate authority's. A shorter lifetime would protect nothing, because the
    /// authority's key is on the same host.
    pub fn long_lived_login(&self, user: &str, group: Option<&str>) -> anyhow::Result<Login> {
        let Pair { certificate, key } = self.authority()?.long_lived_client(user, group)?;
        Ok(Login { certificate: Some((certificate, key)), ..self.login(user, group)? })
    }

    /// A new login with every right.
    pub fn admin(&self) -> anyhow::Result<Login> {
        self.login(well_known::ADMIN_USER, MASTERS)
    }

    /// The file with the API server's [`authentication`](crate::authentication).
    pub fn authentication_file(&self) -> PathBuf {
        self.folder.join(AUTHENTICATION)
    }

    /// Replaces the API server's [`authentication`], which it reads again by itself.
    pub fn authenticate(&self, configuration: &str) -> anyhow::Result<()> {
        self.require_record()?;
        files::write(&self.folder.join(AUTHENTICATION), configuration).map(drop)
    }

    /// Issues the certificates that are missing or due for renewal. A running API server reloads them by itself.
    pub fn renew(&self) -> anyhow::Result<()> {
        let (names, authority) =
            ([self.require_record()?.listen.names(), self.names.clone()].concat(), self.authority()?);
        // The front proxy has a separate certificate authority, because any certificate that it signs can impersonate
        // any user.
        let proxies = Authority::named(&self.folder.join(PROXY_AUTHORITY), "berth-proxy-ca")?;
        authority.renewed_server(&names)?.keep(&self.folder.join("server"))?;
        proxies.client(PROXY, None)?.keep(&self.folder.join("proxy"))?;
        files::write(&self.folder.join("proxy-ca.crt"), proxies.certificate)?;
        files::write(&self.folder.join("ca.crt"), authority.certificate).map(drop)
    }

    /// Whether [`Self::renew`] has work to do.
    pub fn is_due(&self) -> bool {
        let read = |name| std::fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        ["server.crt", "proxy.crt"].iter().any(|name| crate::lifetime::is_due(&read(name)))
    }

    /// The API server's listen address and the port in its clients' kubeconfigs, if it has ever been started.
    pub fn address(&self) -> anyhow::Result<Option<(IpAddr, u16)>> {
        Ok(self.record()?.map(|record| (record.listen.address, record.port)))
    }

    /// Makes a stopped API server choose a new port when it next starts, by recording that it has never served.
    pub fn give_up_port(&self) -> anyhow::Result<()> {
        self.save(&Record { has_served: false, ..self.require_record()? })
    }

    /// Whether etcd, the API server and the controller manager are all running.
    pub fn is_running(&self) -> bool {
        [&self.etcd, &self.api_server, &self.controllers].iter().all(|daemon| daemon.pid().is_some())
    }

    /// Starts etcd and the API server unless they run, and waits until the server is ready.
    /// It is restarted if its release or address has changed. A port is chosen unless one is given.
    pub async fn start_api(&self, release: &Kubernetes, listen: &Listen, port: Option<u16>) -> anyhow::Result<Api> {
        let old = self.record()?;
        let kept = old.as_ref().filter(|old| old.has_served || self.api_server.pid().is_some());
        let record = Record {
            port: port.or(kept.map(|old| old.port)).map_or_else(|| free_port(listen.address), Ok)?,
            listen: listen.clone(),
            version: release.version.clone(),
            has_served: kept.is_some_and(|old| old.has_served),
            aggregates: true,
            inner_port: self.has_wake_proxy().then(|| self.inner_port(old.as_ref())).transpose()?,
        };
        if old.as_ref().is_some_and(|old| (&old.listen, old.port) != (listen, record.port)) {
            self.wake_proxy.stop(Duration::ZERO).await?;
        }
        if old.as_ref() != Some(&record) {
            self.stop_stateless().await?;
            self.save(&record)?;
        }
        self.renew()?;
        if self.has_wake_proxy() {
            self.start_wake_proxy().await?;
        }
        self.etcd.start(&mut commands::etcd(&self.folder)?).await?;
        if self.api_server.pid().is_none() {
            self.api_server.stop(Duration::ZERO).await?;
            let (Listen { address, .. }, port) = record.bind_address();
            check_free(address, port)?;
            // Wait for etcd's socket. If the API server started before it exists, its etcd client would back off for a
            // second.
            self.wait(&[&self.etcd], "etcd", || async { self.connect_etcd().map(drop) }).await?;
            let mut command = commands::api_server(&self.folder, &self.flags, release, address, port)?;
            self.api_server.start(command.args(self.options.api_server_flags())).await?;
        }
        let api = Api::new(&self.admin()?).await?;
        self.wait(&[&self.etcd, &self.api_server], "the API server", || async { Ok(api.probe().await?) }).await?;
        self.save(&Record { has_served: true, ..record })?;
        Ok(api)
    }

    /// The loopback port for an API server behind a wake proxy. It keeps its previous port, unless another program took
    /// that while the cluster slept.
    fn inner_port(&self, old: Option<&Record>) -> anyhow::Result<u16> {
        let loopback = Listen::default().address;
        let is_usable = |port: &u16| self.api_server.pid().is_some() || check_free(loopback, *port).is_ok();
        old.and_then(|old| old.inner_port).filter(is_usable).map_or_else(|| free_port(loopback), Ok)
    }

    /// Connects to etcd's socket. The folder's path may be longer than a socket's path may be, so it goes through
    /// `/proc/self/fd`.
    pub(crate) fn connect_etcd(&self) -> anyhow::Result<UnixStream> {
        let (folder, socket) = (std::fs::File::open(&self.folder)?, ETCD.trim_start_matches("unix://"));
        Ok(UnixStream::connect(format!("/proc/self/fd/{}/{socket}", folder.as_raw_fd()))?)
    }

    /// Starts the controller manager unless it runs. It waits for the default service account and the aggregated roles,
    /// without which pods are refused and `admin` grants nothing.
    pub async fn start_controllers(&self, api: &Api, release: &Kubernetes, flavour: Flavour) -> anyhow::Result<()> {
        if self.controllers.pid().is_none() {
            let login = self.long_lived_login(well_known::ADMIN_USER, MASTERS)?;
            files::write(&self.folder.join("controllers.kubeconfig"), login.to_yaml("cluster", "controllers"))?;
            let mut command = commands::controller_manager(&self.folder, &self.flags, release, flavour);
            self.controllers.start(command.args(self.options.gates_flag())).await?;
        }
        let has_initialized = || async {
            api.get(&Resource::SERVICE_ACCOUNTS.object("default", "default"))
                .await?
                .context("the default service account is missing")?;
            // `admin` aggregates `edit`, which aggregates `view`, and only `view` has the rule for `pods/log`. So once
            // `admin` has that rule, aggregation is complete.
            let admin = api.get_as::<ClusterRole>("", "admin").await?.and_then(|role| role.rules);
            let mut resources = admin.into_iter().flatten().filter_map(|rule| rule.resources).flatten();
            resources.find(|resource| resource == "pods/log").map(drop).context("the role admin is not aggregated")
        };
        self.wait(&[&self.controllers], "the controller manager", has_initialized).await
    }

    /// Starts the scheduler unless it runs.
    pub async fn start_scheduler(&self, release: &Kubernetes) -> anyhow::Result<()> {
        if self.scheduler.pid().is_none() {
            let login = self.long_lived_login("system:kube-scheduler", None)?;
            files::write(&self.folder.join("scheduler.kubeconfig"), login.to_yaml("cluster", "scheduler"))?;
            self.scheduler.start(commands::scheduler(&self.folder, release)?.args(self.options.gates_flag())).await?;
        }
        Ok(())
    }

    pub(crate) async fn wait<Check: Future<Output = anyhow::Result<()>>>(
        &self,
        daemons: &[&Daemon],
        what: &str,
        check: impl Fn() -> Check,
    ) -> anyhow::Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        while let Err(error) = check().await {
            daemons.iter().try_for_each(|daemon| daemon.check_running())?;
            if Instant::now() > deadline {
                bail!("{what} is not ready after {}s: {error:#}", START_TIMEOUT.as_secs());
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Kills every server but etcd. They hold no data, and on a graceful shutdown the API server would wait a minute
    /// for its watches to end.
    async fn stop_stateless(&self) -> anyhow::Result<()> {
        self.simulator.stop(Duration::ZERO).await?;
        self.scheduler.stop(Duration::ZERO).await?;
        self.controllers.stop(Duration::ZERO).await?;
        self.api_server.stop(Duration::ZERO).await
    }

    /// Stops the processes and keeps the data.
    pub async fn stop(&self) -> anyhow::Result<()> {
        self.wake_proxy.stop(Duration::ZERO).await?;
        self.stop_servers().await
    }

    /// Like [`Self::stop`], but leaves the wake proxy running.
    pub async fn stop_servers(&self) -> anyhow::Result<()> {
        self.stop_stateless().await?;
        self.etcd.stop(Duration::from_secs(10)).await
    }

    /// Kills all its processes, and deletes its folder.
    pub async fn destroy(&self) -> anyhow::Result<()> {
        self.wake_proxy.stop(Duration::ZERO).await?;
        self.stop_stateless().await?;
        self.etcd.stop(Duration::ZERO).await?;
        files::remove(&self.folder)
    }
}
