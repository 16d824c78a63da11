//! Writes the credentials of views, the aggregated API server, and registers it in the platform plane.

use std::{path::PathBuf, str::FromStr};

use anyhow::Context as _;
use berth_host::{Authority, files};
use berth_kube::{Api, Login};
use berth_model::{DnsLabel, kinds::Ref, well_known};
use berth_views::registration;
use k8s_openapi::{
    api::core::v1::{Service, ServiceSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use crate::state::StateFolder;

/// The name of the service, of its folder, and of its service account in an external plane.
pub const NAME: &str = "views";
/// Its ClusterRole, and its user in a plane that Berth runs.
pub const ROLE: &str = "berth:views";
/// Its port in a container.
pub const PORT: u16 = 8443;
/// The key of its port in the settings, on a host.
pub const PORT_NAME: &str = "views-api";

/// Where the plane's API server reaches views.
#[derive(Clone)]
pub struct Address {
    /// A host name or an IPv4 address.
    pub host: String,
    /// The port that serves HTTPS.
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
    /// The Service in the plane's own cluster, if the host has the form `NAME.NAMESPACE.svc`.
    fn own_service(&self) -> Option<Ref> {
        let (name, namespace) = self.host.strip_suffix(".svc")?.split_once('.')?;
        Some(Ref { name: name.into(), namespace: namespace.into() })
    }

    /// The Service for the APIService. That cannot name a host, so any other host gets a Service of type ExternalName.
    fn service(&self) -> Ref {
        self.own_service().unwrap_or(Ref { name: "berth-views".into(), namespace: well_known::SYSTEM_NAMESPACE.into() })
    }
}

/// The folder with its serving certificate and its kubeconfig.
pub fn folder(state: &StateFolder) -> PathBuf {
    state.path.join("services").join(NAME)
}

fn authority(state: &StateFolder) -> anyhow::Result<Authority> {
    Authority::named(&state.plane_folder(&DnsLabel::platform()).join("views-ca.json"), "berth-views-ca")
}

/// Writes its kubeconfig, and a new serving certificate. The API server checks that against the Service's name, even
/// when the Service is an alias for another host.
pub fn write_credentials(state: &StateFolder, address: &Address, login: &Login) -> anyhow::Result<()> {
    let (Ref { name, namespace }, folder) = (address.service(), folder(state));
    let serving = authority(state)?.server(&[format!("{name}.{namespace}.svc")])?;
    files::write(&folder.join("tls.key"), serving.key)?;
    files::write(&folder.join("tls.crt"), serving.certificate)?;
    files::write(&folder.join("kubeconfig"), login.to_yaml("berth-platform", NAME)).map(drop)
}

/// Creates the APIService by which the plane proxies `tenancy.kiosk.sh` to views. From then on, deleting a namespace
/// stalls while views is down, because the namespace controller must reach every API group.
pub async fn register(state: &StateFolder, api: &Api, address: &Address) -> anyhow::Result<()> {
    let (service, failed) = (address.service(), "cannot register views in the platform plane");
    let api_service = registration::api_service(&service, address.port, &authority(state)?.certificate);
    if address.own_service().is_none() {
        let metadata =
            ObjectMeta { name: Some(service.name), namespace: Some(service.namespace), ..ObjectMeta::default() };
        let spec = ServiceSpec {
            type_: Some("ExternalName".into()),
            external_name: Some(address.host.clone()),
            ..ServiceSpec::default()
        };
        api.apply_as(&Service { metadata, spec: Some(spec), status: None }).await.context(failed)?;
    }
    api.apply_as(&api_service).await.map(drop).context(failed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_outside_the_cluster_gets_an_alias() {
        let parse = |text: &str| text.parse::<Address>().map(|address| (address.service().to_string(), address.port));
        assert_eq!(parse("views.berth.svc"), Ok(("berth/views".into(), 443)));
        assert_eq!(parse("views.example.test:8443"), Ok(("berth-system/berth-views".into(), 8443)));
        assert!(parse("https://views.example.test").is_err() && parse("views:port").is_err());
    }
}
