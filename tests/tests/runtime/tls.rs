//! Connecting to a NATS server that demands a client certificate.

use std::{net::Ipv4Addr, process::Stdio};

use berth_bus::{Bus, Context};
use berth_host::Authority;
use berth_tests::*;

#[tokio::test]
async fn an_inline_ca_is_trusted_beside_a_client_certificate() {
    let (folder, port) = (tempfile::tempdir().unwrap(), berth_host::free_port(Ipv4Addr::LOCALHOST.into()).unwrap());
    let file = |name: &str| folder.path().join(name);
    let authority = Authority::open(&file("ca.json")).unwrap();
    authority.server(&["127.0.0.1".into()]).unwrap().keep(&file("server")).unwrap();
    authority.client("ann", None).unwrap().keep(&file("client")).unwrap();
    std::fs::write(file("ca.crt"), &authority.certificate).unwrap();
    let _server = tool("nats-server")
        .args(["--addr=127.0.0.1", &format!("--port={port}")])
        .args(["--tlsverify", "--tlscert=server.crt", "--tlskey=server.key", "--tlscacert=ca.crt"])
        .current_dir(folder.path())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();

    let anonymous =
        Context { url: format!("tls://127.0.0.1:{port}"), ca_pem: authority.certificate, ..Context::default() };
    let [cert, key] = ["client.crt", "client.key"].map(|name| file(name).display().to_string());
    let ann = Context { cert, key, ..anonymous.clone() };
    eventually("NATS accepts the certificate", async || Bus::connect(&ann).await).await;
    assert!(Bus::connect(&anonymous).await.is_err());
}
