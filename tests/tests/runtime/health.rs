//! What probes and scrapers get from a service.

use std::net::{Ipv4Addr, SocketAddr};

use berth_runtime::Health;
use berth_tests::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

#[tokio::test]
async fn a_service_that_is_not_ready_is_alive_and_says_why() {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, berth_host::free_port(Ipv4Addr::LOCALHOST.into()).unwrap()));
    let health = Health::default();
    health.serve(address).await.unwrap();
    let expect = async |path: &str, status: &str, words: &str| {
        let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: berth\r\n\r\n").as_bytes()).await.unwrap();
        in_time(stream.read_to_string(&mut response)).await.unwrap();
        assert_says(&response, &format!("HTTP/1.1 {status}"));
        assert_says(&response, words);
    };
    expect("/healthz", "200", "\r\nok\n").await;
    expect("/readyz", "503", "\r\nstate: starting\n").await;
    expect("/metrics", "200", "\nberth_ready 0\n").await;
    health.set_ready(Health::STATE, Ok(()));
    expect("/readyz?verbose", "200", "\r\nok\n").await;
    expect("/metrics", "200", "\nberth_ready 1\n").await;
    expect("/metrics", "200", "content-type: application/openmetrics-text;").await;
    expect("/", "404", "try /healthz").await;
}
