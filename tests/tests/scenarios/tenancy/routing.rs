//! The views service behind an API server that Berth does not run, with and without `--enable-aggregator-routing`.

use std::net::{Ipv4Addr, TcpListener};

use berth_host::{ControlPlane, Flags, Flavour, Kubernetes, Listen};
use berth_kube::Path;
use berth_tests::*;

/// A control plane whose processes are killed when this is dropped.
struct Servers(ControlPlane);

impl Drop for Servers {
    fn drop(&mut self) {
        [&self.0.controllers, &self.0.api_server, &self.0.etcd]
            .iter()
            .filter_map(|server| server.pid())
            .for_each(|pid| signal(pid, Signal::KILL));
    }
}

/// An address of this host that Kubernetes accepts as an endpoint.
fn own_address() -> Option<Ipv4Addr> {
    let routes = std::fs::read_to_string("/proc/net/fib_trie").ok()?;
    let own = routes.lines().zip(routes.lines().skip(1)).filter(|(_, route)| route.trim() == "/32 host LOCAL");
    let mut addresses = own.filter_map(|(address, _)| address.rsplit(' ').next()?.parse::<Ipv4Addr>().ok());
    addresses.find(|address| !address.is_loopback() && !address.is_link_local())
}

#[tokio::test]
async fn views_works_or_is_refused_under_aggregator_routing() {
    let berth = Berth::unstarted();
    let servers = Servers(ControlPlane::self_contained(&berth.scratch.path().join("external")));
    let start = async |flag: &str| {
        let flags = Flags { api_server: vec![flag.into()], ..Flags::default() };
        servers.0.api_server.stop(std::time::Duration::ZERO).await.unwrap();
        let (servers, release) = (servers.0.clone().with_flags(flags), Kubernetes::standard().unwrap());
        let api = servers.start_api(&release, &Listen::default(), None).await.unwrap();
        servers.start_controllers(&api, &release, Flavour::Plane).await.unwrap();
        api
    };
    let api = start("--enable-aggregator-routing=false").await;
    berth.file("admin.kubeconfig", servers.0.admin().unwrap().to_yaml("external", "admin"));
    berth.ok("init").await;
    let add = |views: &TcpListener| {
        format!("plane add platform --kubeconfig admin.kubeconfig --views {}", views.local_addr().unwrap())
    };
    let loopback = TcpListener::bind("127.0.0.1:0").unwrap();
    let registration = Resource::API_SERVICES.object("", "v1alpha1.tenancy.kiosk.sh");
    berth.ok(&add(&loopback)).await;
    assert!(api.get(&registration).await.unwrap().is_some());

    // With the flag, the API server cannot reach views on loopback. The APIService would only block the deletion of
    // namespaces, so it is removed.
    let api = start("--enable-aggregator-routing=true").await;
    assert_says(berth.refuses(&add(&loopback)).await, "--enable-aggregator-routing");
    assert_eq!(api.get(&registration).await.unwrap(), None);
    let webhooks = Path::fixed("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations");
    assert!(api.list(&webhooks).await.unwrap().is_empty());

    let Some(address) = own_address() else { return skip("this host has no IPv4 address but loopback") };
    let reserved = TcpListener::bind((address, 0)).unwrap();
    berth.ok(&add(&reserved)).await;
    let views = format!("views --listen {}", reserved.local_addr().unwrap());
    drop(reserved);
    let _views = berth.spawn(&views);
    let spaces = Path::fixed("/apis/tenancy.kiosk.sh/v1alpha1/spaces");
    eventually("the plane reaches views", async || api.list(&spaces).await).await;
}
