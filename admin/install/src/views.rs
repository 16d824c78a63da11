//! The credentials of views, and its registration in the platform plane.

use std::{path::PathBuf, str::FromStr};

use anyhow::Context as _;
use berth_host::{Authority, files};
use berth_kube::{Api, Discovery, Login};
use berth_model::{DnsLabel, kinds::Ref, well_known};
use berth_views::registration;
use berth_watcher::rbac::cluster_role;
use serde_json::{Value, json};

use super::{Home, plane::binding};

/// The service's name, its folder's, and its service account's in a plane that Berth does not run.
pub const NAME: &str = "views";
/// Its ClusterRole, and its user in a plane that Berth runs.
pub const ROLE: &str = "berth:views";
/// Its port in a container.
pub const PORT: u16 = 8443;
/// Its port's name in the settings.
pub const PORT_NAME: &str = "views-api";

/// Where the plane's API server reaches views.
#[derive(Clone)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = text.split_once(':').map_or((text, Some(443)), |(host, port)| (host, port.parse().ok()));
        let is_host = host.split('.').all(|label| label.parse::<DnsLabel>().is_ok());
        let address = port.filter(|_| is_host).map(|port| Self { host: host.into(), port });
        address.ok_or_else(|| "expected HOST or HOST:PORT, such as berth-views.berth.svc".into())
    }
}

impl Address {
    /// The plane's own Service that the host names, if it does.
    fn own_service(&self) -> Option<Ref> {
        let (name, namespace) = self.host.strip_suffix(".svc")?.split_once('.')?;
        Some(Ref { name: name.into(), namespace: namespace.into() })
    }

    /// An APIService can only name a Service, so any other host is reached through an ExternalName.
    fn service(&self) -> Ref {
        self.own_service().unwrap_or(Ref { name: "berth-views".into(), namespace: well_known::SYSTEM_NAMESPACE.into() })
    }
}

pub fn folder(home: &Home) -> PathBuf {
    home.folder.join("services").join(NAME)
}

fn authority(home: &Home) -> anyhow::Result<Authority> {
    Authority::named(&home.plane_folder(&DnsLabel::platform()).join("views-ca.json"), "berth-views-ca")
}

/// Its role, bound to this subject.
pub fn rights(subject: Value) -> [Value; 2] {
    [json!(cluster_role(ROLE, registration::rules())), binding(ROLE, None, ROLE, json!([subject]))]
}

/// Writes a new certificate for the address, and the kubeconfig.
pub fn write_credentials(home: &Home, address: &Address, login: &Login) -> anyhow::Result<()> {
    let (Ref { name, namespace }, folder) = (address.service(), folder(home));
    let serving = authority(home)?.server(&[format!("{name}.{namespace}.svc")])?;
    files::write(&folder.join("tls.key"), serving.key)?;
    files::write(&folder.join("tls.crt"), serving.certificate)?;
    files::write(&folder.join("kubeconfig"), login.to_yaml("berth-platform", NAME)).map(drop)
}

/// Makes the plane pass `tenancy.kiosk.sh` on to views. From then on, no namespace can be deleted while views is down.
pub async fn register(home: &Home, api: &Api, address: &Address) -> anyhow::Result<()> {
    let service = address.service();
    let alias = json!({"apiVersion": "v1", "kind": "Service", "metadata": service, "spec": {"type": "ExternalName", "externalName": address.host}});
    let api_service = json!(registration::api_service(&service, address.port, &authority(home)?.certificate));
    for object in address.own_service().is_none().then_some(alias).into_iter().chain([api_service]) {
        Discovery::default().apply(api, object).await.context("cannot register views in the platform plane")?;
    }
    Ok(())
}
