//! etcd, kube-apiserver and a controller manager, with all that they own in one folder.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail};
use berth_kube::{Api, Login, Resource};
use berth_model::marks;
use serde::{Deserialize, Serialize};
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

use crate::{Authority, Daemon, Kubernetes, Pair, check_free, files, find_program, free_port};

const START: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(25);
/// A socket file of this name in the private folder, so no other user can reach etcd. Being relative, it cannot
/// exceed the limit on a socket's path.
const ETCD: &str = "unix://etcd:2379";
const ETCD_PEER: &str = "unix://etcd:2380";
const PLANE_CONTROLLERS: &str =
    "namespace,garbagecollector,serviceaccount,serviceaccount-token,clusterrole-aggregation,resourcequota";
const WORKLOAD_CONTROLLERS: &str = "root-ca-cert-publisher,deployment,replicaset,replicationcontroller,statefulset,\
    daemonset,job,cronjob,ttl-after-finished,podgc,disruption,endpoint,endpointslice,persistentvolume-binder,pvc-protection,pv-protection";

/// The name under which the API server calls aggregated APIs.
const PROXY: &str = "front-proxy-client";
const MASTERS: Option<&str> = Some("system:masters");
const AUTHENTICATION: &str = "authentication.json";

/// An API server's structured authentication configuration, with these JWT authenticators.
pub fn authentication(authenticators: Vec<serde_json::Value>) -> String {
    serde_json::json!({"apiVersion": "apiserver.config.k8s.io/v1beta1", "kind": "AuthenticationConfiguration", "jwt": authenticators}).to_string()
}

/// What a control plane is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    /// Holds Berth's objects.
    Plane,
    /// Is handed to users, and also runs the workload controllers.
    Cluster,
}

/// Where servers listen, and the name under which clients reach them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listen {
    /// The address to bind.
    pub address: IpAddr,
    /// The host name or address for other hosts, if they are served.
    pub advertise: Option<String>,
}

impl Default for Listen {
    fn default() -> Self {
        Self { address: Ipv4Addr::LOCALHOST.into(), advertise: None }
    }
}

impl Listen {
    /// The host and port for clients on this host.
    pub fn local(&self, port: u16) -> String {
        SocketAddr::new(if self.address.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { self.address }, port)
            .to_string()
    }

    /// The host and port for everyone else.
    pub fn public(&self, port: u16) -> String {
        match &self.advertise {
            Some(host) if host.contains(':') => format!("[{host}]:{port}"),
            Some(host) => format!("{host}:{port}"),
            None => self.local(port),
        }
    }

    /// The names that a server's certificate needs besides loopback's.
    pub fn names(&self) -> Vec<String> {
        self.advertise.iter().cloned().chain([self.address.to_string()]).collect()
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    port: u16,
    listen: Listen,
    version: String,
    /// From then on kubeconfigs hold the port, so it must not change.
    has_served: bool,
    /// Whether the API server was started with the flags that an aggregated API needs.
    #[serde(default)]
    aggregates: bool,
}

/// One control plane, running or not.
#[derive(Clone)]
pub struct ControlPlane {
    pub(crate) folder: PathBuf,
    /// The store.
    pub etcd: Daemon,
    /// The API server.
    pub api_server: Daemon,
    /// The controller manager.
    pub controllers: Daemon,
}

impl ControlPlane {
    /// The control plane in a folder, whose logs go to another with `prefix` before their names.
    pub fn new(folder: &Path, logs: &Path, prefix: &str) -> Self {
        let daemon = |name| Daemon::new(&format!("{prefix}{name}"), folder, logs);
        Self {
            folder: folder.into(),
            etcd: daemon("etcd"),
            api_server: daemon("apiserver"),
            controllers: daemon("controller-manager"),
        }
    }

    /// The control plane that keeps its logs with its data, as a cluster does.
    pub fn self_contained(folder: &Path) -> Self {
        Self::new(folder, folder, "")
    }

    fn record(&self) -> anyhow::Result<Option<Record>> {
        files::read_json(&self.folder.join("control-plane.json"))
    }

    fn save(&self, record: &Record) -> anyhow::Result<()> {
        files::write_json(&self.folder.join("control-plane.json"), record).map(drop)
    }

    fn started(&self) -> anyhow::Result<Record> {
        self.record()?.with_context(|| format!("{} holds no control plane", self.folder.display()))
    }

    /// The Kubernetes version that last ran here, if it ever served.
    pub fn version(&self) -> anyhow::Result<Option<String>> {
        Ok(self.record()?.filter(|record| record.has_served).map(|record| record.version))
    }

    /// The certificate authority.
    pub fn authority(&self) -> anyhow::Result<Authority> {
        Authority::open(&self.folder.join("ca.json"))
    }

    /// The API server's URL for other hosts.
    pub fn public_url(&self) -> anyhow::Result<String> {
        self.started().map(|record| format!("https://{}", record.listen.public(record.port)))
    }

    /// A new login for a user on this host.
    pub fn login(&self, user: &str, group: Option<&str>) -> anyhow::Result<Login> {
        let record = self.started()?;
        self.login_at(format!("https://{}", record.listen.local(record.port)), user, group)
    }

    /// A new login for a user who reaches the API server at this URL.
    pub fn login_at(&self, server: String, user: &str, group: Option<&str>) -> anyhow::Result<Login> {
        let authority = self.authority()?;
        let Pair { certificate, key } = authority.client(user, group)?;
        Ok(Login { server, ca: Some(authority.certificate), certificate: Some((certificate, key)), ..Login::default() })
    }

    /// A new login with every right.
    pub fn admin(&self) -> anyhow::Result<Login> {
        self.login(marks::ADMIN_USER, MASTERS)
    }

    /// Replaces the API server's [`authentication`], which it reads again by itself.
    pub fn authenticate(&self, configuration: &str) -> anyhow::Result<()> {
        self.started()?;
        files::write(&self.folder.join(AUTHENTICATION), configuration).map(drop)
    }

    /// Makes the certificates that are missing or due. A running API server reads them again by itself.
    pub fn renew(&self) -> anyhow::Result<()> {
        let (names, authority) = (self.started()?.listen.names(), self.authority()?);
        // An authority of its own, since whoever it signs for may speak for any user.
        let proxies = Authority::named(&self.folder.join("proxy-ca.json"), "berth-proxy-ca")?;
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

    /// The address and port that its clients know, if it has ever been started.
    pub fn address(&self) -> anyhow::Result<Option<(IpAddr, u16)>> {
        Ok(self.record()?.map(|record| (record.listen.address, record.port)))
    }

    /// Whether all three processes run.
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
        };
        if old.as_ref() != Some(&record) {
            self.stop_stateless().await?;
            self.save(&record)?;
        }
        self.renew()?;
        self.etcd.start(&mut self.etcd_command()?).await?;
        if self.api_server.pid().is_none() {
            self.api_server.stop(Duration::ZERO).await?;
            check_free(listen.address, record.port)?;
            // Without etcd's socket, the API server's client would back off for a second.
            self.wait(&[&self.etcd], "etcd", || async { self.reach_etcd().map(drop) }).await?;
            self.api_server.start(&mut self.api_server_command(release, &record)?).await?;
        }
        let api = Api::new(&self.admin()?).await?;
        self.wait(&[&self.etcd, &self.api_server], "the API server", || async { Ok(api.probe().await?) }).await?;
        self.save(&Record { has_served: true, ..record })?;
        Ok(api)
    }

    /// Goes through the open folder, whose own path may be too long for a socket.
    pub(crate) fn reach_etcd(&self) -> anyhow::Result<UnixStream> {
        let (folder, socket) = (std::fs::File::open(&self.folder)?, ETCD.trim_start_matches("unix://"));
        Ok(UnixStream::connect(format!("/proc/self/fd/{}/{socket}", folder.as_raw_fd()))?)
    }

    /// Starts the controller manager unless it runs, and waits for its first work, which RBAC and pods depend on.
    pub async fn start_controllers(&self, api: &Api, release: &Kubernetes, flavour: Flavour) -> anyhow::Result<()> {
        if self.controllers.pid().is_none() {
            // It reads this only once. The authority's key is beside it, so a short life would protect nothing.
            let Pair { certificate, key } = self.authority()?.lasting_client(marks::ADMIN_USER, MASTERS)?;
            let login = Login { certificate: Some((certificate, key)), ..self.admin()? };
            files::write(&self.folder.join("controllers.kubeconfig"), login.to_yaml("cluster", "controllers"))?;
            let controllers = match flavour {
                Flavour::Plane => PLANE_CONTROLLERS.into(),
                Flavour::Cluster => format!("{PLANE_CONTROLLERS},{WORKLOAD_CONTROLLERS}"),
            };
            let mut command = self.command(&release.controllers);
            command.args([
                "--kubeconfig=controllers.kubeconfig",
                "--secure-port=0",
                "--leader-elect=false",
                "--root-ca-file=ca.crt",
            ]);
            command.args([
                "--service-account-private-key-file=accounts.key",
                "--kube-api-qps=200",
                "--kube-api-burst=400",
            ]);
            self.controllers.start(command.arg(format!("--controllers={controllers}"))).await?;
        }
        let worked = || async {
            api.get(&Resource::ACCOUNTS.object("default", "default"))
                .await?
                .context("the default service account is missing")?;
            // `admin` gathers `edit`, which gathers `view`, and only `view` has this rule.
            let admin = api.get(&Resource::CLUSTER_ROLES.object("", "admin")).await?.unwrap_or_default();
            let mut resources = admin["rules"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|rule| rule["resources"].as_array())
                .flatten();
            resources.find(|resource| *resource == "pods/log").map(drop).context("the role admin is not aggregated")
        };
        self.wait(&[&self.controllers], "the controller manager", worked).await
    }

    pub(crate) async fn wait<Check: Future<Output = anyhow::Result<()>>>(
        &self,
        daemons: &[&Daemon],
        what: &str,
        check: impl Fn() -> Check,
    ) -> anyhow::Result<()> {
        let deadline = Instant::now() + START;
        while let Err(fault) = check().await {
            daemons.iter().try_for_each(|daemon| daemon.check_running())?;
            if Instant::now() > deadline {
                bail!("{what} is not ready after {}s: {fault:#}", START.as_secs());
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        // Variables such as ETCD_NAME or HTTPS_PROXY would change what the servers do.
        command.current_dir(&self.folder).env_clear().envs(std::env::vars_os().filter(|(name, _)| {
            ["PATH", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|kept| name == kept)
        }));
        command
    }

    pub(crate) fn etcd_command(&self) -> anyhow::Result<Command> {
        let mut command = self.command(&find_program("etcd")?);
        command.args([
            "--data-dir=etcd",
            "--log-level=error",
            "--heartbeat-interval=10",
            "--election-timeout=100",
            "--enable-grpc-gateway=false",
        ]);
        command.args(["--listen-client-urls", ETCD, "--advertise-client-urls", ETCD, "--listen-peer-urls", ETCD_PEER]);
        command
            .args(["--initial-advertise-peer-urls", ETCD_PEER])
            .arg(format!("--initial-cluster=default={ETCD_PEER}"));
        Ok(command)
    }

    fn api_server_command(&self, release: &Kubernetes, record: &Record) -> anyhow::Result<Command> {
        let accounts = files::read_or_create(&self.folder.join(Self::ACCOUNTS_KEY), || {
            Ok(rcgen::KeyPair::generate()?.serialize_pem())
        })?;
        files::write(&self.folder.join("accounts.pub"), rcgen::KeyPair::from_pem(&accounts)?.public_key_pem())?;
        files::read_or_create(&self.folder.join(AUTHENTICATION), || Ok(authentication(vec![])))?;
        let mut command = self.command(&release.api_server);
        command.arg(format!("--authentication-config={AUTHENTICATION}"));
        command
            .args(["--etcd-servers", ETCD])
            .arg(format!("--bind-address={}", record.listen.address))
            .arg(format!("--secure-port={}", record.port));
        command.args([
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--authorization-mode=RBAC",
        ]);
        command.args(["--service-account-key-file=accounts.pub", "--service-account-signing-key-file=accounts.key"]);
        command.args([
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
        ]);
        command.arg(format!("--requestheader-allowed-names={PROXY}")).args([
            "--proxy-client-cert-file=proxy.crt",
            "--proxy-client-key-file=proxy.key",
            "--requestheader-client-ca-file=proxy-ca.crt",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
        ]);
        command.args([
            "--endpoint-reconciler-type=none",
            "--advertise-address=127.0.0.1",
            "--allow-privileged",
            "--profiling=false",
        ]);
        Ok(command)
    }

    /// They hold no data, and a graceful API server would wait a minute for its watches.
    async fn stop_stateless(&self) -> anyhow::Result<()> {
        self.controllers.stop(Duration::ZERO).await?;
        self.api_server.stop(Duration::ZERO).await
    }

    /// Stops the processes and keeps the data.
    pub async fn stop(&self) -> anyhow::Result<()> {
        self.stop_stateless().await?;
        self.etcd.stop(Duration::from_secs(10)).await
    }

    /// Leaves no process and no file.
    pub async fn destroy(&self) -> anyhow::Result<()> {
        self.stop_stateless().await?;
        self.etcd.stop(Duration::ZERO).await?;
        files::remove(&self.folder)
    }
}
