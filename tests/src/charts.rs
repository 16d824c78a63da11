//! A Helm repository on loopback. It also acts as an HTTPS proxy that answers for one host itself.

use std::path::{Path, PathBuf};

use data_encoding::BASE64;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpListener,
};

use crate::*;

/// A running chart repository.
pub struct Charts {
    /// Its plain HTTP address, as a repository or as a proxy.
    pub url: String,
    /// A file with the certificate authority that has signed the proxied host's certificate.
    pub ca: PathBuf,
    folder: PathBuf,
}

async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> std::io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await?);
    }
    Ok(String::from_utf8_lossy(&head).into())
}

/// Serves a file from the folder. A path that contains `private` needs the user `ci`, whose password has line breaks,
/// to test that Berth passes them on unchanged.
async fn answer(stream: &mut (impl AsyncWrite + Unpin), head: &str, folder: &Path) -> std::io::Result<()> {
    let path = head.split(' ').nth(1).unwrap_or_default();
    let is_allowed = !path.contains("private") || head.contains(&BASE64.encode("ci:s3cret\rx\u{85}y".as_bytes()));
    let (status, body) = match std::fs::read(folder.join(path.rsplit('/').next().unwrap_or_default())) {
        Ok(body) if is_allowed => (200, body),
        _ => (if is_allowed { 404 } else { 401 }, vec![]),
    };
    stream
        .write_all(
            format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(),
        )
        .await?;
    stream.write_all(&body).await?;
    stream.shutdown().await
}

impl Charts {
    /// Serves until the test ends.
    pub async fn serve(berth: &Berth, host: &str) -> Self {
        let (acceptor, ca) = tls::acceptor(&[host.into()]);
        let (listener, folder) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), berth.scratch.path().join("charts"));
        let charts = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            ca: berth.file("charts/ca.crt", ca),
            folder: folder.clone(),
        };
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let (acceptor, folder) = (acceptor.clone(), folder.clone());
                tokio::spawn(async move {
                    let first = read_head(&mut stream).await?;
                    if !first.starts_with("CONNECT") {
                        return answer(&mut stream, &first, &folder).await;
                    }
                    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                    let mut stream = acceptor.accept(stream).await?;
                    let request = read_head(&mut stream).await?;
                    answer(&mut stream, &request, &folder).await
                });
            }
        });
        charts
    }

    /// Publishes a chart with one template.
    pub async fn publish(&self, name: &str, template: &str) {
        let source = self.folder.with_file_name("sources").join(name);
        let about = json!({"apiVersion": "v2", "name": name, "version": "1.0.0", "deprecated": true});
        berth_host::files::write_json(&source.join("Chart.yaml"), &about).unwrap();
        berth_host::files::write(&source.join("templates/all.yaml"), template).unwrap();
        succeeds(tool("helm").arg("package").arg(&source).current_dir(&self.folder)).await;
        succeeds(tool("helm").args(["repo", "index", "."]).current_dir(&self.folder)).await;
    }
}
