//! Writes the credentials of the views service, Berth's aggregated API server, and registers it in the platform plane.

use std::{net::Ipv4Addr, path::PathBuf, str::FromStr};

use anyhow::{Context as _, bail};
use berth_host::{Authority, files};
use berth_kube::{Api, Login, Resource};
use berth_model::{DnsLabel, kinds::Ref, well_known};
use berth_views::registration;
use k8s_openapi::{
    api::{
        core::v1::{self, EndpointAddress, EndpointSubset, Endpoints, Service, ServicePort, ServiceSpec},
        discovery::v1::{Endpoint, EndpointPort, EndpointSlice},
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Preconditions},
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};

use super::routing;
use crate::state::StateFolder;

/// The name of the Service that points to the views service when that runs outside the plane's cluster.
const EXTERNAL_SERVICE: &str = "berth-views";
const CANNOT_REGISTER: &str = "cannot register views in the platform plane";
/// The name of the service, of its folder, and of its service account in an external plane.
pub const NAME: &str = "views";
/// Its ClusterRole, and its user in a plane that Berth runs.
pub const ROLE: &str = "berth:views";
/// Its port in a container.
pub const PORT: u16 = 8443;
/// The key of its port in the settings, on a host.
pub const PORT_NAME: &str = "views-api";

/// Where the plane's API server reaches the views service.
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
    fn in_cluster_service(&self) -> Option<Ref> {
        let (name, namespace) = self.host.strip_suffix(".svc")?.split_once('.')?;
        Some(Ref { name: name.into(), namespace: namespace.into() })
    }

    /// The Service that the APIService refers to. An APIService cannot name a host, so a host outside the plane's
    /// cluster gets a Service that points to it.
    fn service(&self) -> Ref {
        self.in_cluster_service()
            .unwrap_or(Ref { name: EXTERNAL_SERVICE.into(), namespace: well_known::SYSTEM_NAMESPACE.into() })
    }

    /// The host as an endpoint of a Service, if Kubernetes accepts it as one.
    fn endpoint(&self) -> Option<Ipv4Addr> {
        let is_reserved =
            |ip: &Ipv4Addr| ip.is_loopback() || ip.is_link_local() || ip.is_multicast() || ip.is_unspecified();
        self.host.parse().ok().filter(|ip| !is_reserved(ip))
    }
}

/// How a plane's API server connects to the views service.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    /// By DNS name. The host is either a Service in the plane's own cluster, or the target of a Service of type
    /// ExternalName.
    Name,
    /// By a Service without a selector, whose one endpoint is this address.
    Endpoint(Ipv4Addr),
}

/// Finds the route for an API server whose flags Berth does not know, and fails if there is none.
pub(crate) async fn route(api: &Api, address: &Address) -> anyhow::Result<Route> {
    let warn_and_assume_yes = |error| {
        berth_terminal::waiting(format!("cannot check that the plane will be able to reach views: {error:#}"));
        true
    };
    if address.in_cluster_service().is_some()
        || routing::follows_aliases(api, &address.host, address.port).await.unwrap_or_else(warn_and_assume_yes)
    {
        return Ok(Route::Name);
    }
    if let Some(ip) = address.endpoint() {
        return Ok(Route::Endpoint(ip));
    }
    unregister_alias(api).await?;
    bail!(
        "the plane's API server has --enable-aggregator-routing, as k3s has, so it cannot reach views at {}. Give \
         --views an IPv4 address that is not loopback or link-local, or a Service of the plane as NAME.NAMESPACE.svc",
        address.host
    )
}

/// Deletes the APIService if it refers to an ExternalName Service. This plane cannot route to one, so the APIService
/// would stay unavailable and block namespace deletion.
async fn unregister_alias(api: &Api) -> anyhow::Result<()> {
    let registered = api.get_as::<APIService>("", registration::API_SERVICE).await?;
    let Some(reference) = registered.and_then(|registered| registered.spec?.service) else { return Ok(()) };
    let (namespace, name) = (reference.namespace.unwrap_or_default(), reference.name.unwrap_or_default());
    if api.get_as::<Service>(&namespace, &name).await?.and_then(|service| service.spec?.external_name).is_some() {
        api.delete_if(&Resource::API_SERVICES.object("", registration::API_SERVICE), Preconditions::default()).await?;
    }
    Ok(())
}

/// The folder with the views service's serving certificate and its kubeconfig.
pub fn folder(state: &StateFolder) -> PathBuf {
    state.path.join("services").join(NAME)
}

fn authority(state: &StateFolder) -> anyhow::Result<Authority> {
    Authority::named(&state.plane_folder(&DnsLabel::platform()).join("views-ca.json"), "berth-views-ca")
}

/// Writes the views service's kubeconfig, and a new serving certificate. The certificate is for the Service's DNS name,
/// because the API server verifies that name even if the Service points to another host.
pub fn write_credentials(state: &StateFolder, address: &Address, login: &Login) -> anyhow::Result<()> {
    let (Ref { name, namespace }, folder) = (address.service(), folder(state));
    let serving = authority(state)?.server(&[format!("{name}.{namespace}.svc")])?;
    files::write(&folder.join("tls.key"), serving.key)?;
    files::write(&folder.join("tls.crt"), serving.certificate)?;
    files::write(&folder.join("kubeconfig"), login.to_yaml("berth-platform", NAME)).map(drop)
}

/// Creates the APIService by which the plane proxies `tenancy.kiosk.sh` to the views service. From then on, deleting a
/// namespace stalls while that service is down, because the namespace controller must reach every API group.
pub async fn register(state: &StateFolder, api: &Api, address: &Address) -> anyhow::Result<()> {
    register_by(state, api, address, Route::Name).await
}

/// Like [`register`], for a plane that may need another route.
pub(crate) async fn register_by(state: &StateFolder, api: &Api, address: &Address, route: Route) -> anyhow::Result<()> {
    let api_service = registration::api_service(&address.service(), address.port, &authority(state)?.certificate);
    match route {
        Route::Name if address.in_cluster_service().is_some() => {}
        Route::Name => {
            drop(api.apply_as(&routing::alias(EXTERNAL_SERVICE, &address.host)).await.context(CANNOT_REGISTER)?)
        }
        Route::Endpoint(ip) => apply_endpoint(api, ip, address.port.into()).await.context(CANNOT_REGISTER)?,
    }
    api.apply_as(&api_service).await.map(drop).context(CANNOT_REGISTER)
}

/// Writes a Service and its one endpoint. The endpoint is written twice, because older API servers read Endpoints and
/// newer ones read EndpointSlices.
async fn apply_endpoint(api: &Api, ip: Ipv4Addr, port: i32) -> anyhow::Result<()> {
    let labelled = |key: &str, value: &str| ObjectMeta {
        labels: Some([(key.into(), value.into())].into()),
        ..routing::metadata(EXTERNAL_SERVICE)
    };
    let spec = ServiceSpec {
        type_: Some("ClusterIP".into()),
        ports: Some(vec![ServicePort { port, ..ServicePort::default() }]),
        ..ServiceSpec::default()
    };
    api.apply_as(&Service { metadata: routing::metadata(EXTERNAL_SERVICE), spec: Some(spec), status: None }).await?;
    let subset = EndpointSubset {
        addresses: Some(vec![EndpointAddress { ip: ip.to_string(), ..EndpointAddress::default() }]),
        ports: Some(vec![v1::EndpointPort { port, ..v1::EndpointPort::default() }]),
        not_ready_addresses: None,
    };
    let metadata = labelled("endpointslice.kubernetes.io/skip-mirror", "true");
    api.apply_as(&Endpoints { metadata, subsets: Some(vec![subset]) }).await?;
    let slice = EndpointSlice {
        metadata: labelled("kubernetes.io/service-name", EXTERNAL_SERVICE),
        address_type: "IPv4".into(),
        endpoints: vec![Endpoint { addresses: vec![ip.to_string()], ..Endpoint::default() }],
        ports: Some(vec![EndpointPort { port: Some(port), ..EndpointPort::default() }]),
    };
    Ok(api.apply_as(&slice).await.map(drop)?)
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
