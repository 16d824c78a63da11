//! The command lines of a control plane's programs.

use std::{ffi::OsStr, net::IpAddr, path::Path};

use berth_model::json::to_text;
use serde::Serialize;
use tokio::process::Command;

use crate::{Kubernetes, files, find_program};

/// etcd's address: a Unix socket file of this name in the control plane's private folder, so that no other user can
/// reach etcd. The path is relative, so it cannot exceed the length limit for socket paths.
pub(crate) const ETCD: &str = "unix://etcd:2379";
const ETCD_PEER: &str = "unix://etcd:2380";
const PLANE_CONTROLLERS: &str =
    "namespace,garbagecollector,serviceaccount,serviceaccount-token,clusterrole-aggregation,resourcequota";
const WORKLOAD_CONTROLLERS: &str = "root-ca-cert-publisher,deployment,replicaset,replicationcontroller,statefulset,\
    daemonset,job,cronjob,ttl-after-finished,podgc,disruption,endpoint,endpointslice,persistentvolume-binder,pvc-protection,pv-protection";

/// The only environment variables that the servers inherit. Others, such as ETCD_NAME or HTTPS_PROXY, would change what
/// they do. GOGC, GOMEMLIMIT and GOMAXPROCS are kept so that an admin can tune Go's runtime.
const KEPT_VARIABLES: [&str; 7] =
    ["PATH", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "GOGC", "GOMEMLIMIT", "GOMAXPROCS"];

/// The common name in the client certificate with which the API server calls aggregated APIs.
pub(crate) const PROXY: &str = "front-proxy-client";
pub(crate) const AUTHENTICATION: &str = "authentication.json";
pub(crate) const ACCOUNTS_KEY: &str = "accounts.key";

/// An API server's structured authentication configuration, with these JWT authenticators.
pub fn authentication(authenticators: Vec<serde_json::Value>) -> String {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Configuration {
        api_version: &'static str,
        kind: &'static str,
        jwt: Vec<serde_json::Value>,
    }
    to_text(Configuration {
        api_version: "apiserver.config.k8s.io/v1beta1",
        kind: "AuthenticationConfiguration",
        jwt: authenticators,
    })
}

/// An entry under an authenticator's `userValidationRules`.
#[derive(Clone, PartialEq, Serialize)]
pub struct UserValidationRule {
    /// A CEL expression that must hold for the user.
    pub expression: &'static str,
    /// Why a login is refused if it does not.
    pub message: &'static str,
}

/// What a control plane is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    /// Holds Berth's objects.
    Plane,
    /// Is handed to users, and also runs the workload controllers.
    Cluster,
}

/// Extra flags, which are passed after Berth's own. If Berth sets the same flag, a single-valued flag overrides Berth's
/// value, and a list-valued flag adds to it.
#[derive(Clone, Default)]
pub struct Flags {
    /// Flags of kube-apiserver.
    pub api_server: Vec<String>,
    /// Flags of kube-controller-manager.
    pub controllers: Vec<String>,
}

fn in_folder(folder: &Path, program: &Path) -> Command {
    let mut command = Command::new(program);
    let is_kept = |name: &OsStr| KEPT_VARIABLES.iter().any(|kept| name == *kept);
    command.current_dir(folder).env_clear().envs(std::env::vars_os().filter(|(name, _)| is_kept(name)));
    command
}

pub(crate) fn etcd(folder: &Path) -> anyhow::Result<Command> {
    let mut command = in_folder(folder, &find_program("etcd")?);
    command.args([
        "--data-dir=etcd",
        "--log-level=error",
        // A single etcd still holds an election when it starts, so the timeout is short. The heartbeat interval is the
        // longest allowed, a fifth of the timeout, because each heartbeat wakes an idle server.
        "--heartbeat-interval=20",
        "--election-timeout=100",
        "--enable-grpc-gateway=false",
    ]);
    command.args(["--listen-client-urls", ETCD, "--advertise-client-urls", ETCD, "--listen-peer-urls", ETCD_PEER]);
    command.args(["--initial-advertise-peer-urls", ETCD_PEER]).arg(format!("--initial-cluster=default={ETCD_PEER}"));
    Ok(command)
}

pub(crate) fn api_server(
    folder: &Path,
    flags: &Flags,
    release: &Kubernetes,
    address: IpAddr,
    port: u16,
) -> anyhow::Result<Command> {
    let accounts = files::read_or_create(&folder.join(ACCOUNTS_KEY), || Ok(crate::pki::new_key()?.serialize_pem()))?;
    files::write(&folder.join("accounts.pub"), rcgen::KeyPair::from_pem(&accounts)?.public_key_pem())?;
    files::read_or_create(&folder.join(AUTHENTICATION), || Ok(authentication(vec![])))?;
    let mut command = in_folder(folder, &release.api_server);
    command.arg(format!("--authentication-config={AUTHENTICATION}"));
    command
        .args(["--etcd-servers", ETCD])
        .arg(format!("--bind-address={address}"))
        .arg(format!("--secure-port={port}"));
    command.args([
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--client-ca-file=ca.crt",
        "--authorization-mode=RBAC",
    ]);
    command.args(["--service-account-key-file=accounts.pub", "--service-account-signing-key-file=accounts.key"]);
    command
        .args(["--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=10.96.0.0/16"]);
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
    command.args(&flags.api_server);
    Ok(command)
}

pub(crate) fn controller_manager(folder: &Path, flags: &Flags, release: &Kubernetes, flavour: Flavour) -> Command {
    let controllers = match flavour {
        Flavour::Plane => PLANE_CONTROLLERS.into(),
        Flavour::Cluster => format!("{PLANE_CONTROLLERS},{WORKLOAD_CONTROLLERS}"),
    };
    let mut command = in_folder(folder, &release.controllers);
    command.args([
        "--kubeconfig=controllers.kubeconfig",
        "--secure-port=0",
        "--leader-elect=false",
        "--root-ca-file=ca.crt",
    ]);
    command.args(["--service-account-private-key-file=accounts.key", "--kube-api-qps=200", "--kube-api-burst=400"]);
    command.arg(format!("--controllers={controllers}")).args(&flags.controllers);
    command
}

pub(crate) fn scheduler(folder: &Path, release: &Kubernetes) -> anyhow::Result<Command> {
    let mut command = in_folder(folder, &release.scheduler()?);
    command.args(["--kubeconfig=scheduler.kubeconfig", "--secure-port=0", "--leader-elect=false"]);
    Ok(command)
}
