//! The control plane of a cluster in a container.

use anyhow::Context as _;
use std::{
    convert::Infallible,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::Duration,
};

use berth_host::{
    ControlPlane, Flags, Flavour, Kubernetes, Listen, ServerOptions,
    container::{self, NodeConfig},
    files, lifetime, snapshot,
};
use berth_kube::{Api, Discovery, Login, node_agent};
use berth_model::manifest::{self, Manifest};
use futures::future::try_join_all;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use crate::{
    credentials,
    network::{API_SERVICE_ADDRESS, Network},
};

pub(crate) struct ClusterControlPlane<'a> {
    servers: ControlPlane,
    listen: Listen,
    /// The first node's configuration; `None` for a cluster without nodes.
    node: Option<&'a NodeConfig>,
}

/// The extra flags that the API server and the controller manager need in a cluster that runs pods.
fn flags(config: &NodeConfig, network: &Network) -> Flags {
    let mut api_server = vec![
        format!("--advertise-address={}", network.address),
        // With the default, `lease`, the Service `kubernetes` would keep the API server's old address for 15 seconds
        // after a restart.
        "--endpoint-reconciler-type=master-count".into(),
        "--authorization-mode=Node".into(),
        "--enable-admission-plugins=NodeRestriction".into(),
        "--kubelet-client-certificate=kubelet-client.crt".into(),
        "--kubelet-client-key=kubelet-client.key".into(),
        "--kubelet-preferred-address-types=InternalIP".into(),
    ];
    if config.shared {
        // Forbid `externalIPs` in Services. With that field, a tenant's Service could intercept other tenants' traffic
        // to any address.
        api_server.push("--enable-admission-plugins=DenyServiceExternalIPs".into());
    }
    Flags { api_server, controllers: vec!["--controllers=*".into()] }
}

impl<'a> ClusterControlPlane<'a> {
    pub fn new(advertise: &str, node: Option<(&'a NodeConfig, &Network)>, options: ServerOptions) -> Self {
        let mut servers = ControlPlane::self_contained(Path::new(container::FOLDER)).with_options(options);
        if let Some((config, network)) = node {
            let service = ["", ".default", ".default.svc", ".default.svc.cluster.local"];
            let names = service.map(|suffix| format!("kubernetes{suffix}")).into_iter();
            let names = names.chain([API_SERVICE_ADDRESS.into(), config.control_plane.clone()]).collect();
            servers = servers.with_flags(flags(config, network)).with_names(names);
        }
        let listen = Listen { address: Ipv4Addr::UNSPECIFIED.into(), advertise: Some(advertise.into()) };
        Self { servers, listen, node: node.map(|(config, _)| config) }
    }

    /// Keeps the servers running. Calls `report` with `true` when all have started, and with `false` when one is down.
    /// Returns only on failure.
    pub async fn run(&self, report: impl Fn(bool)) -> anyhow::Result<()> {
        let release = Kubernetes::standard()?;
        let objects = Path::new(container::FOLDER).join(container::FORK_OBJECTS);
        if objects.exists() && !self.servers.is_fork() {
            self.servers
                .fork(snapshot::Objects::read(&objects, &release).context("the snapshot cannot be used")?)
                .await?;
        }
        files::remove(&objects)?;
        let start = async || {
            report(false);
            self.start(&release).await?;
            report(true);
            Ok(())
        };
        tokio::select! {
            failure = self.servers.supervise(start, || self.write_admin_kubeconfig()) => failure,
            never = self.sync_authentication() => match never {},
        }
    }

    pub async fn stop(&self) -> anyhow::Result<()> {
        self.servers.stop().await
    }

    async fn start(&self, release: &Kubernetes) -> anyhow::Result<()> {
        let servers = &self.servers;
        // Issue the nodes' credentials first, so that the kubelets can register while the API server is still getting
        // ready.
        let node = self.node.map(|config| anyhow::Ok((config, credentials::issue(servers, config)?))).transpose()?;
        if node.is_some() {
            let client = servers.authority()?.long_lived_client("berth:apiserver", Some("system:masters"))?;
            client.keep(&Path::new(container::FOLDER).join("kubelet-client"))?;
        }
        let api = servers.start_api(release, &self.listen, Some(container::API_PORT)).await?;
        let Some((config, token)) = node else {
            servers.start_controllers(&api, release, Flavour::Cluster).await?;
            return self.write_admin_kubeconfig();
        };
        let serve_nodes = async {
            match create_node_objects(&api, config, token).await {
                // After a restart, or in a fork (a cluster started from a snapshot), this error is not fatal. A user's
                // admission webhook may be rejecting the writes because its pod is not running yet, and that pod cannot
                // start unless start-up continues.
                Err(error) if admin_kubeconfig_file().exists() || servers.is_fork() => {
                    eprintln!("◎ cannot restore the nodes' objects: {error:#}")
                }
                installed => installed?,
            }
            // Write the kubeconfig now, so that the worker can load images while the rest starts. The worker learns
            // that the cluster is ready from the node's agent, not from this file.
            self.write_admin_kubeconfig()?;
            servers.start_scheduler(release).await
        };
        futures::try_join!(servers.start_controllers(&api, release, Flavour::Cluster), serve_nodes).map(drop)
    }

    /// Writes the admin's kubeconfig, if it is missing or due for renewal. The worker downloads it from the container.
    fn write_admin_kubeconfig(&self) -> anyhow::Result<()> {
        let file = admin_kubeconfig_file();
        let old = std::fs::read(&file).ok().and_then(|old| Login::parse(&old).ok());
        if old.is_none_or(|old| lifetime::is_login_due(&old)) {
            files::write(&file, self.servers.admin()?.to_yaml("cluster", "admin"))?;
        }
        Ok(())
    }

    /// Copies the authentication configuration that the worker uploads to the file that the API server reads. The
    /// worker cannot upload to that file directly: Docker does not replace a file atomically, so the API server could
    /// read half of it.
    async fn sync_authentication(&self) -> Infallible {
        let uploaded = Path::new(container::FOLDER).join(container::AUTHENTICATION);
        loop {
            if let Ok(Some(wanted)) = files::read_json::<serde_json::Value>(&uploaded) {
                let _ = self.servers.authenticate(&wanted.to_string());
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

/// The admin's kubeconfig. It is written near the end of the first start, so if it exists at start-up, this is a
/// restart.
fn admin_kubeconfig_file() -> PathBuf {
    Path::new(container::FOLDER).join("kubeconfig")
}

/// Creates the objects that the nodes need. An object that exists already is left alone, because the cluster's admin
/// may have changed it, for example the StorageClass.
async fn create_node_objects(api: &Api, config: &NodeConfig, token: String) -> anyhow::Result<()> {
    let parse = |file| manifest::parse(file).map_err(anyhow::Error::msg);
    let mut objects = parse(include_bytes!("../files/objects.yaml"))?;
    if config.shared {
        objects.extend(parse(include_bytes!("../files/shared-objects.yaml"))?);
    }
    let secret = Secret {
        metadata: ObjectMeta {
            namespace: Some("kube-system".into()),
            name: Some(node_agent::TOKEN_SECRET.into()),
            ..Default::default()
        },
        string_data: Some([("token".into(), token)].into()),
        ..Default::default()
    };
    objects.push(Manifest::new(serde_json::to_value(secret)?));
    let discovery = Discovery::default();
    let create = objects.iter().map(async |manifest| {
        let (path, _) = discovery.locate(api, manifest).await?;
        match api.get(&path).await? {
            Some(_) => Ok(()),
            None => api.apply(&path, &manifest.object).await.map(drop),
        }
    });
    Ok(try_join_all(create).await.map(drop)?)
}
