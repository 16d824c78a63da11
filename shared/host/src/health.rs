//! Calls the health endpoint of a process on this host.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context as _, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

/// Succeeds if a path answers 200 over plain HTTP. Otherwise the error is the answer's last line.
pub async fn ask_health(address: SocketAddr, path: &'static str) -> anyhow::Result<()> {
    let ask = async {
        let (mut stream, mut answer) = (TcpStream::connect(address).await?, String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        stream.read_to_string(&mut answer).await.map(|_| answer)
    };
    let answer = timeout(Duration::from_secs(2), ask).await.context("it does not answer")??;
    ensure!(answer.split(' ').nth(1) == Some("200"), "{}", answer.lines().last().unwrap_or_default());
    Ok(())
}
