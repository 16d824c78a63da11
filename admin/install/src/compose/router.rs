//! Serves all planes on one published port, since a running container cannot publish another.
//!
//! A connection goes to the plane that its TLS server name (SNI) names. It is not decrypted, so each API server still
//! sees its clients' certificates.

use std::{convert::Infallible, net::Ipv4Addr, time::Duration};

use anyhow::Context as _;
use berth_model::DnsLabel;
use berth_provider::drivers::CONTAINER_PORT;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::rustls::server::Acceptor;

use super::wait::POLL;
use crate::state::StateFolder;

/// The container's port that docker-compose.yml publishes as BERTH_API_PORT.
const PORT: u16 = 6444;
const SUFFIX: &str = ".planes.berth.internal";
const HELLO_TIMEOUT: Duration = Duration::from_secs(30);

/// The `tls-server-name` in a tenant plane's kubeconfigs. It is only sent in the TLS handshake, and needs no DNS
/// record.
pub fn server_name(plane: &DnsLabel) -> String {
    format!("{plane}{SUFFIX}")
}

/// Accepts connections, and proxies each to its plane. It returns only if it cannot listen.
pub async fn serve(state: &StateFolder) -> anyhow::Result<Infallible> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await.context("cannot listen for the host")?;
    loop {
        match listener.accept().await {
            // An error just closes the connection. The router cannot send a message, since it does not terminate TLS.
            Ok((client, _)) => drop(tokio::spawn(route(state.clone(), client))),
            Err(_) => sleep(POLL).await,
        }
    }
}

async fn route(state: StateFolder, mut client: TcpStream) -> anyhow::Result<()> {
    let mut hello = Vec::new();
    let name = timeout(HELLO_TIMEOUT, read_server_name(&mut client, &mut hello)).await??;
    let port = match name.and_then(|name| name.strip_suffix(SUFFIX)?.parse().ok()) {
        Some(plane) => state.control_plane(&plane).address()?.context("there is no such plane")?.1,
        None => CONTAINER_PORT,
    };
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    server.write_all(&hello).await?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

/// Reads the TLS ClientHello into `read`, and returns its server name. Anything else, such as plain HTTP, gives `None`,
/// and so goes to the platform plane, which answers with its own error.
async fn read_server_name(client: &mut TcpStream, read: &mut Vec<u8>) -> anyhow::Result<Option<String>> {
    let mut acceptor = Acceptor::default();
    loop {
        let start = read.len();
        anyhow::ensure!(client.read_buf(read).await? > 0, "the client has left");
        let mut new = &read[start..];
        while !new.is_empty() {
            acceptor.read_tls(&mut new)?;
            match acceptor.accept() {
                Ok(Some(accepted)) => return Ok(accepted.client_hello().server_name().map(String::from)),
                Ok(None) => {}
                Err(_) => return Ok(None),
            }
        }
    }
}
